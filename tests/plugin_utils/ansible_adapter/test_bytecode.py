import sys

UNDER_ANSIBLE = """
import sys
from ansible.plugins.loader import action_loader, init_plugin_loader
init_plugin_loader()
action_loader.get("farfleet.node.mig", class_only=True)
for name in ("plugin_utils.inputs.schemas", "module_utils.transport.bridge"):
    print(type(sys.modules[f"ansible_collections.farfleet.node.plugins.{name}"].__loader__).__name__)
"""


def test_under_ansible_the_libraries_are_imported_by_the_loader_that_keeps_bytecode(fleet):
    done = fleet.command(sys.executable, "-c", UNDER_ANSIBLE)

    assert done.stdout.split() == ["SourceFileLoader"] * 2, done.stderr
