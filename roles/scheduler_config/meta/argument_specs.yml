---
argument_specs:
  main:
    short_description: Tell Slurm, Mesos or Nomad which devices a node has
    description:
      - Passes O(farfleet_scheduler_config) to M(farfleet.node.scheduler_config).
      - Registers C(farfleet_scheduler_config_result).
    options:
      farfleet_scheduler_config:
        description: The module's options. Unset, the role does nothing.
        type: dict
      farfleet_allow:
        description: Disruptions that may happen.
        type: list
        elements: str
