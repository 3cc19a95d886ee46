DOCUMENTATION = r"""
module: triage
short_description: Decide what a node that pulls converges by itself (private)
description: Part of the playbook C(farfleet.node.pull); not for other playbooks. It changes nothing.
options:
  survey:
    description: The host's survey.
    type: dict
    required: true
  plan_files:
    description: The plan files that are out of date.
    type: list
    elements: str
    required: true
author:
  - The farfleet maintainers
"""

EXAMPLES = ""
