---
farfleet_cpusets:
  partitions:
    - {name: inference, cores: 4, near_gpu: 0}
