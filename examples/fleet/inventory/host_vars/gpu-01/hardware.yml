---
# Lets `farfleet validate` check layouts and plans offline.
farfleet_hardware:
  gpus:
    - {model: H100-80GB, count: 2}
