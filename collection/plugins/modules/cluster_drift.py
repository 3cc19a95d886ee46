DOCUMENTATION = r"""
module: cluster_drift
short_description: Compare each surveyed host with its cluster (private)
description: Part of C(farfleet audit); not for other playbooks. It changes nothing, and no host's fault fails it.
author:
  - The farfleet maintainers
"""

EXAMPLES = ""
