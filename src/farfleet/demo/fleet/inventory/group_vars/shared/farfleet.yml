---
farfleet_hardware:
  gpus:
    - {model: H100-80GB, count: 2}

# farfleet works out these nodes' layouts from the services and tasks in the manifest.
farfleet_reconcile:
  workload: workloads/demo.yml
  pool: shared
  plan: plans/demo.json
