---
# farfleet run 0 tasks.yml --simulate A30:1
# The tasks only sleep, so they run on any machine. `seconds` is a task's time on each size of instance.
version: 1
tasks:
  - name: train
    seconds: {2g: 8, 4g: 3, 7g: 3}
    command: echo "training on $CUDA_VISIBLE_DEVICES"; sleep 3
  - name: evaluate-{split}
    matrix: {split: [dev, test]}
    seconds: {2g: 3}
    command: sleep 3
  - name: embed-{shard}
    matrix: {shard: [1, 2, 3, 4]}
    seconds: {1g: 2}
    command: sleep 2
