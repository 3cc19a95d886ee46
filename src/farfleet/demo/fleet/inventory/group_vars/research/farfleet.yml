---
farfleet_hardware:
  gpus:
    - {model: H100-80GB, count: 1}

farfleet_mig:
  gpus:
    - devices: all
      profiles: {3g.40gb: 2}
