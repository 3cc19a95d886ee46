---
galaxy_info:
  standalone: false
  description: Offer Cambricon cards to Kubernetes, whole or shared
