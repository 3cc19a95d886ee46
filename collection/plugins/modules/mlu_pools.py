DOCUMENTATION = r"""
module: mlu_pools
short_description: Preview the Cambricon device plugin for each pool once (private)
description:
  - Returns the steps, warnings and errors of each host that declares C(farfleet_mlu). It changes nothing.
  - Part of the playbook C(farfleet.node.site); not for other playbooks.
author:
  - The farfleet maintainers
"""

EXAMPLES = ""
