---
farfleet_scheduler_config:
  format: slurm
  devices: [0]
