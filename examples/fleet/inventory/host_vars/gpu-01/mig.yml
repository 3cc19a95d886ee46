---
farfleet_mig:
  gpus:
    - devices: [0]
      profiles: {3g.40gb: 1, 2g.20gb: 1, 1g.10gb: 2}
