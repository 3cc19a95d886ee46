DOCUMENTATION = r"""
module: approve
short_description: Fail a surveyed host if anything is in the way (private)
description:
  - A host with a new share of a plan is previewed again with it.
  - Part of the playbook C(farfleet.node.site); not for other playbooks.
options:
  survey:
    description: The host's result from M(farfleet.node.survey).
    type: dict
    required: true
  share:
    description: The host's new share of its pool's plan.
    type: dict
  profiling:
    description: The step that stands in for the share, where the pool's tasks must be profiled first.
    type: dict
  pool_error:
    description: Why the host's pool could not be planned.
    type: str
author:
  - The farfleet maintainers
"""

EXAMPLES = ""
