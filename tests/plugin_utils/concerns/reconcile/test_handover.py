"""A GPU that moves between `farfleet_mig` and `farfleet_reconcile` in one commit, as site.yml takes it."""

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.transport.survey import SurveyRequest
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.static import plan_static
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload
from farfleet.simulator import SimulatedNode
from tests.plugin_utils.concerns.reconcile.test_pool import ask, serial_tasks
from tests.support.pools import member_of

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
    listed = [Request(name, options, Policy.from_json({"allow": allow})) for name, options in requests.items()]
    with node.activate():
        return agent.survey(SurveyRequest(listed)).previews


def site(node, mig, reconcile, allow=()):
    """Return the GPUs' owners after a run that took the previewed steps, or the refusal that stopped it."""
    if "release" not in reconcile:
        answer = survey(node, {"mig": mig, "pool_member": reconcile}, allow)["pool_member"]
        member = member_of("host", answer.values, WORKLOAD.name)
        reconcile = {**reconcile, "share": plan_static(WORKLOAD, ["host"], [member], None).shares["host"].to_json()}
    requests = {"mig": mig, "reconcile": reconcile}
    previews = survey(node, requests, allow)
    for name in requests:
        if problem := previews[name].failure or previews[name].refusal:
            return str(problem)
    for name, options in requests.items():
        result = ask(node, name, options, allow)
        assert (result.get("msg"), result["steps"]) == (None, previews[name].as_result()["steps"])
    assert [preview.steps for preview in survey(node, requests, allow).values()] == [(), ()]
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
