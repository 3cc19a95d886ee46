# yaml-language-server: $schema=../.schemas/workload.json
---
version: 1
name: example
# Each task's seconds on an instance of each size. These are made up; `farfleet profile` measures your own.
tasks:
  - name: finetune
    seconds: {2g: 420, 3g: 300, 4g: 230, 7g: 150}
  - name: embed
    seconds: {1g: 210, 2g: 120, 3g: 95, 4g: 85, 7g: 70}
  - name: evaluate
    seconds: {1g: 110, 2g: 90, 3g: 85, 4g: 82, 7g: 80}
