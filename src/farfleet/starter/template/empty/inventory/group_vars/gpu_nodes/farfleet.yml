# yaml-language-server: $schema=../../../.schemas/variables.json
---
# Change this to the cards that these nodes have. `farfleet validate` checks the layouts against it, and a run
# refuses a node that has other cards.
farfleet_hardware:
  gpus:
    - {model: H100-80GB, count: 8}

# An example, which splits GPU 0 and leaves the other GPUs as they are. Change it to the layout that you want.
farfleet_mig:
  gpus:
    - devices: [0]
      profiles: {3g.40gb: 1, 2g.20gb: 1, 1g.10gb: 2}
