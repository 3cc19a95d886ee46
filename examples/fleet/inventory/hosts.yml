---
batch_nodes:
  hosts:
    gpu-01:  # two H100 80GB
    gpu-02:  # an A100 40GB, and an L4, which has no MIG
    gpu-03:  # an A30
mlu_nodes:
  hosts:
    mlu-01:  # two Cambricon MLU370-X8
