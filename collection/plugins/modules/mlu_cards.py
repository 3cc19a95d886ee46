#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: mlu_cards
short_description: Turn sMLU on or off on a node's Cambricon cards
description:
  - Turns sMLU on for the modes V(dynamic-smlu) and V(smlu), and off for the others, with C(cnmon). It reads each card
    back, and turns sMLU on again at boot.
  - Checks the driver, cntoolkit and card model first. A card with a process on it is never changed.
  - Accepts every key of C(farfleet_mlu), but uses only O(state), O(mode), O(pool), O(device_type) and
    O(memory_unit_mib).
  - It has run only against a stand-in for C(cnmon), never on a card.
requirements:
  - Cambricon's driver; for sMLU, 5.10.27 or later
seealso:
  - module: farfleet.node.mlu_plugin
extends_documentation_fragment: [farfleet.node.options.mlu, farfleet.node.converge, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Prepare the cards for sharing
  farfleet.node.mlu_cards:
    mode: dynamic-smlu

- name: Put the cards back as they were found
  farfleet.node.mlu_cards:
    state: absent
"""

RETURN = r"""
cards:
  description:
    - Each card's C(index), C(model), C(pci_address), C(memory_mib) and C(smlu).
    - With sMLU on, also C(vmemory), the units of memory that the plugin offers for it.
  type: list
  elements: dict
  returned: unless O(state=absent) finds nothing to put back
model:
  description: The cards' model, or null if they differ.
  type: str
  returned: with RV(cards)
  sample: MLU370-X8
family:
  description: The cards' family as it appears in resource names, or null if they differ.
  type: str
  returned: with RV(cards)
  sample: mlu370
mode:
  description: The plugin mode that the cards are set for.
  type: str
  returned: with RV(cards)
pool:
  description: The declared pool, if any.
  type: str
  returned: with RV(cards)
driver_version:
  description: The driver's version.
  type: str
  returned: with RV(cards)
persistent:
  description: Whether sMLU is turned on again at boot.
  type: bool
  returned: success
steps:
  description: The changes that were made or, in check mode, would be.
  type: list
  elements: dict
  returned: success
"""
