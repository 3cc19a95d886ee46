DOCUMENTATION = r"""
module: plan_pools
short_description: Plan each surveyed pool once (private)
description:
  - Returns the shares that hosts do not yet hold, and the plan files to store.
  - Part of the playbook C(farfleet.node.site); not for other playbooks.
options:
  return_plans:
    description: Return each pool's whole plan too.
    type: bool
    default: false
author:
  - The farfleet maintainers
"""

EXAMPLES = ""
