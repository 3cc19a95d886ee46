"""Plans for tasks that have no times, or one figure."""

import heapq
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import geometric_mean

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Plan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import task_basis
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task, Trial, manifest_in
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.guesses import with_guesses
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan
from farfleet.drawing.report import headline

A30 = parse_gpu_list("A30:1")


def planned(tasks, gpus=A30, **options):
    return make_plan(tasks, gpus, PlanOptions(effort=0.02, **options))


def test_a_figure_is_the_time_on_the_smallest_instance_that_holds_the_task():
    tasks = [Task("small", rough_seconds=80), Task("large", memory_gb=8, rough_seconds=100)]

    small, large = with_guesses(tasks, parse_gpu_list("A30:1,L4/no-mig:1"))

    assert small.seconds == {"A30": {"1g": 80, "2g": 50, "4g": 35}, "L4": {"whole": 80}} and small.is_guess
    assert (large.seconds["A30"]["2g"], large.seconds["A30"]["4g"]) == (100, 70)


def test_a_task_with_no_figure_is_as_long_as_the_median_of_the_others():
    timed = Task("timed", {"": {"1g": 30, "4g": 9}})
    others = [Task("short", rough_seconds=2), Task("long", rough_seconds=9000)]

    bare, same, *_ = with_guesses([Task("bare"), timed, *others], A30)

    assert bare.seconds["A30"]["1g"] == 30 and same == timed
    assert with_guesses([Task("bare")], A30)[0].seconds["A30"]["1g"] == 600


@pytest.mark.parametrize("options", [{}, {"static": True}, {"algorithm": "far"}])
def test_a_plan_from_guesses_says_so_and_proves_nothing(options):
    timed = Task("timed", {"": {"4g": 9}})
    plan = planned([Task("bare", memory_gb=20), timed], **options)
    document = plan.to_json()

    assert [document[key] for key in ("guessed", "optimal", "lower_bound")] == [True, False, 0]
    assert Plan.from_json(document) == plan and "a guess" in headline(plan) and "bound" not in headline(plan)
    assert "guessed" not in planned([timed], **options).to_json()


def test_a_task_without_times_gets_the_memory_and_the_profile_that_it_must_have():
    gpus = [replace(gpu, strategy="single", single_profile="1g.20gb") for gpu in parse_gpu_list("H100-80GB:1")]

    assert {each.profile for _, each, _ in planned([Task("a")], gpus, static=True).runs()} == {"1g.20gb"}
    assert {each.profile for _, each, _ in planned([Task(name, memory_gb=7) for name in "abcd"]).runs()} == {"2g.12gb"}
    with pytest.raises(InvalidInput, match="no GPU holds 30 GB, as the largest has 24 GB"):
        planned([Task("a", memory_gb=30)])


def test_only_a_task_with_a_newer_key_has_a_new_hash():
    plain = Task("a", {"": {"1g": 1.0}})
    keys = [{"rough_seconds": 1}, {"rough_seconds": 2}, {"sweep": "a"}, {"trial": Trial(("b",))}, {}]

    assert task_basis(plain, runs=False) == [{"": {"1g": 1.0}}, 0.0, 0]
    assert len({str(task_basis(replace(plain, **each), runs=False)) for each in keys}) == len(keys)


def test_a_guessed_layout_serves_a_queue_as_fast_as_equal_slices_do():
    random, gpus = Random(0), parse_gpu_list("A100-40GB:1")

    def queue(sizes, tasks):
        free = sorted((0.0, -size) for size in sizes)
        for seconds, serial in tasks:
            heapq.heapreplace(free, (free[0][0] + seconds * (serial + (1 - serial) / -free[0][1]), free[0][1]))
        return max(free)[0]

    cases = []
    for count in (3, 8, 20):
        (gpu,) = planned([Task(f"t{at}") for at in range(count)], gpus, static=True).gpus
        for _ in range(40):
            tasks = [(random.uniform(10, 100), random.uniform(0, 0.8)) for _ in range(count)]
            cases.append((queue([int(each.profile[0]) for each in gpu.layout], tasks), tasks))
    for equal in ([1] * 7, [2] * 3, [3] * 2, [7]):
        assert geometric_mean(makespan / queue(equal, tasks) for makespan, tasks in cases) < 1


@pytest.mark.parametrize(
    "seconds", ["{2g: 50, rough: true}", "{a30: {rough: 'yes', 2G.12gb: 50}}", "{other: {2g: 50, rough: true}}"]
)
def test_a_rough_table_is_filled_in_by_guesses(seconds):
    (task,) = manifest_in(f"version: 1\ntasks: [{{name: a, seconds: {seconds}}}]", Path("w.yml")).tasks

    (guessed,) = with_guesses([task], A30)

    assert guessed.seconds["A30"].items() >= {"1g": 80, "2g": 50, "4g": 35}.items() and guessed.is_guess
    assert with_guesses([guessed], A30) == [guessed]
    assert planned([task]).makespan < 36 and planned([task]).guessed
    assert task_basis(task, runs=True) != task_basis(replace(task, rough_models=()), runs=True)
