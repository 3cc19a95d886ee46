"""Services on simulated nodes: the real planner and node code, in process."""

import json
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.share import PoolPlan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, Refused
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import plan_file
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.estimated import with_estimates
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.report import describe_share
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.services import note_on_gpus_to_free
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.timed import plan_timed
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions
from farfleet.simulator import GpuSpec
from tests.plugin_utils.concerns.reconcile.test_pool import Pool, serial_tasks
from tests.support import batch_pools
from tests.support.batches import eventually


def small(count, name="small", size="1g", **fields):
    return {"name": name, "replicas": count, "size": size, **fields}


def replicas(decision):
    return {
        (gpu.node, gpu.index, str(each)): each.service
        for share in decision.shares.values()
        for gpu in share.gpus
        for each in gpu.replicas
    }


def devices(pool):
    return {uuid for by_placement in pool.uuids().values() for uuid in by_placement.values()}


@pytest.fixture
def pool(tmp_path):
    return Pool(tmp_path, a=["A30"], b=["A30"], c=["A30"])


def test_each_replica_is_returned_with_its_real_device_and_a_gpu_that_is_not_needed_stays(pool, tmp_path):
    decision = pool.plan([], services=[small(5), small(1, "large", "2g")])
    results = pool.apply(decision)
    returned = [each for host in results for each in describe_share(decision.shares[host], results[host])["replicas"]]

    assert Counter(each["service"] for each in returned) == {"small": 5, "large": 1}
    assert all(pool.nodes[each["host"]].uuids(each["gpu"])[each["placement"]] == each["uuid"] for each in returned)
    assert len(devices(pool)) == 6 and pool.nodes["c"].mode() == (False, False)
    (tmp_path / "plan.json").write_text(plan_file.render(decision.plan))
    assert plan_file.read(tmp_path / "plan.json") == decision.plan


def test_work_on_replicas_changes_no_plan_and_more_demand_destroys_nothing(pool):
    first, _ = pool.converge([], services=[small(3)])
    before = devices(pool)
    pool.nodes["a"].occupy(0, pool.nodes["a"].layout()[0])
    assert pool.converge([], services=[small(3)], filed=first.plan, pulled=True)[1] == []

    grown, _ = pool.converge([], services=[small(6), small(1, "large", "4g")])
    assert before < devices(pool) and replicas(first).items() < replicas(grown).items()
    assert pool.converge([], services=[small(1, "large", "4g"), small(6)])[1] == []


def test_less_demand_leaves_the_instances_and_an_option_frees_gpus(pool):
    for host in "ab":
        pool.nodes[host].set_layout(0, ["1g.6gb@0", "2g.12gb@2"])
    del pool.nodes["c"]

    def notes():
        members = [pool.member(host, "inline") for host in pool.nodes]
        shares = pool.plan([], services=[small(4)]).shares
        return note_on_gpus_to_free(Workload("inline", (), PlanOptions()), members, shares)

    assert notes()[0].endswith("use 2 GPUs, no layout uses fewer than 1, and `prefer: fewest_gpus` would free 1.")
    least, _ = pool.converge([], services=[small(4)])
    assert notes() == []
    packed, _ = pool.converge([], services=[small(4)], prefer="fewest_gpus")
    assert (least.plan.figures.services[:4], packed.plan.figures.services[:4]) == ((2, 1, 1, 0), (1, 1, 0, 1))
    before = devices(pool)
    pool.converge([], services=[small(1)], prefer="fewest_gpus")
    assert devices(pool) == before


def test_drift_is_repaired_and_a_split_replica_is_made_whole(pool):
    pool.converge([], services=[small(2, size="2g")])
    pool.nodes["a"].set_layout(0, ["2g.12gb@0:1c,1c"])
    assert pool.converge([], services=[small(2, size="2g")])[1] == ["a"]
    assert pool.nodes["a"].layout() == ["2g.12gb@0", "2g.12gb@2"]


def test_demand_that_does_not_fit_changes_nothing(pool):
    with pytest.raises(InvalidInput, match=r"workload inline: .*lacks 1 of its 13 replicas.*1 more GPU"):
        pool.converge([], services=[small(13)])
    assert not devices(pool)


def test_a_plan_is_made_anew_if_work_has_come_to_what_it_would_destroy(pool):
    for node in pool.nodes.values():
        node.set_layout(0, ["4g.24gb@0"])
    filed = pool.plan([], services=[small(1)])
    [(host, _, _)] = replicas(filed)
    pool.nodes[host].occupy(0, "4g.24gb@0")

    decision, _ = pool.converge([], services=[small(1)], filed=filed.plan)
    assert [each for each, _, _ in replicas(decision)] != [host] and pool.nodes[host].pids()


def test_a_host_outside_the_run_keeps_serving_its_replicas(pool):
    first, _ = pool.converge([], services=[small(4)])
    with pytest.raises(Refused, match="a could not be read"):
        pool.plan([], services=[small(6)], observe="bc")
    decision, _ = pool.converge([], services=[small(6)], observe="bc", filed=first.plan)
    assert len(replicas(decision)) == 2 and decision.plan.figures.services.gpus == 2
    assert len(replicas(pool.converge([], services=[small(6)], filed=decision.plan)[0])) == len(devices(pool)) == 6


def test_an_interrupted_rollout_is_completed(pool):
    pool.apply(pool.plan([], services=[small(10)]), only="b")
    before = devices(pool)
    decision, _ = pool.converge([], services=[small(10)])
    assert len(replicas(decision)) == len(devices(pool)) == 10 and before < devices(pool)


def test_shares_that_do_not_add_up_are_not_taken_for_a_plan(pool):
    plan = pool.plan([], services=[small(6)]).plan
    lacking = replace(plan, gpus=tuple(replace(gpu, instances=gpu.instances[1:]) for gpu in plan.gpus))
    assert len(replicas(pool.plan([], services=[small(6)], filed=lacking))) == 6
    with pytest.raises(Refused, match="pull mode"):
        pool.plan([], services=[small(7)], filed=plan, pulled=True, observe="a")


def test_a_sick_host_is_named_and_one_under_repair_gives_up_its_replicas(pool):
    pool.converge([], services=[small(4)])
    pool.nodes["a"].configure(driver="not_loaded")
    assert "a is sick, and keeps 4 replicas" in pool.plan([], services=[small(4)]).notes[0]
    assert {host for host, _, _ in replicas(pool.converge([], services=[small(4)], marked="a")[0])} == {"b"}


@pytest.mark.parametrize(("strategy", "layouts"), [("single", [4, 4]), ("none", [0, 0]), ("mixed", [2, 0])])
def test_the_node_accepts_the_layout_under_each_strategy(tmp_path, strategy, layouts):
    pool = Pool(tmp_path, a=["A30", "A30"])
    pool.strategy = strategy
    decision, _ = pool.converge([], services=[small(2)])
    assert [len(pool.nodes["a"].layout(at)) for at in (0, 1)] == layouts and len(replicas(decision)) == 2
    assert pool.converge([], services=[small(2)])[1] == []


def test_static_tasks_share_cards_with_replicas_and_get_their_slices_back(pool):
    tasks = serial_tasks(9)
    first, _ = pool.converge(tasks, services=[small(3)])
    [host] = {host for host, _, _ in replicas(first)}
    assert first.shares[host].task_names and len(pool.nodes[host].layout()) == 4
    for placement in pool.nodes[host].layout():
        pool.nodes[host].occupy(0, placement)
    assert pool.converge(tasks, services=[small(3)])[1] == []

    grown, _ = pool.converge(tasks, services=[small(4)])
    assert [each for each, _, _ in replicas(grown)].count(host) == 3
    pool.nodes[host].release()
    assert len(pool.converge(tasks)[0].plan.gpus[0].layout) == 4 and not replicas(pool.plan(tasks))


def test_a_batch_runs_beside_replicas_and_never_touches_them(make):
    pool = make("a")
    node, services = pool.nodes["a"], [small(1, size="2g")]
    tasks = [pool.task("wide", {"2g": 5, "4g": 1}), *(pool.task(name, {"1g": 3}) for name in "xyz")]
    pool.hand_over(pool.plan(tasks, services=services))
    standing = node.uuids()

    decision, _ = pool.run(tasks, services=services)

    assert len(standing) == 1 and node.uuids() == standing and set(pool.statuses.values()) == {"done"}
    assert not {device for _, _, device, _ in pool.trace.lines} & set(standing.values())
    assert pool.run(tasks, services=services, filed=decision.plan)[1] == []
    assert PoolPlan.from_json(json.loads(plan_file.render(decision.plan))) == decision.plan

    # The finished tasks' slices go to a replica, and a task that is edited then finds others.
    services.append(small(1, "late"))
    pool.run([pool.task("x", {"1g": 3}, dir="/"), tasks[0], *tasks[2:]], services=services)
    assert len(node.uuids()) == 2 and standing.items() < node.uuids().items() and len(pool.trace.ended) == 5


def test_a_running_batch_keeps_its_gpus_and_replicas_come_back_at_boot(make):
    pool = make("a")
    node, tasks = pool.nodes["a"], [pool.task("long", {"1g": 100}, gate="go")]
    pool.hand_over(pool.plan(tasks, services=[small(2)]), start=True)
    pool.trace.await_start("long")
    replicas_before = [name for _, _, name in replicas(pool.plan(tasks, services=[small(2)]))]

    with pytest.raises(Refused, match=r"while its batch runs, the demand does not fit.*It would take 1 more GPU"):
        pool.plan(tasks, services=[small(3)])
    assert pool.hand_over(pool.plan(tasks, services=[small(2)]), start=True) == []

    pool.cut_power("a")
    node.set_layout(0, [])
    with node.activate():
        agent.main(["boot"])
    pool.trace.await_start("long", times=2)
    pool.trace.open("go")
    pool.wait()
    eventually(lambda: node.layout() == sorted(replicas_before))

    node.set_layout(0, [])
    with node.activate():
        agent.main(["boot"])
    assert node.layout() == sorted(replicas_before)


def test_tasks_get_the_slices_of_a_service_that_is_removed(make):
    pool = make("a")
    pool.run([pool.task("x", {"1g": 1})], services=[small(1, size="2g")])
    with pytest.raises(InvalidInput, match="'wide' fits nowhere"):
        pool.plan([pool.task("wide")], services=[small(1, size="2g")])
    decision, _ = pool.run([pool.task("wide")])
    assert pool.trace.ended == ["x", "wide"] and not replicas(decision) and decision.plan.figures.services is None


def test_a_timed_plan_is_made_anew_if_work_has_come_to_a_replicas_place(make):
    pool = make("ab")
    for node in pool.nodes.values():
        node.set_layout(0, ["4g.24gb@0"])
    filed = pool.plan([], services=[small(1)])
    [(host, _, _)] = replicas(filed)
    pool.nodes[host].occupy(0, "4g.24gb@0")

    decision = pool.plan([], services=[small(1)], filed=filed.plan)
    assert [each for each, _, _ in replicas(decision)] != [host] and pool.hand_over(decision)


def test_under_a_scheduler_a_plan_is_made_anew_if_work_has_come_to_any_gpu_of_its_node(tmp_path, monkeypatch):
    pool, member = Pool(tmp_path, a=["A30", "A30"], b=["A30", "A30"]), Pool.member
    monkeypatch.setattr(Pool, "member", lambda *arguments: replace(member(*arguments), has_scheduler=True))
    for node, gpu in product(pool.nodes.values(), (0, 1)):
        node.set_layout(gpu, ["4g.24gb@0"])
    filed = pool.plan([], services=[small(1)])
    [(host, gpu, _)] = replicas(filed)
    pool.nodes[host].occupy(1 - gpu, "4g.24gb@0")
    assert [each for each, _, _ in replicas(pool.plan([], services=[small(1)], filed=filed.plan))] != [host]


@pytest.mark.parametrize("wanted", ["A30", "A100-40GB"])
def test_services_leave_a_task_the_only_card_that_it_can_use(make, tmp_path, wanted):
    models, task = ["A30", "A100-40GB"], {"name": "t", "seconds": {wanted: {"whole": 1}}, "command": ["true"]}
    for pool in (Pool(tmp_path / "static", a=models), make("a", models)):
        decision = pool.plan([task], services=[small(2)])
        assert {models[gpu] for _, gpu, _ in replicas(decision)} == set(models) - {wanted}
        assert set(replicas(decision).values()) == {"small"} and decision.plan.figures.services[:3] == (1, 1, 0)


def test_a_task_that_is_run_again_goes_beside_the_replica_that_took_its_slices(make, monkeypatch):
    def estimated(workload, hosts, members, *rest):
        return with_estimates(plan_timed(workload, hosts, members, *rest), workload, members)

    monkeypatch.setattr(batch_pools, "plan_timed", estimated)
    pool = make("a")
    tasks = [pool.task(name, {"1g": 3, "2g": 2}) for name in "wxyz"]
    pool.run(tasks)
    pool.run(tasks, services=[small(1, size="2g")])
    standing = pool.nodes["a"].uuids()

    pool.ask("a", "batch", {"action": "retry", "again": True})
    pool.wait()

    assert len(pool.trace.ended) == 8 and len(standing) == 1 and pool.nodes["a"].uuids() == standing
    assert not {device for _, _, device, _ in pool.trace.lines[-8:]} & set(standing.values())


@pytest.mark.parametrize("spelt", [("3g.39gb", "3g.39gb"), ("3g.40gb", "3g.39gb")])
def test_a_busy_replica_is_known_however_the_driver_spells_its_profile(tmp_path, spelt):
    pool = Pool(tmp_path, a=[GpuSpec("A100-80GB", spellings={"3g.40gb": spelt[1]})], b=[])
    services = [small(1, size="3g")]
    filed = PoolPlan.from_json(
        json.loads(plan_file.render(pool.plan([], services=services).plan).replace(*spelt[::-1]))
    )
    pool.converge([], services=services, filed=filed, pulled=True)
    pool.nodes["a"].occupy(0, pool.nodes["a"].layout()[0])
    assert pool.converge([], services=services, filed=filed, pulled=True)[1] == []


@pytest.mark.parametrize("strategy", ["single", "none"])
def test_a_layout_that_the_strategy_cannot_serve_is_mended_only_on_a_node_that_is_needed(tmp_path, strategy):
    pool = Pool(tmp_path, a=["A30", "A30"], b=["A30", "A30"])
    pool.strategy = strategy
    for node in pool.nodes.values():
        node.set_layout(1, [])
    pool.converge([], services=[small(1)])
    modes = [[node.mode(at)[0] for at in (0, 1)] for node in pool.nodes.values()]
    assert modes == [[strategy == "single"] * 2, [False, True]]
