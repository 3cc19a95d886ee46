---
farfleet_hardware:
  gpus:
    - {model: A100-40GB}
    - {model: L4, mig: false}
