---
# farfleet plan examples/workloads/mixed-pool.yml --gpus H100-80GB:1,A30:2 --static
# The times are illustrative. `farfleet profile` measures your own.
version: 1
name: mixed-pool
tasks:
  # Too large for an A30.
  - name: finetune
    memory_gb: 30
    seconds:
      H100-80GB: {3g: 410, 4g: 330, 7g: 190}
    command: [python, train.py]
    dir: /srv/finetune
    cpus: 4
  # On the H100, `1g` becomes 1g.20gb, the smallest with this much memory.
  - name: embed
    memory_gb: 11
    seconds:
      H100-80GB: {1g: 380, 2g: 240, 3g: 200}
      A30: {2g: 470, 4g: 290}
    image: registry.example.com/embed:1.4
    env: {BATCH_SIZE: 64}
  - name: detect
    seconds:
      H100-80GB: {1g: 520, 2g: 270, 3g: 190}
      A30: {1g: 1100, 2g: 560, 4g: 300}
    command: ./detect.sh --all
    timeout: 3600
    retries: 1
  # The same times on every model.
  - name: evaluate
    seconds: {1g: 260, 2g: 230}
    command: [python, evaluate.py]
  - name: report
    seconds: {1g: 90, 2g: 85}
    command: [python, report.py]
