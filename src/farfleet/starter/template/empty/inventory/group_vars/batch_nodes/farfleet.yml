# yaml-language-server: $schema=../../../.schemas/variables.json
---
# farfleet works out the layouts that finish this workload soonest.
farfleet_reconcile:
  workload: workloads/example.yml
  pool: batch_nodes
  plan: plans/example.json
