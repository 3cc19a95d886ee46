---
simulated_gpus: [A30]
