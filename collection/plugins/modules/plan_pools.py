#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: plan_pools
short_description: Plan each surveyed pool once, or store the plans (private)
description:
  - Returns the shares that hosts do not yet hold, and the plan files to store.
  - Part of the playbook C(farfleet.node.site); not for other playbooks.
options:
  stage:
    description: What to do.
    type: str
    choices: [plan, store]
    required: true
  files:
    description: The text of each file to store, by its path on the controller.
    type: dict
extends_documentation_fragment: farfleet.node.common
"""

EXAMPLES = "# Private: there are none.\n"
