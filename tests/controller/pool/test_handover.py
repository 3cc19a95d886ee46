"""A GPU that moves between `farfleet_mig` and `farfleet_reconcile` in one commit, as site.yml takes it."""

import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.pool.decide import plan_pool
from ansible_collections.farfleet.node.plugins.plugin_utils.pool.members import Member
from ansible_collections.farfleet.node.plugins.plugin_utils.pool.workload import Workload
from farfleet.simulator import SimulatedNode
from tests.controller.pool.test_pool import ask, serial_tasks

WORKLOAD = Workload.load({"workload": {"version": 1, "tasks": serial_tasks(8)}, "effort": 0.05}, None)
BY_WORKLOAD = f"workload:{WORKLOAD.name}"
ABSENT = {"state": "absent"}
RELEASE = {"release": WORKLOAD.name}


@pytest.fixture
def node(tmp_path):
    node = SimulatedNode.create(tmp_path / "node", ["A30", "A30"], systemd=False)
    assert site(node, halves(0), {"devices": [1]}) == ["mig", BY_WORKLOAD]
    return node


def halves(*devices, **options):
    return {"gpus": [{"devices": list(devices), "profiles": {"2g.12gb": 2}}], **options}


def survey(node, requests, allow):
    listed = [{"name": name, "options": options, "policy": {"allow": allow}} for name, options in requests.items()]
    return ask(node, "survey", {"requests": listed})["previews"]


def site(node, mig, reconcile, allow=()):
    """Return the GPUs' owners after a run that took the previewed steps, or the refusal that stopped it."""
    if "release" not in reconcile:
        answer = survey(node, {"mig": mig, "pool_member": reconcile}, allow)["pool_member"]
        member = Member.parse("host", {**answer, "strategy": None, "drains": False}, WORKLOAD.name)
        reconcile = {**reconcile, "share": plan_pool(WORKLOAD, ["host"], [member], None).shares["host"]}
    requests = {"mig": mig, "reconcile": reconcile}
    previews = survey(node, requests, allow)
    for name in requests:
        if previews[name].get("failed"):
            return previews[name]["msg"]
    for name, options in requests.items():
        result = ask(node, name, options, allow)
        assert (result.get("msg"), result["steps"]) == (None, previews[name]["steps"])
    assert [result["changed"] for result in survey(node, requests, allow).values()] == [False, False]
    return [gpu["owner"] for gpu in ask(node, "node_info", {})["gpus"]]


@pytest.mark.parametrize("reconcile", [{}, {"devices": [0, 1]}])
def test_a_workload_takes_what_mig_releases(node, reconcile):
    assert site(node, ABSENT, reconcile) == [BY_WORKLOAD, BY_WORKLOAD]


def test_a_workload_needs_takeover_for_a_gpu_that_mig_only_drops(node):
    dropped = {"gpus": [{"devices": "all", "device_filter": "H200", "enabled": True}]}
    assert "it belongs to mig" in site(node, dropped, {"devices": [0, 1]})
    assert site(node, dropped, {"devices": [0, 1]}, allow=["takeover"]) == [BY_WORKLOAD, BY_WORKLOAD]


def test_two_gpus_swap_owners_with_takeover(node):
    assert f"it belongs to {BY_WORKLOAD}" in site(node, halves(1), {"devices": [0]})
    assert site(node, halves(1), {"devices": [0]}, allow=["takeover"]) == [BY_WORKLOAD, "mig"]


def test_what_mig_takes_is_not_also_released_by_the_workload(node):
    assert "add takeover to `allow`" in site(node, halves(0, 1), RELEASE)
    assert site(node, halves(0, 1), RELEASE, allow=["takeover"]) == ["mig", "mig"]
    assert node.layout(1) == ["2g.12gb@0", "2g.12gb@2"]
