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
  survey:
    description: The host's survey from before the change.
    type: dict
    required: true
  plan:
    description: The host's entry in the result of M(farfleet.node.rollout).
    type: dict
    required: true
  finishing:
    description: The nodes that this run finds drained and will resume.
    type: list
    elements: str
author:
  - The farfleet maintainers
"""

EXAMPLES = ""
