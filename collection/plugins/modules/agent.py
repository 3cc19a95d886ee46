#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: agent
short_description: Carry a request to the farfleet agent (private)
description:
  - The collection's action plugins reach the node through this module. It is not for playbooks.
options:
  request:
    description: The request, as JSON.
    type: str
    required: true
extends_documentation_fragment: farfleet.node.common
"""

EXAMPLES = "# Private: there are none.\n"

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.transport.bridge import ARGUMENT_SPEC, serve


def main() -> None:
    serve(AnsibleModule(ARGUMENT_SPEC, supports_check_mode=True))


if __name__ == "__main__":
    main()
