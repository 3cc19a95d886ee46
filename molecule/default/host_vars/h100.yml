---
simulated_gpus: [H100-80GB, H100-80GB]
farfleet_mig:
  gpus:
    - devices: [0]
      placements: [1g.10gb@0, 1g.10gb@1, 2g.20gb@2, 3g.40gb@4]
