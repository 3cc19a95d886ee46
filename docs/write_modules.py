"""Gives each concern of the registry its module, where it has none yet. `make reference` runs it."""

import json
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils import registry
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas

COLLECTION = Path(registry.__file__).resolve().parents[2]
ACTION = """\
from ..plugin_utils.actions.base import ConcernAction


class ActionModule(ConcernAction):
    concern = "{name}"
"""
PAGE = '''\
#!/usr/bin/python
# Licensed under the GNU General Public License, version 3 or later.
DOCUMENTATION = r"""
module: {module}
short_description: Converge what farfleet_{name} declares
description: {description}
extends_documentation_fragment: [farfleet.node.options.{name}, farfleet.node.converge, farfleet.node.common]
"""

EXAMPLES = r"""
- name: Converge it
  farfleet.node.{module}:
    declaration: "{{{{ farfleet_{name} }}}}"
"""

RETURN = r"""
steps:
  description: The steps taken, or in check mode those that would be, each with its disruption and opt-ins.
  returned: success, and when refusing for lack of an opt-in
  type: list
  elements: dict
"""
'''


def write_module(concern):
    fields = {**vars(concern), "description": json.dumps(schemas.load(concern.name)["description"])}
    for folder, template in (("action", ACTION), ("modules", PAGE)):
        (COLLECTION / f"plugins/{folder}/{concern.module}.py").write_text(template.format(**fields))
    runtime = COLLECTION / "meta/runtime.yml"
    head, group, members = runtime.read_text().partition("  converge:\n")
    runtime.write_text(head + group + "".join(sorted([*members.splitlines(True), f"    - {concern.module}\n"])))


if __name__ == "__main__":
    for each in registry.CONCERNS.values():
        if not (COLLECTION / f"plugins/modules/{each.module}.py").exists():
            write_module(each)
