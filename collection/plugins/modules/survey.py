#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: survey
short_description: Check a host's variables and preview all of its concerns (private)
description:
  - It changes nothing.
  - Part of the playbook C(farfleet.node.site); not for other playbooks.
options:
  stage:
    description: V(observe) visits the node. V(complete) adds its pool's news. V(demand) serves C(farfleet demand).
    type: str
    choices: [observe, complete, demand]
    required: true
  news:
    description: What M(farfleet.node.plan_pools) returned for this host.
    type: dict
extends_documentation_fragment: farfleet.node.common
"""

EXAMPLES = "# Private: there are none.\n"
