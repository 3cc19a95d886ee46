---
galaxy_info:
  standalone: false
  description: Tell Slurm, Mesos or Nomad which devices a node has
