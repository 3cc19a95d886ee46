"""A GPU that moves between `farfleet_mig` and `farfleet_reconcile` in one commit, as site.yml takes it."""

import json

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import borrowing, service
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import OptIn, Policy
from ansible_collections.farfleet.node.plugins.module_utils.transport.survey import SurveyRequest
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.declarations import options_for_node
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.static import plan_static
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.timed import plan_timed
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload, spec_of
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import Context
from farfleet.simulator import SimulatedNode
from tests.plugin_utils.concerns.reconcile.test_pool import ask, serial_tasks
from tests.support.batches import eventually
from tests.support.pools import member_of

DAY, NIGHT = "workload:day", "workload:night"
ABSENT = {"state": "absent"}
HALVES, QUARTERS = ["2g.12gb@0", "2g.12gb@2"], [f"1g.6gb@{start}" for start in range(4)]


def halves(*devices, **options):
    return {"gpus": [{"devices": list(devices), "profiles": {"2g.12gb": 2}}], **options}


def work(*devices, name="day", tasks=None, **options):
    manifest = {"version": 1, "tasks": tasks or serial_tasks(8)}
    return {
        "workload": manifest,
        "name": name,
        "effort": 0.01,
        **({"devices": list(devices)} if devices else {}),
    } | options


def batch(*devices, count=2):
    tasks = [{"name": f"t{n}", "seconds": {"4g": 1}, "command": ":"} for n in range(count)]
    return work(*devices, tasks=tasks, mode="run")


@pytest.fixture
def node(tmp_path):
    return SimulatedNode.create(tmp_path / "node", ["A30", "A30"], systemd=False)


def survey(node, requests):
    with node.activate():
        return agent.survey(SurveyRequest([Request(*each) for each in requests.items()])).previews


def requests_for(node, declared, variables):
    context = Context("host", {f"farfleet_{name}": each for name, each in variables.items()}.get, None, str)
    requests = {name: options_for_node(name, options, context) for name, options in declared.items()}
    own = requests.pop("reconcile", None)
    if own and "release" not in own:
        workload = Workload.load(declared["reconcile"], None)
        answer = survey(node, {**requests, "pool_member": {**own, "nonce": "n"}})["pool_member"]
        member = member_of("host", answer.values, workload.name, nonce="n")
        share = (plan_static if workload.options.static else plan_timed)(workload, ["host"], [member]).shares["host"]
        own |= {"share": share.to_json(), "start": False}
        own["tasks"] = {task.name: vars(spec_of(task)) for task in workload.tasks}
    return json.loads(json.dumps(requests | ({"reconcile": own} if own else {})))


def own_steps(result):
    """Both concerns preview the boot unit, and only the first installs it."""
    return [step for step in result["steps"] if step["target"].startswith(("GPU", "workload"))]


def site(node, mig=None, reconcile=None, *, only=("mig", "reconcile"), variables=None):
    """Return the GPUs' owners after a run that took the previewed steps, or the refusal that stopped it."""
    everything = {"mig": mig, "reconcile": reconcile}
    declared = {name: everything[name] for name in only if everything[name]}
    variables = everything if variables is None else variables
    requests = requests_for(node, declared, variables)
    previews = survey(node, requests)
    for preview in previews.values():
        if problem := preview.failure or preview.refusal:
            return str(problem)
    for name, options in requests.items():
        result = ask(node, name, options)
        assert (result.get("msg"), own_steps(result)) == (None, own_steps(previews[name].as_result()))
    assert not any(each.steps for each in survey(node, requests_for(node, declared, variables)).values())
    return [gpu["owner"] for gpu in ask(node, "node_info", {})["gpus"]]


def shares(node):
    path = node.path("/var/lib/farfleet/workloads.json")
    return [share["workload"] for share in json.loads(path.read_text())["shares"]] if path.exists() else []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mig", "reconcile", "owners"),
    [
        (halves(0, 1), None, ["mig", "mig"]),
        (halves(0, 1), work(1, state="absent"), ["mig", "mig"]),
        (None, work(0, 1), [DAY, DAY]),
        (None, work(), [DAY, DAY]),
        (ABSENT, work(), [DAY, DAY]),
        (halves(1), work(0), [DAY, "mig"]),
        (halves(1), work(name="night"), [NIGHT, "mig"]),
        (halves(0), work(name="night"), ["mig", NIGHT]),
    ],
    ids=["workload removed", "workload absent", "mig removed", "no devices", "mig absent", "swap", "both", "renamed"],
)
def test_one_commit_moves_a_gpu_and_its_revert_moves_it_back(node, mig, reconcile, owners):
    assert site(node, halves(0), work(1)) == ["mig", DAY]

    assert site(node, mig, reconcile) == owners
    assert shares(node) == sorted({owner.removeprefix("workload:") for owner in owners} - {"mig"})
    assert [node.layout(gpu) for gpu in range(2)] == [HALVES if owner == "mig" else QUARTERS for owner in owners]

    assert site(node, halves(0), work(1)) == ["mig", DAY]
    assert (shares(node), node.layout(0), node.layout(1)) == (["day"], HALVES, QUARTERS)


def test_the_boot_layouts_and_the_boot_unit_follow_a_move(tmp_path):
    node = SimulatedNode.create(tmp_path / "node", ["A30", "A30"])
    site(node, halves(0), work(1))
    site(node, halves(1), work(0))
    node.reboot()
    assert [node.layout(0), node.layout(1)] == [QUARTERS, HALVES]

    assert site(node, halves(0, 1, persist=False)) == ["mig", "mig"]
    assert not node.path("/etc/systemd/system/farfleet-boot.service").exists()


def test_a_task_that_is_not_the_hosts_declaration_needs_takeover(node):
    site(node, halves(0), work(1))
    for variables in ({}, {"mig": halves(0, persist=False), "reconcile": work(1, name="night")}):
        assert "add takeover" in site(node, halves(0, 1), variables={**variables, "reconcile": None})
        assert "add takeover" in site(node, None, work(0, 1), variables={**variables, "mig": None})


@pytest.mark.parametrize("mig", [halves(0), {"gpus": "faulty"}, halves(0, 7)])
def test_a_concern_that_is_not_converged_keeps_the_gpus_that_it_declares(node, mig):
    site(node, halves(0), work(1))
    assert site(node, mig, work(), only=["reconcile"]) == ["mig", DAY]
    assert "it belongs to mig" in site(node, mig, work(0, 1), only=["reconcile"])
    assert f"it belongs to {DAY}" in site(node, halves(0, 1), {"devices": {}}, only=["mig"])


def test_a_workload_leaves_the_gpus_of_one_that_it_shares_the_node_with(node):
    site(node, None, work(0))
    site(node, None, work(1, name="night"), variables={})
    assert (site(node, None, work()), shares(node)) == ([DAY, NIGHT], ["day", "night"])


def test_a_workload_without_devices_leaves_a_gpu_that_the_inventory_never_gave_to_mig(node):
    site(node, halves(0), variables={})
    assert site(node, None, work()) == ["mig", DAY]
    assert site(node, None, work(0, 1)) == [DAY, DAY]


def test_a_node_of_an_earlier_release_learns_its_declaration_from_unchanged_runs(node):
    site(node, halves(0, 1), variables={})
    asked = SurveyRequest([Request("mig", requests_for(node, {"mig": halves(0, 1)}, {"mig": halves(0, 1)})["mig"])])
    with node.activate():
        # The first stores only the agent.
        for _ in range(2):
            agent.serve(asked.as_request().to_json(), check_mode=False)
    assert site(node, halves(0), work()) == ["mig", DAY]


def test_a_gpu_moves_only_once_its_batch_has_ended(node):
    assert site(node, None, batch()) == [DAY, DAY]
    assert "batch is running" in site(node, halves(1), batch(0))
    with node.activate():
        service.run(Batch(Host.local(read_only=False), "day"))

    assert site(node, halves(1), batch(0)) == [DAY, "mig"]
    assert site(node, halves(1), batch(0, count=3)) == [DAY, "mig"]
    (report,) = ask(node, "batch", {})["batches"]
    assert sorted(task["status"] for task in report["tasks"]) == ["done", "done", "queued"]


def test_a_borrowed_gpu_is_not_the_declarations_to_give(node):
    site(node, halves(0, 1))
    with node.activate():
        loan = Batch(Host.local(read_only=False), "run on GPU 0")
        borrowing.borrow(loan, [node.gpu_uuid(0)], Policy(frozenset({OptIn.TAKEOVER})))
        # Its tasks have ended, and it has yet to give the GPU back.
        loan.release_gpus()
    assert "add takeover" in site(node, halves(0, 1))
    assert site(node, None, work()) == [loan.owner, DAY]


def test_profiling_borrows_a_gpu_that_is_being_moved_to_its_workload(node):
    site(node, halves(0, 1))
    own = requests_for(node, {"reconcile": batch(1)}, {"mig": halves(0), "reconcile": batch(1)})["reconcile"]
    job = {**own, "action": "profile", "name": "day", "profiles": {name: ["4g.24gb"] for name in own["tasks"]}}

    assert "add takeover" in ask(node, "batch", {**job, "gpus": [node.gpu_uuid(0)]})["msg"]
    assert ask(node, "batch", {**job, "gpus": [node.gpu_uuid(1)]}).get("msg") is None
    eventually(lambda: ask(node, "batch", {})["batches"][0]["state"] == "finished")
