---
galaxy_info:
  standalone: false
  description: Have a node converge itself from Git
