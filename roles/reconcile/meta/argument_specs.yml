---
argument_specs:
  main:
    short_description: Plan MIG layouts for a task manifest and converge to them
    description: Passes O(farfleet_reconcile) to M(farfleet.node.reconcile), and registers C(farfleet_reconcile_result).
    options:
      farfleet_reconcile:
        description: The module's options. Unset, the role does nothing.
        type: dict
      farfleet_allow:
        description: Disruptions that may happen.
        type: list
        elements: str
