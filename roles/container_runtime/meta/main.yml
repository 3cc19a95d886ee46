---
galaxy_info:
  standalone: false
  description: Make a container engine ready for NVIDIA GPUs
