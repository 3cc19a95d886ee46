---
galaxy_info:
  standalone: false
  description: Keep each GPU's MIG mode and instances as declared
