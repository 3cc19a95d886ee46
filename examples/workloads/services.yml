# farfleet plan examples/workloads/services.yml --gpus H100-80GB:16
version: 1
services:
  - {name: embed, replicas: 40, size: 1g}
  - {name: chat, replicas: 6, memory_gb: 35}
  - name: rank
    rate: 2400
    throughput: {1g: 180, 2g: 390}
    one_size: true
