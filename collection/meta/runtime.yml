---
requires_ansible: ">=2.16.0"
action_groups:
  # The modules that take both `allow` and `lock_timeout`.
  converge:
    - container_runtime
    - cpuset
    - mig
    - mlu_cards
    - mlu_plugin
    - node_labels
    - pull
    - reconcile
    - scheduler_config
