---
galaxy_info:
  standalone: false
  description: Plan MIG layouts for a task manifest and converge to them
