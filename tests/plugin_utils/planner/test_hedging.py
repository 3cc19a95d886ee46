"""A timed plan spends its slack on its longest tasks."""

from random import Random

import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task
from ansible_collections.farfleet.node.plugins.plugin_utils.planner import planning
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions


def lengths(plan):
    return sorted((round(run.end - run.start, 4) for _, _, run in plan.runs()), reverse=True)


def test_tasks_that_would_end_just_in_time_on_small_instances_get_the_idle_slices():
    scaling = {"1g": 95.0, "2g": 50.0, "4g": 45.0}
    tasks = [Task("long", {"": {"1g": 100.0}}), *(Task(f"t{at}", {"": scaling}) for at in range(3))]

    plan = planning.make_plan(tasks, parse_gpu_list("A30:2"), PlanOptions())

    assert plan.optimal and lengths(plan)[0] == 100 and lengths(plan)[1] <= 50


def test_no_gpu_is_left_without_a_task_while_tasks_queue_on_another():
    tasks = [Task("long", {"": {"1g": 1000.0}}), *(Task(f"t{at}", {"": {"1g": 100.0 + at}}) for at in range(8))]

    plan = planning.make_plan(tasks, parse_gpu_list("A30:3"), PlanOptions())

    assert plan.optimal and not any(gpu.idle for gpu in plan.gpus)
    assert sorted(run.end for _, _, run in plan.runs())[-2] < 250


@pytest.mark.parametrize("seed", range(2))
def test_neither_the_makespan_nor_the_longest_tasks_grow(seed, monkeypatch):
    random, gpus, options = Random(seed), parse_gpu_list("A30:2,H100-80GB:1"), PlanOptions(effort=0.1)
    shapes = [(random.uniform(10, 1000), random.uniform(0, 0.2)) for _ in range(14)]
    tasks = [
        Task(f"t{at}", {"": {f"{size}g": length * (serial + (1 - serial) / size) for size in (1, 2, 4)}})
        for at, (length, serial) in enumerate(shapes)
    ]
    hedged = planning.make_plan(tasks, gpus, options)
    monkeypatch.setattr(planning, "hedge", lambda problem, schedule, *_: schedule)

    plain = planning.make_plan(tasks, gpus, options)

    assert hedged.makespan <= plain.makespan and len(lengths(hedged)) == len(tasks)
    assert lengths(hedged) <= lengths(plain)
