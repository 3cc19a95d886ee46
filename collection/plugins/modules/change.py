#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: change
short_description: Begin, verify or end one host's change (private)
description:
  - Drains the node where that is needed, and puts it back in service if it is as declared or as it was.
  - Part of the playbook C(farfleet.node.site); not for other playbooks.
options:
  stage:
    description: What to do.
    type: str
    choices: [begin, verify, end]
    required: true
  change:
    description: What M(farfleet.node.rollout) decided for this host.
    type: dict
    required: true
extends_documentation_fragment: farfleet.node.common
"""

EXAMPLES = "# Private: there are none.\n"
