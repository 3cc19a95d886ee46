import math
import multiprocessing
from random import Random

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task
from ansible_collections.farfleet.node.plugins.plugin_utils.planner import far
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import MAX_GPUS, Delays, PlanOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.problem import build_problem
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import misfits, resolve_sizes
from tests.support.plans import L40S, assert_valid, gpu, task

INSTANT = {profile.name: Delays(0, 0) for profile in MODELS["A30"].profiles}


def planned(tasks, gpus, **options):
    plan = make_plan(tasks, gpus, PlanOptions(**{"effort": 0.2, **options}))
    assert_valid(plan, tasks, gpus)
    return plan


def homes(plan):
    return {run.name: instance.profile for _, instance, run in plan.runs()}


def layout(gpu_plan):
    return [str(instance) for instance in gpu_plan.layout]


def scaling_tasks(count):
    random = Random(count)
    drawn = [(random.uniform(10, 100), random.uniform(0.2, 1.2)) for _ in range(count)]
    return [
        task(f"t{at}", {f"{size}g": round(base / size**power, 3) for size in (1, 2, 3, 4, 7)})
        for at, (base, power) in enumerate(drawn)
    ]


@pytest.mark.parametrize(
    ("model", "sizes", "memory_gb", "expected"),
    [
        ("H100-80GB", ["1g", "3g"], 0, {"1g.10gb": "1g", "3g.40gb": "3g"}),
        ("H100-80GB", ["1g"], 10, {"1g.10gb": "1g"}),
        ("H100-80GB", ["1g"], 10.1, {"1g.20gb": "1g"}),
        ("H100-80GB", ["1g", "2g", "3g"], 30, {"3g.40gb": "3g"}),
        ("H200", ["1g"], 18, {"1g.35gb": "1g"}),
        ("H100-80GB", ["1g.10gb", "1g", "1g.20gb"], 0, {"1g.10gb": "1g.10gb", "1g.20gb": "1g.20gb"}),
        ("H100-80GB", ["1g.10gb"], 15, {}),
        ("H100-80GB", ["1g.10gb+me"], 0, {"1g.10gb+me": "1g.10gb+me"}),
        ("A30", ["3g", "7g", "whole"], 0, {"4g.24gb": "whole"}),
        ("A30", ["4g", "whole"], 0, {"4g.24gb": "4g"}),
        (L40S, ["1g", "7g", "3g"], 48, {"whole": "7g"}),
        (L40S, ["7g", "whole"], 0, {"whole": "whole"}),
        (L40S, ["7g"], 49, {}),
    ],
)
def test_sizes_resolve_to_profiles(model, sizes, memory_gb, expected):
    assert resolve_sizes(sizes, memory_gb, MODELS.get(model, model)) == expected


def test_the_tree_comes_from_the_placements():
    [tree] = build_problem(scaling_tasks(1), [gpu("A100-40GB")]).trees
    names = {at: f"{slot.compute_slices}@{slot.start}" for at, slot in enumerate(tree.card.slots)}
    children = {names.get(at): {names[child] for child in below} for at, below in tree.children.items() if below}
    assert children == {
        None: {"7@0"},
        "7@0": {"4@0", "3@4"},
        "4@0": {"3@0"},
        "3@0": {"2@0", "2@2"},
        "3@4": {"2@4", "1@6"},
        "2@0": {"1@0", "1@1"},
        "2@2": {"1@2", "1@3"},
        "2@4": {"1@4", "1@5"},
    }


def test_far_widens_the_longest_task_and_pays_for_each_reconfiguration():
    tasks = [task("long", {"1g": 40, "2g": 30, "4g": 11}), *(task(f"short{at}", {"1g": 5}) for at in range(4))]
    plan = planned(tasks, [gpu("A30")], algorithm="far")
    assert homes(plan)["long"] == "4g.24gb"
    assert plan.makespan == pytest.approx(0.13 + 11 + 0.1 + 4 * 0.11 + 5)


def test_far_refines_by_a_swap():
    # Longest first gives 3+2+2 against 3+2.
    tasks = [task(f"t{at}", {"2g": time}) for at, time in enumerate([3, 3, 2, 2, 2])]
    assert planned(tasks, [gpu("A30", delays=INSTANT)], algorithm="far").makespan == 6


def test_far_prefers_the_move_nearest_half_the_margin():
    source, target = [(1.0, 0), (3.0, 1), (5.5, 2)], [(2.0, 3)]
    assert far._exchange(source, target, margin=7) == 3
    assert (source, target) == ([(1.0, 0), (5.5, 2)], [(2.0, 3), (3.0, 1)])


@pytest.mark.parametrize(("tasks", "gpus"), [(30, 1), (400, 20), (700, 1)])
def test_best_ends_near_its_bound_and_before_far(tasks, gpus):
    plan = planned(scaling_tasks(tasks), [gpu("H100-80GB", index=at) for at in range(gpus)])
    assert plan.gap < 0.03
    assert plan.makespan <= plan.makespans.static < plan.makespans.unpartitioned
    assert plan.makespan <= plan.makespans.far * (1 if gpus == 1 else 0.95)


def test_searching_improves_on_packing():
    ends = [planned(scaling_tasks(22), [gpu("H100-80GB")], effort=effort).makespan for effort in (0, 0.2)]
    assert ends[1] < ends[0] * 0.995


def test_optimal_counts_the_queue_of_creations():
    plan = planned([task(f"t{at}", {"1g": 5}) for at in range(4)], [gpu("A30")])
    assert plan.makespan == plan.lower_bound == pytest.approx(5 + 4 * 0.11)
    assert (plan.optimal, plan.gap) == (True, 0)


def test_the_best_plan_is_not_called_optimal_without_proof():
    plan = planned([task(f"t{at}", {"1g": 5}) for at in range(4)], [gpu("A30")], effort=0)
    assert plan.makespan == pytest.approx(5 + 4 * 0.11)
    assert not plan.optimal and plan.gap == pytest.approx(3 * 0.11 / plan.makespan, abs=1e-5)


def test_each_task_goes_to_the_model_that_suits_it():
    tasks = [
        Task("a", {"a30": {"4g": 10}, "H100 80GB": {"7g": 50}}),
        Task("b", {"A30": {"4g": 50}, "h100-80gb": {"7g": 10}}),
        Task("c", {"L40S": {"whole": 9}}),
    ]
    plan = planned(tasks, [gpu("A30"), gpu("H100-80GB", index=1), gpu(L40S, index=2)])
    assert homes(plan) == {"a": "4g.24gb", "b": "7g.80gb", "c": "whole"}


def test_four_double_memory_instances_share_a_card():
    tasks = [task(f"t{at}", {"1g": 10, "2g": 11}, memory_gb=15) for at in range(4)]
    [card] = planned(tasks, [gpu("H100-80GB")], static=True).gpus
    assert layout(card) == ["1g.20gb@0", "1g.20gb@2", "1g.20gb@4", "1g.20gb@6"]


def test_media_instances_take_turns():
    tasks = [task("a", {"1g.6gb+me": 5}), task("b", {"1g.6gb+me": 5}), task("c", {"2g.12gb+me": 5})]
    assert planned(tasks, [gpu("A30")]).makespan > 15


def test_a_standing_instance_is_free_to_use_and_costs_to_destroy():
    standing = gpu("A30", "4g.24gb@0")
    assert planned([task("a", {"4g": 5})], [standing]).makespan == 5
    assert planned([task("a", {"1g": 5})], [standing]).makespan == pytest.approx(0.1 + 0.11 + 5)


def test_a_split_instance_is_made_again():
    assert planned([task("a", {"4g": 5})], [gpu("A30", ("4g.24gb@0", 0, False))]).makespan == pytest.approx(5.23)


def test_a_batch_fits_onto_the_end_of_the_one_before():
    busy = gpu("A30", ("2g.12gb@0", 100), ("2g.12gb@2", 10))
    plan = planned([task("early", {"2g": 85}), task("wide", {"4g": 20})], [busy])
    assert {run.name: run.start for _, _, run in plan.runs()} == pytest.approx({"early": 10, "wide": 100.23})


def test_an_instance_that_is_busy_for_good_stays():
    [card] = planned([task("a", {"2g": 9, "4g": 1})], [gpu("A30", ("1g.6gb@1", math.inf))], static=True).gpus
    assert layout(card) == ["1g.6gb@0", "1g.6gb@1", "2g.12gb@2"]


def test_measured_delays_replace_the_usual_ones():
    slow = gpu("A30", delays={"4g.24gb": Delays(30, 1)})
    assert homes(planned([task("a", {"2g": 20, "4g": 10})], [slow])) == {"a": "2g.12gb"}


def test_a_task_with_cpus_avoids_small_nodes():
    gpus = [gpu("A30", cores=4, node="small"), gpu("A30", cores=16, node="large")]
    plan = planned([task(f"t{at}", {"4g": 5}, cpus=8) for at in range(2)], gpus)
    assert [each.idle for each in plan.gpus] == [True, False]


def test_a_static_plan_fills_a_used_gpu_and_leaves_an_idle_one():
    plan = planned([task("a", {"4g": 5})], [gpu("H100-80GB"), gpu("H100-80GB", "7g.80gb@0", index=1)], static=True)
    assert [(each.idle, layout(each)) for each in plan.gpus] == [
        (False, ["4g.40gb@0", "3g.40gb@4"]),
        (True, ["7g.80gb@0"]),
    ]


def test_the_single_strategy_fills_every_gpu_with_the_given_profile():
    gpus = [gpu("A30", "4g.24gb@0", index=at, strategy="single", single_profile="2g.12gb") for at in range(2)]
    plan = planned([task("a", {"2g": 9, "4g": 1})], gpus, static=True)
    assert [layout(each) for each in plan.gpus] == [["2g.12gb@0", "2g.12gb@2"]] * 2


def test_the_none_strategy_uses_whole_cards():
    tasks = [task(f"t{at}", {"1g": 4, "4g": 3, "7g": 1}) for at in range(2)]
    plan = planned(tasks, [gpu("A30", strategy="none")], static=True)
    assert (plan.makespan, plan.makespans.unpartitioned, set(homes(plan).values())) == (6, 6, {"whole"})


@pytest.mark.parametrize("gpus", [[], [gpu("A30", "2g.12gb@0")]])
def test_no_tasks_make_an_empty_plan(gpus):
    assert planned([], gpus).makespan == 0


def test_tasks_that_no_one_layout_suits_have_only_a_timed_plan():
    tasks = [task("small", {"1g": 1}), task("large", {"4g": 1})]
    assert planned(tasks, [gpu("A30")]).makespans.static is None
    with pytest.raises(InvalidInput, match=r"no fixed layouts.*'small' needs 1g.6gb; 'large' needs 4g.24gb"):
        planned(tasks, [gpu("A30")], static=True)


@pytest.mark.parametrize(
    ("misfit", "message"),
    [
        (Task("a", {"H100-80G": {"1g": 1}}), "times for H100-80G.*Did you mean H100-80GB"),
        (Task("a", {"A30": {"1g": 1}}), "times for A30, and the GPUs are H100-80GB. Add times"),
        (task("a", {"2g.10gb": 1}), r"H100-80GB has no 2g.10gb. Did you mean 2g.20gb\?"),
        (task("a", {"5g": 1}), "has no 5g. Use one of its profiles: 1g.10gb"),
        (task("a", {"7g": 1}, memory_gb=81), "holds 81 GB.*largest has 80 GB"),
        (task("a", {"7g": 1}, cpus=9), "needs 9 cores, and no node that could run it has more than 8"),
    ],
)
def test_a_task_that_fits_nowhere_is_explained(misfit, message):
    tasks, gpus = [task("fine", {"1g": 1}), misfit], [gpu("H100-80GB", cores=8)]
    with pytest.raises(InvalidInput, match=message) as raised:
        planned(tasks, gpus)
    assert list(map(str, misfits(tasks, gpus))) == [str(raised.value)]


@pytest.mark.parametrize(
    ("gpus", "options", "message"),
    [
        ([], {}, "the pool has no GPU"),
        ([gpu("A30", ("1g.6gb@0", math.inf))], {}, "overlaps one that must stay"),
        (
            [gpu("A30", strategy="single")],
            {},
            "a timed plan mixes profiles on a node, which the device plugin's `single` strategy",
        ),
        ([gpu("A30", strategy="single", single_profile="1g.6gb")], {"static": True}, "'a' fits no profile that"),
        ([gpu("A30", strategy="single", single_profile="1g.5gb")], {"static": True}, "Did you mean 1g.6gb"),
        ([gpu(model, strategy="single") for model in ("A30", "H200")], {"static": True}, "no single profile can fill"),
        ([gpu("A30")] * (MAX_GPUS + 1), {}, "over the limit of 4,096"),
        ([gpu("A30")], {"effort": math.nan}, "an effort of nan"),
    ],
)
def test_a_pool_that_cannot_be_planned_is_explained(gpus, options, message):
    with pytest.raises(InvalidInput, match=message):
        planned([task("a", {"4g": 1})], gpus, **options)


def test_progress_rises_through_each_stage():
    seen = {}
    planned(scaling_tasks(20), [gpu("H100-80GB")], progress=lambda stage, done: seen.setdefault(stage, []).append(done))
    assert {"timed plan", "static plan"} <= set(seen)
    assert all(done == sorted(done) for done in seen.values())
    assert (seen["timed plan"][0], seen["timed plan"][-1]) == (0, 1)


def test_a_forked_worker_makes_the_same_plan():
    tasks, gpus = scaling_tasks(5), [gpu("H100-80GB", index=at) for at in range(2)]
    plan = planned(tasks, gpus)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    worker = context.Process(target=lambda: results.put(planned(tasks, gpus)), daemon=True)
    worker.start()
    assert results.get(timeout=120) == plan
    worker.join()


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("model", ["A30", L40S], ids=["A30", "L40S"])
def test_the_least_time_that_a_manifest_can_give_is_planned(model, static):
    tasks, gpus = [task(name, {"1g": 5e-324}) for name in "abc"], [gpu(model)]
    assert_valid(make_plan(tasks, gpus, PlanOptions(static=static, effort=0.1)), tasks, gpus)
