---
argument_specs:
  main:
    short_description: Make a container engine ready for NVIDIA GPUs
    description:
      - Passes O(farfleet_runtime) to M(farfleet.node.container_runtime), and registers C(farfleet_runtime_result).
      - With C(toolkit) in that variable, it first installs the NVIDIA Container Toolkit with apt or dnf.
    options:
      farfleet_runtime:
        description: The module's options. Unset, the role does nothing.
        type: dict
      farfleet_allow:
        description: Disruptions that may happen.
        type: list
        elements: str
