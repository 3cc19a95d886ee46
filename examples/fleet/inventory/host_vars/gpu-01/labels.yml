---
farfleet_labels:
  via: feature_file  # the simulated fleet has no API server
  labels:
    example.com/pool: inference
