---
galaxy_info:
  standalone: false
  description: Keep named CPU partitions
