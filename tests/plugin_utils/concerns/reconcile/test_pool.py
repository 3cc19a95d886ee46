"""Pools planned and converged in process: the real planner and node code, on simulated nodes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput, Refused
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import catalogue
from ansible_collections.farfleet.node.plugins.module_utils.transport.survey import SurveyRequest
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import plan_file
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.report import describe_share
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.sidelined import Sidelined
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.static import plan_static
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload
from farfleet.simulator import GpuSpec, SimulatedNode
from tests.support.pools import member_of


def serial_tasks(count, seconds=100, prefix="t"):
    return [{"name": f"{prefix}{n}", "seconds": dict.fromkeys(["1g", "2g", "4g"], seconds + n)} for n in range(count)]


def wide_task(name="wide"):
    return {"name": name, "seconds": {"1g": 4000, "2g": 2000, "4g": 1000}}


def ask(node, name, options, allow=(), check_mode=False):
    with node.activate():
        result = agent.handle(Request(name, options, Policy.from_json({"allow": allow})), check_mode=check_mode)
    return json.loads(json.dumps(result))


class Pool:
    def __init__(self, folder, **gpus):
        self.nodes = {host: SimulatedNode.create(folder / host, gpus=models) for host, models in gpus.items()}
        self.strategy, self.devices = None, None

    def plan(self, tasks, observe=None, filed=None, marked=(), pulled=False, services=(), **options):
        declaration = {
            "workload": {"version": 1, "tasks": tasks, "services": list(services)},
            "effort": 0.05,
            **options,
        }
        workload = Workload.load(declaration, None, pulled=pulled)
        members = [self.member(host, workload.name) for host in observe or self.nodes if host not in marked]
        sidelined = Sidelined([each for each in members if each.answer.failure], marked)
        healthy = [each for each in members if not each.answer.failure]
        return plan_static(workload, list(self.nodes), healthy, filed, sidelined)

    def apply(self, decision, only=None, **how):
        """Return each host's result."""
        return {
            host: ask(self.nodes[host], "reconcile", {"share": share.to_json(), "mig_strategy": self.strategy}, **how)
            for host, share in decision.shares.items()
            if only is None or host in only
        }

    def converge(self, tasks, **options):
        decision = self.plan(tasks, **options)
        results = self.apply(decision)
        assert not [result["msg"] for result in results.values() if result.get("failed")]
        return decision, [host for host, result in results.items() if result["changed"]]

    def uuids(self):
        return {(host, gpu): node.uuids(gpu) for host, node in self.nodes.items() for gpu in range(len(node.models))}

    def member(self, host, workload):
        answer = ask(self.nodes[host], "pool_member", {"devices": self.devices}, check_mode=True)
        return member_of(host, answer, workload, self.strategy)


def placed(decision):
    return sorted(name for share in decision.plan.shares().values() for name in share.task_names)


def names(tasks):
    return sorted(task["name"] for task in tasks)


@pytest.fixture
def pool(tmp_path):
    return Pool(tmp_path, a=["A30"], b=["A30"], c=["A30"])


@pytest.fixture
def alone(tmp_path):
    return Pool(tmp_path, a=["A30"])


def test_a_replaced_card_converges_and_one_dropped_from_devices_is_named(tmp_path):
    pool = Pool(tmp_path, a=["A30", "A30"])
    node, pool.devices = pool.nodes["a"], [0, 1]

    def leftovers(**options):
        with node.activate():
            return agent.survey(SurveyRequest([Request("reconcile", {"devices": pool.devices, **options})])).leftovers

    pool.converge(serial_tasks(8))
    node.plug_in("A30", node.pci_address(0))
    assert leftovers(share=pool.plan(serial_tasks(8)).shares["a"].to_json()) == ()
    pool.converge(serial_tasks(8))
    assert node.layout(0) and leftovers() == ()

    pool.devices = [0]
    pool.converge(serial_tasks(8))
    assert [sentence.partition(",")[0] for sentence in leftovers()] == ["GPU 1: no longer declared"]


def test_tasks_get_the_uuids_of_real_devices(pool):
    tasks = [*serial_tasks(8), wide_task()]
    decision = pool.plan(tasks)
    returned = [
        task
        for host, result in pool.apply(decision).items()
        for task in describe_share(decision.shares[host], result)["tasks"]
    ]
    assert names(returned) == names(tasks)
    assert all(pool.nodes[task["host"]].uuids(task["gpu"])[task["placement"]] == task["uuid"] for task in returned)


def test_the_order_of_the_manifest_does_not_count(pool):
    tasks = serial_tasks(9)
    pool.converge(tasks)
    assert pool.converge(tasks[::-1])[1] == []


def test_part_of_the_pool_stands_while_the_inputs_do(pool):
    pool.converge(serial_tasks(9))
    decision, changed = pool.converge(serial_tasks(9), observe=["b"])
    assert (changed, decision.plan) == ([], None)


def test_a_new_plan_is_refused_while_a_share_is_unknown(pool):
    pool.converge(serial_tasks(9))
    with pytest.raises(Refused, match="b, c could not be read"):
        pool.plan(serial_tasks(10), observe=["a"])


def test_an_unobserved_host_keeps_the_share_in_the_plan_file(pool):
    first, _ = pool.converge(serial_tasks(12))
    second, _ = pool.converge(serial_tasks(15), observe=["a", "b"], filed=first.plan)
    assert second.plan.shares()["c"].task_names == first.shares["c"].task_names
    assert placed(second) == names(serial_tasks(15))
    assert pool.converge(serial_tasks(15), observe=["a", "b"], filed=second.plan)[1] == []
    # Once it is back, it takes part again.
    third, changed = pool.converge(serial_tasks(15), filed=second.plan)
    assert "c" in changed
    assert third.plan.figures.makespan <= second.plan.figures.makespan


def test_a_plan_file_that_the_nodes_have_left_behind_does_not_speak_for_absent_hosts(pool):
    outdated, _ = pool.converge(serial_tasks(9))
    pool.converge(serial_tasks(10))
    with pytest.raises(Refused, match="c could not be read"):
        pool.plan(serial_tasks(11), observe=["a", "b"], filed=outdated.plan)


def test_an_interrupted_rollout_leaves_the_hosts_that_it_reached(pool):
    tasks = [*serial_tasks(10), wide_task()]
    reached = pool.plan(tasks)
    pool.apply(reached, only=["a"])
    decision, _ = pool.converge(tasks)
    assert decision.shares["a"] == reached.shares["a"]
    assert placed(decision) == names(tasks)
    assert pool.converge(tasks)[1] == []


def test_layouts_stay_unless_new_ones_gain_enough(alone):
    alone.converge(serial_tasks(4))
    before = alone.uuids()
    slightly_better_whole = [{"name": f"t{n}", "seconds": {"1g": 1000, "4g": 243}} for n in range(4)]
    decision, _ = alone.converge(slightly_better_whole)
    assert alone.uuids() == before
    assert decision.plan.figures.makespans.static < decision.plan.figures.makespan == 1000

    slightly_better_whole[0]["seconds"]["4g"] = 242
    alone.converge(slightly_better_whole, min_gain=0.01)
    assert alone.nodes["a"].layout(0) == ["4g.24gb@0"]


def test_a_new_host_is_used_without_disturbing_the_others(tmp_path):
    pool = Pool(tmp_path, a=["A30"])
    pool.converge(serial_tasks(8))
    before = pool.uuids()
    pool.nodes["b"] = SimulatedNode.create(tmp_path / "b", gpus=["A30"])
    decision, _ = pool.converge(serial_tasks(8))
    assert len(decision.shares["b"].task_names) == 4
    assert pool.uuids()["a", 0] == before["a", 0]


def test_drift_is_repaired_to_the_stored_plan(alone):
    first, _ = alone.converge(serial_tasks(4))
    layout = alone.nodes["a"].layout(0)
    alone.nodes["a"].set_layout(0, ["4g.24gb@0"])
    second, changed = alone.converge(serial_tasks(4))
    assert (second.shares, changed, alone.nodes["a"].layout(0)) == (first.shares, ["a"], layout)


def test_work_that_was_there_first_is_planned_around_until_it_ends(tmp_path):
    pool = Pool(tmp_path, a=[GpuSpec("A30", layout=["2g.12gb@0:1c,1c"])])
    node = pool.nodes["a"]
    node.occupy(0, "2g.12gb@0/1")
    theirs = node.uuids(0)
    pool.converge(serial_tasks(4))
    assert node.layout(0) == ["2g.12gb@0:1c,1c", "1g.6gb@2", "1g.6gb@3"]
    assert theirs.items() <= node.uuids(0).items()
    assert pool.converge(serial_tasks(4))[1] == []

    node.release()
    pool.converge(serial_tasks(4))
    assert node.layout(0) == [f"1g.6gb@{start}" for start in range(4)]


def test_the_workloads_own_jobs_change_nothing_and_are_never_cut_short(alone):
    alone.converge(serial_tasks(4))
    pid = alone.nodes["a"].occupy(0, "1g.6gb@1", name="trainer")
    before = alone.uuids()
    assert alone.converge(serial_tasks(4))[1] == []
    refusal = alone.apply(alone.plan([wide_task()]))["a"]
    assert refusal["error"]["kind"] == "refused"
    assert f"pid {pid} (trainer)" in refusal["msg"]
    assert alone.uuids() == before


def test_with_no_room_beside_other_work_that_work_is_named(tmp_path):
    pool = Pool(tmp_path, a=[GpuSpec("A30", layout=["4g.24gb@0"])])
    pid = pool.nodes["a"].occupy(0, "4g.24gb@0")
    assert f"pid {pid}" in pool.apply(pool.plan(serial_tasks(4)))["a"]["msg"]
    assert pool.nodes["a"].calls() == []


def test_a_gpu_has_one_owner(alone):
    node = alone.nodes["a"]
    alone.converge(serial_tasks(4), name="first")
    with pytest.raises(InvalidInput, match="other owners"):
        alone.plan([wide_task()], name="second")
    alone.devices = [0]
    decision = alone.plan([wide_task()], name="second")
    assert "takeover" in alone.apply(decision)["a"]["msg"]
    assert alone.apply(decision, allow=["takeover"])["a"]["gpus"][0]["owner"] == "workload:second"
    assert node.layout(0) == ["4g.24gb@0"]


def test_absent_puts_back_what_was_there(tmp_path):
    pool = Pool(tmp_path, a=[GpuSpec("A30", layout=["2g.12gb@2"]), "A30"])
    node = pool.nodes["a"]
    pool.converge(serial_tasks(8))
    assert ask(node, "reconcile", {"release": "inline"})["changed"]
    assert (node.layout(0), node.mode(1)) == (["2g.12gb@2"], (False, False))
    assert not node.path("/var/lib/farfleet/workloads.json").exists()
    assert not ask(node, "reconcile", {"release": "inline"})["changed"]


def test_a_card_that_dies_hands_its_tasks_to_the_others_and_is_named(tmp_path):
    pool, tasks = Pool(tmp_path, a=["A30", "A30"], b=["A30"]), serial_tasks(12)
    pool.converge(tasks)
    pool.nodes["a"].lose(0, "UNKNOWN")

    decision = pool.plan(tasks)
    results = pool.apply(decision)

    assert placed(decision) == names(tasks)
    assert [gpu.uuid for gpu in decision.shares["a"].gpus] == [pool.nodes["a"].gpu_uuid(1)]
    assert [result.get("msg") for result in results.values()] == [None, None]
    assert results["a"]["warnings"] == ["GPU 0 is left out: NVML could not read it: Unknown Error."]
    assert "GPU 0" in ask(pool.nodes["a"], "pool_member", {"devices": [0, 1]}, check_mode=True)["failure"]["where"]


def test_a_pool_whose_only_card_is_dead_names_it(tmp_path):
    pool = Pool(tmp_path, a=["A30"])
    pool.nodes["a"].lose(0, "UNKNOWN")
    with pytest.raises(InvalidInput, match="a: GPU 0 is left out: NVML could not read it"):
        pool.plan(serial_tasks(1))


def test_a_card_without_mig_is_used_only_when_listed(tmp_path):
    pool = Pool(tmp_path, a=["A30", "L4"])
    tasks = [{"name": f"t{n}", "seconds": {"A30": {"4g": 10}, "L4": {"whole": 10}}} for n in range(2)]
    assert [gpu.model for gpu in pool.plan(tasks).plan.gpus] == ["A30"]
    pool.devices = "all"
    decision = pool.plan(tasks)
    returned = describe_share(decision.shares["a"], pool.apply(decision)["a"])["tasks"]
    assert (returned[1]["placement"], returned[1]["uuid"]) == (None, pool.nodes["a"].gpu_uuid(1))


def test_the_single_strategy_gives_a_node_one_profile(tmp_path):
    pool = Pool(tmp_path, a=["A30", "A30"])
    pool.strategy = "single"
    pool.converge([*serial_tasks(4), wide_task()])
    layouts = [pool.nodes["a"].layout(gpu) for gpu in range(2)]
    assert all(layouts)
    assert len({placement.partition("@")[0] for layout in layouts for placement in layout}) == 1


def test_a_preview_takes_the_same_steps_and_stores_nothing(alone):
    decision = alone.plan(serial_tasks(3))
    previewed = alone.apply(decision, check_mode=True)["a"]
    assert not alone.nodes["a"].path("/var/lib/farfleet").exists()
    assert alone.nodes["a"].calls() == []
    assert alone.apply(decision)["a"]["steps"] == previewed["steps"]


def test_a_plan_file_reads_back_whole(pool, tmp_path):
    decision = pool.plan(serial_tasks(5))
    path = tmp_path / "plan.json"
    path.write_text("\ufeff" + plan_file.render(decision.plan), newline="\r\n")
    assert plan_file.read(path) == decision.plan


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"version": 99}', "newer farfleet"), ("[]", "not a pool's plan"), ("<<<<<<< HEAD\n{}", "plan.json:1")],
)
def test_a_bad_plan_file_is_named(tmp_path, text, message):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(FarfleetError, match=message):
        plan_file.read(tmp_path / "plan.json")


HOST_SETS = st.sets(st.sampled_from("abc"), min_size=1).map(sorted)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(1, 7), st.booleans(), HOST_SETS, HOST_SETS), max_size=4))
def test_after_any_history_of_partial_runs_a_full_one_places_each_task_once(tmp_path_factory, history):
    pool, filed = Pool(tmp_path_factory.mktemp("pool"), a=["A30"], b=["A30"], c=["A30"]), None
    tasks = serial_tasks(3)
    for count, keeps_file, observed, reached in history:
        tasks = serial_tasks(count)
        try:
            decision = pool.plan(tasks, observe=observed, filed=filed)
        except Refused:
            continue
        filed = decision.plan if keeps_file and decision.plan else filed
        pool.apply(decision, only=reached)
    decision, _ = pool.converge(tasks, filed=filed)
    assert placed(decision) == names(tasks)
    assert pool.converge(tasks, filed=decision.plan)[1] == []


def test_a_plan_still_holds_once_its_card_has_a_key_in_place_of_the_drivers_name(tmp_path, monkeypatch):
    pool, tasks = Pool(tmp_path, a=["B300"]), serial_tasks(2)
    with monkeypatch.context() as earlier:
        earlier.setattr(catalogue, "_BOARDS", ())
        earlier.delitem(catalogue.MODELS_BY_PCI_ID, 0x318210DE)
        plan = pool.converge(tasks)[0].plan
    assert plan.gpus[0].model == "NVIDIA B300 SXM6 AC"
    decision, changed = pool.converge(tasks, filed=plan)
    assert (decision.plan, changed) == (plan, [])


def test_tasks_without_times_get_a_layout_that_is_a_guess_while_any_host_has_one(tmp_path):
    pool = Pool(tmp_path, a=["A30"], b=["A30"])
    tasks = [{"name": f"t{n}", "memory_gb": 10} for n in range(4)]

    first, _ = pool.converge(tasks)
    own = first.shares["a"].task_names
    timed = [{**task, "seconds": {"2g": 5}} for task in tasks]
    partly = [both[both[0]["name"] in own] for both in zip(tasks, timed, strict=True)]

    assert pool.nodes["a"].layout(0) == ["2g.12gb@0", "2g.12gb@2"] and pool.converge(tasks)[1] == []
    assert describe_share(first.shares["a"], pool.apply(first)["a"])["guessed"]
    assert pool.plan(partly, ["a"], first.plan).plan.figures.guessed
    assert not pool.plan(timed, ["a"], first.plan).shares["a"].figures.guessed
