"""Pools planned and converged in process: the real planner and node code, on simulated nodes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.errors import FarfleetError, InvalidInput, Refused
from ansible_collections.farfleet.node.plugins.module_utils.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.workload.shares import task_names
from ansible_collections.farfleet.node.plugins.plugin_utils.pool import stored
from ansible_collections.farfleet.node.plugins.plugin_utils.pool.decide import plan_pool
from ansible_collections.farfleet.node.plugins.plugin_utils.pool.members import Member
from ansible_collections.farfleet.node.plugins.plugin_utils.pool.report import describe_share
from ansible_collections.farfleet.node.plugins.plugin_utils.pool.workload import Workload
from farfleet.simulator import GpuSpec, SimulatedNode


def serial_tasks(count, seconds=100, prefix="t"):
    return [{"name": f"{prefix}{n}", "seconds": dict.fromkeys(["1g", "2g", "4g"], seconds + n)} for n in range(count)]


def wide_task(name="wide"):
    return {"name": name, "seconds": {"1g": 4000, "2g": 2000, "4g": 1000}}


def ask(node, name, options, allow=(), check_mode=False):
    with node.activate():
        result = agent.handle(name, options, Policy.parse({"allow": allow}), check_mode=check_mode)
    return json.loads(json.dumps(result))


class Pool:
    def __init__(self, folder, **gpus):
        self.nodes = {host: SimulatedNode.create(folder / host, gpus=models) for host, models in gpus.items()}
        self.strategy, self.devices = None, None

    def plan(self, tasks, observe=None, filed=None, **options):
        declaration = {"workload": {"version": 1, "tasks": tasks}, "effort": 0.05, **options}
        workload = Workload.load(declaration, None)
        members = [self._member(host, workload.name) for host in observe or self.nodes]
        return plan_pool(workload, list(self.nodes), members, filed)

    def apply(self, plan, only=None, **how):
        """Return each host's result."""
        return {
            host: ask(self.nodes[host], "reconcile", {"share": share, "mig_strategy": self.strategy}, **how)
            for host, share in plan.shares.items()
            if only is None or host in only
        }

    def converge(self, tasks, **options):
        plan = self.plan(tasks, **options)
        results = self.apply(plan)
        assert not [result["msg"] for result in results.values() if result.get("failed")]
        return plan, [host for host, result in results.items() if result["changed"]]

    def uuids(self):
        return {(host, gpu): node.uuids(gpu) for host, node in self.nodes.items() for gpu in range(len(node.models))}

    def _member(self, host, workload):
        answer = ask(self.nodes[host], "pool_member", {"devices": self.devices}, check_mode=True)
        return Member.parse(host, {**answer, "strategy": self.strategy, "drains": False}, workload)


def placed(plan):
    return sorted(name for share in stored.split(plan.whole).values() for name in task_names(share))


def names(tasks):
    return sorted(task["name"] for task in tasks)


@pytest.fixture
def pool(tmp_path):
    return Pool(tmp_path, a=["A30"], b=["A30"], c=["A30"])


@pytest.fixture
def alone(tmp_path):
    return Pool(tmp_path, a=["A30"])


def test_tasks_get_the_uuids_of_real_devices(pool):
    tasks = [*serial_tasks(8), wide_task()]
    plan = pool.plan(tasks)
    returned = [
        task for host, result in pool.apply(plan).items() for task in describe_share(plan.shares[host], result)["tasks"]
    ]
    assert names(returned) == names(tasks)
    assert all(pool.nodes[task["host"]].uuids(task["gpu"])[task["placement"]] == task["uuid"] for task in returned)


def test_the_order_of_the_manifest_does_not_count(pool):
    tasks = serial_tasks(9)
    pool.converge(tasks)
    assert pool.converge(tasks[::-1])[1] == []


def test_part_of_the_pool_stands_while_the_inputs_do(pool):
    pool.converge(serial_tasks(9))
    plan, changed = pool.converge(serial_tasks(9), observe=["b"])
    assert (changed, plan.whole) == ([], None)


def test_a_new_plan_is_refused_while_a_share_is_unknown(pool):
    pool.converge(serial_tasks(9))
    with pytest.raises(Refused, match="b, c could not be observed"):
        pool.plan(serial_tasks(10), observe=["a"])


def test_an_unobserved_host_keeps_the_share_in_the_plan_file(pool):
    first, _ = pool.converge(serial_tasks(12))
    second, _ = pool.converge(serial_tasks(15), observe=["a", "b"], filed=first.whole)
    assert task_names(stored.split(second.whole)["c"]) == task_names(first.shares["c"])
    assert placed(second) == names(serial_tasks(15))
    assert pool.converge(serial_tasks(15), observe=["a", "b"], filed=second.whole)[1] == []
    # Once it is back, it takes part again.
    third, changed = pool.converge(serial_tasks(15), filed=second.whole)
    assert "c" in changed
    assert third.whole["makespan"] <= second.whole["makespan"]


def test_a_plan_file_that_the_nodes_have_left_behind_does_not_speak_for_absent_hosts(pool):
    outdated, _ = pool.converge(serial_tasks(9))
    pool.converge(serial_tasks(10))
    with pytest.raises(Refused, match="c could not be observed"):
        pool.plan(serial_tasks(11), observe=["a", "b"], filed=outdated.whole)


def test_an_interrupted_rollout_leaves_the_hosts_that_it_reached(pool):
    tasks = [*serial_tasks(10), wide_task()]
    reached = pool.plan(tasks)
    pool.apply(reached, only=["a"])
    plan, _ = pool.converge(tasks)
    assert plan.shares["a"] == reached.shares["a"]
    assert placed(plan) == names(tasks)
    assert pool.converge(tasks)[1] == []


def test_layouts_stay_unless_new_ones_gain_enough(alone):
    alone.converge(serial_tasks(4))
    before = alone.uuids()
    slightly_better_whole = [{"name": f"t{n}", "seconds": {"1g": 1000, "4g": 243}} for n in range(4)]
    plan, _ = alone.converge(slightly_better_whole)
    assert alone.uuids() == before
    assert plan.whole["makespans"]["static"] < plan.whole["makespan"] == 1000

    slightly_better_whole[0]["seconds"]["4g"] = 242
    alone.converge(slightly_better_whole, min_gain=0.01)
    assert alone.nodes["a"].layout(0) == ["4g.24gb@0"]


def test_a_new_host_is_used_without_disturbing_the_others(tmp_path):
    pool = Pool(tmp_path, a=["A30"])
    pool.converge(serial_tasks(8))
    before = pool.uuids()
    pool.nodes["b"] = SimulatedNode.create(tmp_path / "b", gpus=["A30"])
    plan, _ = pool.converge(serial_tasks(8))
    assert len(task_names(plan.shares["b"])) == 4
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
    plan = alone.plan([wide_task()], name="second")
    assert "takeover" in alone.apply(plan)["a"]["msg"]
    assert alone.apply(plan, allow=["takeover"])["a"]["gpus"][0]["owner"] == "workload:second"
    assert node.layout(0) == ["4g.24gb@0"]


def test_absent_puts_back_what_was_there(tmp_path):
    pool = Pool(tmp_path, a=[GpuSpec("A30", layout=["2g.12gb@2"]), "A30"])
    node = pool.nodes["a"]
    pool.converge(serial_tasks(8))
    assert ask(node, "reconcile", {"release": "inline"})["changed"]
    assert (node.layout(0), node.mode(1)) == (["2g.12gb@2"], (False, False))
    assert not node.path("/var/lib/farfleet/workloads.json").exists()
    assert not ask(node, "reconcile", {"release": "inline"})["changed"]


def test_a_card_without_mig_is_used_only_when_listed(tmp_path):
    pool = Pool(tmp_path, a=["A30", "L4"])
    tasks = [{"name": f"t{n}", "seconds": {"A30": {"4g": 10}, "L4": {"whole": 10}}} for n in range(2)]
    assert [gpu["model"] for gpu in pool.plan(tasks).whole["gpus"]] == ["A30"]
    pool.devices = "all"
    plan = pool.plan(tasks)
    returned = describe_share(plan.shares["a"], pool.apply(plan)["a"])["tasks"]
    assert (returned[1]["placement"], returned[1]["uuid"]) == (None, pool.nodes["a"].gpu_uuid(1))


def test_the_single_strategy_gives_a_node_one_profile(tmp_path):
    pool = Pool(tmp_path, a=["A30", "A30"])
    pool.strategy = "single"
    pool.converge([*serial_tasks(4), wide_task()])
    layouts = [pool.nodes["a"].layout(gpu) for gpu in range(2)]
    assert all(layouts)
    assert len({placement.partition("@")[0] for layout in layouts for placement in layout}) == 1


def test_a_preview_takes_the_same_steps_and_stores_nothing(alone):
    plan = alone.plan(serial_tasks(3))
    previewed = alone.apply(plan, check_mode=True)["a"]
    assert not alone.nodes["a"].path("/var/lib/farfleet").exists()
    assert alone.nodes["a"].calls() == []
    assert alone.apply(plan)["a"]["steps"] == previewed["steps"]


def test_a_plan_file_reads_back_whole(pool, tmp_path):
    plan = pool.plan(serial_tasks(5))
    path = tmp_path / "plan.json"
    path.write_text("\ufeff" + stored.render(plan.whole), newline="\r\n")
    assert stored.read_plan(path) == plan.whole


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"version": 99}', "newer farfleet"), ("[]", "not a pool's plan"), ("<<<<<<< HEAD\n{}", "plan.json:1")],
)
def test_a_bad_plan_file_is_named(tmp_path, text, message):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(FarfleetError, match=message):
        stored.read_plan(tmp_path / "plan.json")


HOST_SETS = st.sets(st.sampled_from("abc"), min_size=1).map(sorted)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(1, 7), st.booleans(), HOST_SETS, HOST_SETS), max_size=4))
def test_after_any_history_of_partial_runs_a_full_one_places_each_task_once(tmp_path_factory, history):
    pool, filed = Pool(tmp_path_factory.mktemp("pool"), a=["A30"], b=["A30"], c=["A30"]), None
    tasks = serial_tasks(3)
    for count, keeps_file, observed, reached in history:
        tasks = serial_tasks(count)
        try:
            plan = pool.plan(tasks, observe=observed, filed=filed)
        except Refused:
            continue
        filed = plan.whole if keeps_file and plan.whole else filed
        pool.apply(plan, only=reached)
    plan, _ = pool.converge(tasks, filed=filed)
    assert placed(plan) == names(tasks)
    assert pool.converge(tasks, filed=plan.whole)[1] == []
