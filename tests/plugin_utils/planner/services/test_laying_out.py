import math
from collections import Counter
from dataclasses import replace

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, Refused
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest, Service
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import NodeState, PlanOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.services import planning, pool
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.services.planning import plan_services
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.workloads import plan_manifest
from tests.support.plans import L40S, gpu, task
from tests.support.services import assert_valid, layouts, placed, rated, replicas

BUSY = math.inf
SCHEDULED = NodeState(has_scheduler=True, has_work=True)


def plan(services, gpus, nodes=None, **options):
    return plan_services(
        services, parse_gpu_list(gpus) if isinstance(gpus, str) else gpus, PlanOptions(**options), nodes
    )


def profiles(planned):
    return Counter((service, instance.partition("@")[0]) for service, _, _, instance in placed(planned))


def node_of(model, count, node, *standing, **fields):
    return [gpu(model, *standing, node=node, index=at, **fields) for at in range(count)]


SMALL_AND_LARGE = [replicas("embed", 40, "1g"), replicas("chat", 6, memory_gb=35)]


def test_small_and_large_slices_share_the_fewest_gpus():
    planned = plan(SMALL_AND_LARGE, "H100-80GB:16")
    assert profiles(planned) == {("embed", "1g.10gb"): 40, ("chat", "3g.40gb"): 6}
    assert (planned.figures.gpus, planned.figures.lower_bound) == (9, 9)
    assert layouts(planned)[9:] == [[]] * 7


def test_demand_that_does_not_fit_says_what_is_short_and_what_it_would_take():
    with pytest.raises(InvalidInput, match=r"'chat' lacks 1 of its 6 replicas.* 1 more GPU \(H100-80GB\)"):
        plan(SMALL_AND_LARGE, "H100-80GB:8")
    with pytest.raises(InvalidInput, match=r"lacks 600 of its rate of 1,000.* 2 more GPUs \(A30\)"):
        plan([rated("rank", 1000, {"1g": 100})], "A30")


@pytest.mark.parametrize(
    ("service", "gpus", "words"),
    [
        (replicas("s", 1, memory_gb=90), "H100-80GB", "no size has 90 GB. The largest has 80 GB; lower"),
        (replicas("s", 1, "1g", memory_gb=30), "H100-80GB", "no size that it asks for has 30 GB.*a larger size"),
        (replicas("s", 1, "3g"), "A30", "A30 has no 3g. Use one of: 1g.6gb"),
        (replicas("s", 1, "1g"), "L4/no-mig", "L4 has no 1g. Use one of: whole"),
        (replicas("s", 1, "1g.6gb"), [gpu("A30", strategy="none")], "strategy leaves its GPUs only whole"),
        (Service("s", rate=1, throughput={"A31": {"1g": 1}}), "A30", "throughputs for A31, and the GPUs are A30"),
    ],
)
def test_a_service_that_fits_nowhere_is_told_why(service, gpus, words):
    with pytest.raises(InvalidInput, match=f"service 's' fits nowhere: .*{words}"):
        plan([service], gpus)


def test_memory_takes_the_smallest_instance_of_each_model_or_a_card_without_mig():
    gpus = [gpu("H100-80GB"), gpu("A30", index=1), gpu(L40S, index=2)]
    assert profiles(plan([replicas("s", 6, memory_gb=15)], gpus)) == {
        ("s", "1g.20gb"): 4,
        ("s", "4g.24gb"): 1,
        ("s", "whole"): 1,
    }


def test_throughputs_go_by_model():
    service = Service("s", rate=1100, throughput={"H100-80GB": {"7g": 1000}, "a30": {"1g": 60}})
    assert profiles(plan([service], "H100-80GB,A30,A100-40GB")) == {("s", "7g.80gb"): 1, ("s", "1g.6gb"): 2}


def test_a_rate_that_is_an_exact_multiple_needs_no_further_replica():
    assert len(placed(plan([rated("s", 0.7, {"1g": 0.1})], "H100-80GB:2"))) == 7
    assert len(placed(plan([rated("s", 700.001, {"1g": 100})], "H100-80GB:2"))) == 8


def test_media_engines_limit_a_card_to_one_such_replica():
    planned = plan([replicas("video", 3, "1g.10gb+me"), replicas("small", 3, "1g")], "H100-80GB:4")
    assert planned.figures.gpus == 3 == len({index for service, _, index, _ in placed(planned) if service == "video"})


def test_new_instances_leave_room_for_large_ones():
    assert layouts(plan([replicas("s", 1, "3g")], "H100-80GB")) == [["3g.40gb@4"]]


def test_replicas_stay_where_they_were_when_demand_grows():
    first = gpu("A30", ("1g.6gb@0", 0, True, "b"), ("1g.6gb@1", 0, True, "a"))
    spare = gpu("A30", *(f"1g.6gb@{at}" for at in range(4)), index=1)
    now = placed(plan([replicas("a", 2, "1g"), replicas("b", 1, "1g")], [spare, first]))
    assert {("b", "node", 0, "1g.6gb@0"), ("a", "node", 0, "1g.6gb@1")} < set(now) and len(now) == 3


def test_a_busy_replica_keeps_its_service_and_an_idle_one_goes_when_demand_falls():
    card = gpu("A30", ("1g.6gb@0", 0, True, "a"), ("1g.6gb@1", BUSY, True, "a"))
    assert placed(plan([replicas("a", 1, "1g")], [card])) == [("a", "node", 0, "1g.6gb@1")]


def test_a_busy_replica_gives_up_its_name_before_anything_is_drained():
    card = gpu("A30", ("2g.12gb@0", BUSY, True, "a"), ("1g.6gb@2", BUSY, True, None), ("1g.6gb@3", BUSY, True, None))
    planned = plan([rated("a", 2, {"1g": 1, "2g": 2}), replicas("b", 1, "2g")], [card])
    assert profiles(planned) == {("a", "1g.6gb"): 2, ("b", "2g.12gb"): 1} and not planned.figures.destroyed


def test_switching_mig_on_is_preferred_to_destroying():
    gpus = [gpu("A30", "4g.24gb@0"), gpu("A30", index=1, mig_enabled=False)]
    assert layouts(plan([replicas("s", 1, "1g")], gpus)) == [["4g.24gb@0"], ["1g.6gb@0"]]


def test_a_busy_whole_card_is_not_sliced():
    with pytest.raises(Refused, match=r"Only a drain of node would make room. End the work"):
        plan([replicas("s", 1, "1g")], [gpu("A30", mig_enabled=False, busy_until=BUSY)])


def test_a_node_with_scheduled_work_is_spared_though_it_would_lose_fewer_instances():
    gpus = [gpu("A30", "4g.24gb@0", node="a"), gpu("A30", "1g.6gb@0", "1g.6gb@1", "1g.6gb@2", "1g.6gb@3", node="b")]
    planned = plan([replicas("s", 1, "2g")], gpus, {"a": SCHEDULED._replace(may_drain=True), "b": NodeState(True)})
    assert (planned.figures.destroyed, planned.figures.disrupted, planned.figures.drained) == (2, ("b",), ())


def test_only_the_nodes_that_must_be_drained_are_named_and_an_allowed_drain_is_planned():
    gpus = [*node_of("A30", 1, "a", ("1g.6gb@0", BUSY)), *node_of("A30", 2, "b", ("1g.6gb@0", BUSY))]
    services, nodes = [replicas("s", 2, "4g")], dict.fromkeys("ab", SCHEDULED)
    with pytest.raises(Refused, match=r"lacks 2 of.*Only a drain of b would.*farfleet_allow: \[drain\].*2 more GPUs"):
        plan(services, gpus, nodes)
    figures = plan(services, gpus, nodes | {"b": SCHEDULED._replace(may_drain=True)}).figures
    assert (figures.drained, figures.destroyed) == (("b",), 2)


def test_the_single_strategy_fills_a_node_with_one_profile_and_leaves_the_others():
    gpus = [each for node in "abcd" for each in node_of("A30", 2, node, strategy="single", mig_enabled=False)]
    planned = plan([replicas("x", 5, "1g"), replicas("y", 1, "2g"), replicas("z", 1, "whole")], gpus)
    by_node = [{name.partition("@")[0] for own in layouts(planned)[at : at + 2] for name in own} for at in (0, 2, 4, 6)]
    assert sorted(map(sorted, by_node)) == [[], ["1g.6gb"], ["2g.12gb"], ["whole"]]
    assert sorted(map(len, layouts(planned))) == [0, 0, 0, 1, 2, 2, 4, 4] and planned.figures.gpus == 4


def test_a_profile_that_other_gpus_force_on_a_node_serves_any_memory_that_it_has():
    card = gpu("H100-80GB", strategy="single", single_profile="3g.40gb")
    assert profiles(plan([replicas("s", 2, memory_gb=5)], [card])) == {("s", "3g.40gb"): 2}


def test_under_the_strategy_none_a_replica_is_a_whole_card():
    gpus = node_of("A30", 4, "a", strategy="none", mig_enabled=False)
    planned = plan([replicas("x", 1, "1g"), rated("y", 7, {"1g": 1, "4g": 4})], gpus)
    assert profiles(planned) == {("x", "whole"): 1, ("y", "whole"): 2}


def test_spare_replicas_cover_the_loss_of_any_node():
    planned = plan([replicas("s", 8, "1g", spare=True)], "A30:5x2")
    by_node = Counter(node for _, node, _, _ in placed(planned))
    assert by_node.total() - max(by_node.values()) == 8 and planned.figures.gpus == 3
    with pytest.raises(InvalidInput, match=r"after the loss of a node.*1 more GPU \(A30\) on other nodes"):
        plan([replicas("s", 2, "1g", spare=True)], "A30:1x2")
    with pytest.raises(InvalidInput, match=r"--gpus describes one node.*4x8"):
        plan_manifest(
            Manifest((), services=(replicas("s", 1, "1g", spare=True),)), parse_gpu_list("A30:2"), PlanOptions()
        )


def test_the_order_of_the_services_does_not_count():
    services = [*SMALL_AND_LARGE, rated("rank", 900, {"1g": 100, "2g": 210})]
    assert plan(services, "H100-80GB:12") == plan(services[::-1], "H100-80GB:12")


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("strategy", ["mixed", "none"])
def test_tasks_get_what_the_services_leave(static, strategy):
    gpus = [replace(each, strategy=strategy) for each in parse_gpu_list("A30:4")]
    services = (replicas("s", 1, "2g"), replicas("w", 1, "whole"))
    tasks = tuple(task(f"t{at}", {"1g": 10, "2g": 6, "4g": 4}) for at in range(9))
    planned = plan_manifest(Manifest(tasks, services=services), gpus, PlanOptions(static, effort=0.05))
    assert len(placed(planned)) == 2 and len(list(planned.runs())) == 9
    for card in planned.gpus:
        for replica in card.replicas:
            others = [each for each in card.instances if each is not replica]
            assert not replica.tasks and not any(set(each.slices) & set(replica.slices) for each in others)
            assert not others or replica.profile != "whole"
    assert any(card.replicas and card.end for card in planned.gpus) == (strategy == "mixed")


def test_under_single_tasks_take_the_profile_of_their_nodes_replicas():
    gpus = node_of("A30", 2, "a", strategy="single")
    manifest = Manifest((task("t", {"1g": 10, "2g": 1}),), services=(replicas("s", 2, "1g"),))
    planned = plan_manifest(manifest, gpus, PlanOptions(static=True, effort=0.05))
    assert layouts(planned) == [[f"1g.6gb@{at}" for at in range(4)]] * 2 and planned.makespan > 10


@pytest.mark.parametrize("wanted", ["A30", "H100-80GB"])
def test_services_make_way_for_a_task_if_they_can(wanted):
    def planned(count):
        tasks = (replace(task("t", {"whole": 1}), seconds={wanted: {"whole": 1}}),)
        manifest = Manifest(tasks, services=(replicas("s", count, "1g"),))
        return plan_manifest(manifest, parse_gpu_list("A30,H100-80GB"), PlanOptions(effort=0.05))

    assert [card.model for card in planned(4).gpus if card.end] == [wanted] and len(placed(planned(4))) == 4
    with pytest.raises(InvalidInput, match="task 't' fits nowhere"):
        planned(8)


def test_on_many_nodes_spare_replicas_are_few_and_stay_where_they_are():
    services = [replicas(f"c{at}", 30 + at, "1g", spare=True) for at in range(10)]
    services += [rated(f"r{at}", 300 + 10 * at, {"1g": 10, "2g": 21, "3g": 32}, spare=True) for at in range(10)]
    gpus = parse_gpu_list("H100-80GB:64x2")
    first = plan(services, gpus)
    assert_valid(first, services, gpus)
    assert first.figures.gpus <= 1.1 * first.figures.lower_bound

    served = [
        gpu(
            "H100-80GB", *((str(each), 0, True, each.service) for each in card.layout), node=card.node, index=card.index
        )
        for card in first.gpus
    ]
    again = plan(services, served)
    assert again.figures.gpus < first.figures.gpus or placed(again) == placed(first)


@pytest.mark.parametrize("strategy", ["single", "none"])
def test_a_busy_replica_does_not_count_where_a_new_strategy_would_not_offer_it(strategy):
    changed = gpu("A30", ("1g.6gb@0", BUSY, True, "s"), "2g.12gb@2", node="a", strategy=strategy)
    planned = plan([replicas("s", 1, "1g.6gb")], [changed, gpu("A30", node="b")], {"a": SCHEDULED})
    assert [node for _, node, _, _ in placed(planned)] == ["b"]


def test_a_demand_is_said_not_to_fit_only_if_that_is_proved(monkeypatch):
    monkeypatch.setattr(pool, "SPARE_VARIABLES", 0)
    monkeypatch.setattr(planning, "MARGIN_ROUNDS", 0)
    # Seven of the eight nodes hold 28 replicas, but three of four groups hold only 24.
    with pytest.raises(InvalidInput, match=r"found no layout, though one may exist: .*lacks 4 of its 28"):
        plan([replicas("s", 28, "1g", spare=True)], "A30:8x1")
    with pytest.raises(InvalidInput, match="the demand does not fit"):
        plan([replicas("s", 29, "1g", spare=True)], "A30:8x1")


@pytest.mark.parametrize("may_drain", [True, False])
def test_a_node_whose_pods_hold_no_device_is_drained_before_one_whose_pods_do(may_drain):
    gpus = [gpu("A30", "4g.24gb@0", node="a"), gpu("A30", "1g.6gb@0", "1g.6gb@1", "2g.12gb@2", node="b")]
    busy = SCHEDULED._replace(may_drain=may_drain)
    services, nodes = [replicas("s", 2, "2g")], {"a": busy, "b": busy._replace(has_only_cpu_work=True)}
    if may_drain:
        assert plan(services, gpus, nodes).figures.drained == ("b",)
    else:
        with pytest.raises(Refused, match="Only a drain of b would"):
            plan(services, gpus, nodes)
