---
farfleet_hardware:
  gpus:
    - {model: A30}
