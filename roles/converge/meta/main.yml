---
galaxy_info:
  standalone: false
  description: Converge what the survey found to differ (private)
