---
argument_specs:
  main:
    short_description: Keep each GPU's MIG mode and instances as declared
    description: Passes O(farfleet_mig) to M(farfleet.node.mig), and registers C(farfleet_mig_result).
    options:
      farfleet_mig:
        description: The module's options. Unset, the role does nothing.
        type: dict
      farfleet_allow:
        description: Disruptions that may happen.
        type: list
        elements: str
