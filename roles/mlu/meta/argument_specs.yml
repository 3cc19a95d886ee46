---
argument_specs:
  main:
    short_description: Offer Cambricon cards to Kubernetes, whole or shared
    description:
      - Passes O(farfleet_mlu) to M(farfleet.node.mlu_cards) and then to M(farfleet.node.mlu_plugin).
      - Registers C(farfleet_mlu_cards_result) and C(farfleet_mlu_result).
    options:
      farfleet_mlu:
        description: The modules' options. Unset, the role does nothing.
        type: dict
      farfleet_allow:
        description: Disruptions that may happen.
        type: list
        elements: str
