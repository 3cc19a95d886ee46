---
# Every MIG-capable GPU that farfleet_mig does not claim serves the nightly batch.
farfleet_reconcile:
  workload: workloads/nightly.yml
  pool: batch_nodes
  plan: plans/nightly.json
  mode: static
