---
argument_specs:
  main:
    short_description: Have a node converge itself from Git
    description: Passes O(farfleet_pull) to M(farfleet.node.pull), and registers C(farfleet_pull_result).
    options:
      farfleet_pull:
        description: The module's options. Unset, the role does nothing.
        type: dict
      farfleet_allow:
        description: Disruptions that may happen.
        type: list
        elements: str
