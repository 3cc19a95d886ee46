---
galaxy_info:
  standalone: false
  description: Keep labels and taints on the Kubernetes Node
