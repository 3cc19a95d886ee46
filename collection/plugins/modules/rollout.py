DOCUMENTATION = r"""
module: rollout
short_description: Decide which surveyed hosts change when (private)
description:
  - Lists each Kubernetes cluster's nodes once, compares labels, finds changes that were never finished, and puts
    the hosts whose change is disruptive into batches. It changes nothing.
  - Part of the playbook C(farfleet.node.site); not for other playbooks.
options:
  mlu_plugins:
    description: The preview of each host's MLU device plugin.
    type: dict
author:
  - The farfleet maintainers
"""

EXAMPLES = ""
