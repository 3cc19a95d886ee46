---
argument_specs:
  main:
    short_description: Keep labels and taints on the Kubernetes Node
    description: Passes O(farfleet_labels) to M(farfleet.node.node_labels), and registers C(farfleet_labels_result).
    options:
      farfleet_labels:
        description: The module's options. Unset, the role does nothing.
        type: dict
      farfleet_allow:
        description: Disruptions that may happen.
        type: list
        elements: str
