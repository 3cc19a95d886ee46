---
farfleet_runtime:
  engine: docker
  default: true
  cdi: true
