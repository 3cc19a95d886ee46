DOCUMENTATION = r"""
module: survey
short_description: Check a host's variables and preview all of its concerns (private)
description:
  - Observes the node in one module run. Faults are returned, so that one run shows those of every host.
  - Part of the playbook C(farfleet.node.site); not for other playbooks.
author:
  - The farfleet maintainers
"""

EXAMPLES = ""
