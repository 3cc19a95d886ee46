"""A concern is added to a copy of the collection, as docs/architecture.md says."""

import json
import shutil
import sys

import pytest

from tests.support.fleet import CHECKOUT

ON_NODE = """\
from ...core.converge import Resource
from ...core.steps import Step


class Speed(Resource):
    name = "fans"

    def __init__(self, host, speed):
        self.host, self.speed = host, str(speed)

    def observe(self):
        return self.host.read("/etc/fans")

    def plan(self, observed, upstream):
        return [] if observed == self.speed else [Step("set_speed", "fans", f"set them to {self.speed}")]

    def apply(self, step):
        self.host.write("/etc/fans", self.speed)

    def restore(self, observed):
        self.host.write("/etc/fans", observed or "")

    def view(self, observed, steps):
        return self.speed if steps else observed


def resources(request, host):
    return [Speed(host, request.options["speed"])]
"""
ON_CONTROLLER = """\
def faults(options, context):
    if options["speed"] > 100:
        yield context.fault("no fan turns so fast", "Give 100 at most.", "speed")
"""
SCHEMA = {
    "title": "farfleet_fans",
    "description": "A node's fans.",
    "type": "object",
    "properties": {"speed": {"description": "In percent.", "type": "integer"}},
}
ROLE = [{"name": "Set the fans", "farfleet.node.fans": {"declaration": "{{ farfleet_fans }}"}}]
ENTRY = '        Concern("fans", module="fans", role="fans"),\n'


@pytest.mark.slow
@pytest.mark.new_nodes
def test_two_folders_a_schema_a_role_and_a_registry_entry_make_a_concern(fleet):
    home = "collections/ansible_collections/farfleet/node"
    shutil.copytree(CHECKOUT / "collection", fleet.folder / home, ignore=shutil.ignore_patterns("__pycache__"))
    fleet.write(f"{home}/plugins/module_utils/concerns/fans/concern.py", ON_NODE)
    fleet.write(f"{home}/plugins/plugin_utils/concerns/fans/declaration.py", ON_CONTROLLER)
    fleet.write(f"{home}/schemas/fans.json", json.dumps(SCHEMA))
    fleet.write(f"{home}/roles/fans/tasks/main.yml", ROLE)
    registry = fleet.folder / home / "plugins/module_utils/registry.py"
    registry.write_text(registry.read_text().replace('        Concern("pull"', f'{ENTRY}        Concern("pull"'))
    copy = str(fleet.folder / "collections")
    fleet.environment |= {"ANSIBLE_COLLECTIONS_PATH": copy, "PYTHONPATH": copy}
    assert not fleet.command(sys.executable, CHECKOUT / "docs/write_modules.py").stderr
    assert "speed" in fleet.command("ansible-doc", "farfleet.node.fans").stdout

    node = fleet.add("a", systemd=False, variables={"farfleet_fans": {"speed": 200}})
    assert "no fan turns so fast" in fleet.command("farfleet", "validate", ".").stderr
    fleet.declare("a", farfleet_fans={"speed": "80"})
    assert fleet.site().changed == ["a"]
    assert node.path("/etc/fans").read_text() == "80"
    assert fleet.command("farfleet", "audit").returncode == 0
