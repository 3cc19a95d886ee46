---
simulated_gpus: [A100-40GB]
