---
argument_specs:
  main:
    short_description: Keep named CPU partitions
    description: Passes O(farfleet_cpusets) to M(farfleet.node.cpuset), and registers C(farfleet_cpuset_result).
    options:
      farfleet_cpusets:
        description: The module's options. Unset, the role does nothing.
        type: dict
      farfleet_allow:
        description: Disruptions that may happen.
        type: list
        elements: str
