DOCUMENTATION = r"""
module: store_plans
short_description: Write the plans of pools to their files (private)
description:
  - A file that already holds its plan is left alone.
  - Part of the playbook C(farfleet.node.site); not for other playbooks.
options:
  files:
    description: Each file's text, by its path on the controller.
    type: dict
    required: true
author:
  - The farfleet maintainers
"""

EXAMPLES = ""
