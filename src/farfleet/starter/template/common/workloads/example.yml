# yaml-language-server: $schema=../.schemas/workload.json
---
# This made-up workload shows the format. No node uses it, and none should: write your own.
# To see a plan for it, with no GPU: farfleet plan workloads/example.yml --gpus H100-80GB:1
version: 1
name: example
# How long each task takes on an instance of each size. `farfleet profile` measures that for your own tasks.
tasks:
  - name: finetune
    seconds: {2g: 420, 3g: 300, 4g: 230, 7g: 150}
  - name: embed
    seconds: {1g: 210, 2g: 120, 3g: 95, 4g: 85, 7g: 70}
  - name: evaluate
    seconds: {1g: 110, 2g: 90, 3g: 85, 4g: 82, 7g: 80}
