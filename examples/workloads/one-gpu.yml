---
# farfleet plan examples/workloads/one-gpu.yml --gpus H100-80GB:1
# The times are illustrative. `farfleet profile` measures your own.
version: 1
name: one-gpu
tasks:
  - name: finetune
    memory_gb: 36
    seconds: {3g: 71, 4g: 52, 7g: 24}
  - name: train-ranker
    memory_gb: 30
    seconds: {3g: 66, 4g: 47, 7g: 33}
  - name: distil
    seconds: {1g: 150, 2g: 68, 3g: 39, 4g: 35, 7g: 27}
  - name: embed
    seconds: {1g: 84, 2g: 36, 3g: 30, 4g: 27, 7g: 23}
  - name: transcribe
    memory_gb: 14
    seconds: {1g: 88, 2g: 43, 3g: 36, 4g: 33, 7g: 30}
  - name: evaluate
    seconds: {1g: 44, 2g: 35, 3g: 33, 4g: 32, 7g: 31}
  - name: classify
    seconds: {1g: 37, 2g: 29, 3g: 27, 4g: 26, 7g: 25}
  - name: rerank
    seconds: {1g: 26, 2g: 19, 3g: 17, 4g: 16, 7g: 16}
  - name: thumbnails
    seconds: {1g: 35, 2g: 31, 3g: 30, 4g: 30, 7g: 29}
  - name: smoke-test
    seconds: {1g: 17, 2g: 15, 3g: 15, 4g: 15, 7g: 15}
