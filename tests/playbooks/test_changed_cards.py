"""`farfleet_hardware` and the boot layouts reach site.yml, the audit and a task of the user's own."""

import json

import pytest

from tests.support.mig import H100, converged, entry

WHOLE = ["7g.80gb@0"]


@pytest.mark.slow
def test_a_missing_card_stops_its_node_and_a_dropped_layout_is_named(fleet):
    hardware = {"gpus": [{"model": H100, "count": "3"}]}
    declared = {"gpus": [entry(0, placements=WHOLE)]}
    short = fleet.add("short", [H100] * 3, variables={"farfleet_hardware": hardware, "farfleet_mig": declared})
    fleet.add("bare", ["A30"], variables={"farfleet_hardware": hardware})
    converged(short, *declared["gpus"])
    converged(fleet.add("dropped", [H100]), *declared["gpus"])
    short.rearrange([1, 2])
    fleet.mutations()

    audit = fleet.command("farfleet", "audit", "-i", "inventory.yml", "--json")
    task = fleet.tasks([{"farfleet.node.mig": declared}], "--limit", "short", fails=True)
    stopped = fleet.command("ansible-playbook", "site.yml", "--limit", "short")

    hosts = json.loads(audit.stdout)["hosts"]
    assert audit.returncode and [hosts[name]["state"] for name in ("short", "bare")] == ["degraded"] * 2
    assert "GPU 0: no longer declared" in hosts["dropped"]["warnings"][0]
    assert "3 declared, 2 found" in task.errors and "3 declared, 2 found" in stopped.stdout
    assert stopped.returncode and fleet.mutations() == {}

    fleet.declare("short", farfleet_hardware={"gpus": [{"model": H100, "count": 2}]})
    fleet.declare("dropped", farfleet_mig={"undeclared": "release"})
    fleet.site("--limit", "short,dropped")

    assert list(fleet.mutations()) == ["short"] and short.layout(0) == fleet.nodes["dropped"].layout(0) == WHOLE
    assert not fleet.nodes["dropped"].path("/var/lib/farfleet/gpus.json").exists()
