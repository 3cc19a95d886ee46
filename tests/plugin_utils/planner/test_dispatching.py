"""The runner's decision, on real plans, in virtual time."""

import math
from dataclasses import replace
from itertools import combinations
from random import Random
from statistics import geometric_mean

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Place
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.dispatch import decision
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Placement
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.estimates import estimates_for
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.guesses import with_guesses
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions, PoolGpu, StandingInstance
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan
from benchmarks.virtual_node import VirtualNode

SLICES = {"1g": 1, "2g": 2, "3g": 3, "4g": 4, "7g": 7}


def gpus_of(*models):
    return [PoolGpu("node", at, MODELS[model], f"GPU-{at}") for at, model in enumerate(models)]


def scaling(random, name, sizes=SLICES, **fields):
    length, serial = random.uniform(10, 100), random.uniform(0, 0.6)
    return Task(name, {"": {size: length * (serial + (1 - serial) / SLICES[size]) for size in sizes}}, **fields)


def node_for(tasks, gpus, factor=lambda name, profile: 1.0, **options):
    plan, estimates = make_plan(tasks, gpus, PlanOptions(algorithm="far")), estimates_for(tasks, gpus)

    def seconds(name, model, profile):
        return estimates.tasks[name].seconds[model][profile] * factor(name, profile)

    return plan, VirtualNode(plan.gpus, estimates, seconds, **options)


def odd_node(random):
    """Mixed models, a whole card, media engines, a service's instance, and tasks that need memory and cores."""
    gpus = gpus_of("H100-80GB", *random.choices(["A30", "A100-40GB", "RTX-PRO-6000", "H100-80GB"], k=2))
    kept = StandingInstance(Placement(gpus[1].model.profiles[0], 0), math.inf)
    gpus[1] = replace(gpus[1], standing=(kept,))
    if gpus[2].model not in (gpus[0].model, gpus[1].model):
        gpus[2] = replace(gpus[2], strategy="none")
    tasks = []
    for at in range(random.choice([5, 15, 30])):
        sizes = [*random.sample(list(SLICES), 2), "7g"]
        task = scaling(random, f"t{at}", sizes, memory_gb=random.choice([0, 0, 15, 45]), cpus=random.choice([0, 0, 2]))
        if random.random() < 0.2:
            task = Task(task.name, {"": {"1g.10gb+me": 30.0, "1g.6gb+me": 40.0, "1g.24gb+me.all": 20.0}})
        tasks.append(replace(task, sweep=random.choice([None, "sweep"])))
    return tasks, gpus


@pytest.mark.parametrize("seed", range(12))
def test_whatever_the_times_each_task_runs_once_on_a_size_it_may_use_and_shares_nothing(seed, monkeypatch):
    # So that some queues are longer than what is laid out at once.
    monkeypatch.setattr(decision, "TASKS_PER_LANE", 1)
    monkeypatch.setattr(decision, "FEWEST_TASKS", 16)
    monkeypatch.setattr(decision, "MOST_BOOKINGS", 20)
    random = Random(seed)
    tasks, gpus = odd_node(random)
    factors = {task.name: random.choice([0.01, 50, *[random.lognormvariate(0, 0.5)] * 10]) for task in tasks}
    cpus = {task.name: task.cpus for task in tasks if task.cpus and seed % 2}
    faulty = {Place("GPU-0", "2g.20gb", 0, 2), Place("GPU-0", "1g.10gb+me", 6, 1), Place("GPU-0", "4g.40gb", 0, 4)}
    _, node = node_for(tasks, gpus, lambda name, _: factors[name], cores=5, cpus=cpus, faulty=faulty)

    node.run()

    assert sorted(span.name for span in node.ended) == sorted(factors) and not node.unplaced
    assert node.reserved and all(place in node.instances[place.gpu] for place in node.reserved)
    for name, place, start, _ in node.ended:
        assert place.profile in node.estimates.tasks[name].seconds[node.models[place.gpu]]
        assert place not in faulty and not any(map(place.overlaps, node.reserved))
        assert sum(cpus.get(each.name, 0) for each in node.ended if each.start <= start < each.end) <= 5
    for one, other in combinations(node.ended, 2):
        assert not one.place.overlaps(other.place) or one.end <= other.start or other.end <= one.start


@pytest.mark.parametrize("seed", range(4))
def test_tasks_that_keep_to_their_estimates_run_where_and_about_when_they_were_planned(seed):
    random = Random(seed)
    plan, node = node_for(*odd_node(random), lambda *_: random.uniform(0.98, 1.02))
    assert decision.time_left(node.situation()) == pytest.approx(plan.makespan, rel=0.03)

    assert node.run() <= plan.makespan * 1.03
    assert {span.name: span.place for span in node.ended} == {run.name: g.place_of(i) for g, i, run in plan.runs()}


def test_with_wrong_estimates_a_batch_ends_sooner_than_under_its_plan():
    ratios = []
    for random in map(Random, range(6)):
        tasks = [scaling(random, f"t{at}") for at in range(20)]
        factors = {task.name: random.lognormvariate(0, 0.3) for task in tasks}
        _, node = node_for(tasks, gpus_of("A100-40GB"), lambda name, _, factors=factors: factors[name])
        ratios.append(node.run() / replace(node, follows_plan=True).run())

    assert geometric_mean(ratios) < 0.98


def test_while_tasks_keep_to_their_estimates_the_expected_end_allows_for_no_late_merge():
    tasks = [*(Task(f"t{at}", {"": {"1g": 100.0}}) for at in range(4)), Task("large", {"": {"4g": 10.0}})]
    plan, node = node_for(tasks, gpus_of("A30"))
    node.slots.sort(key=lambda slot: slot.place.span)

    assert decision.time_left(node.situation()) == pytest.approx(plan.makespan, rel=0.01)


@pytest.mark.parametrize("count", [40, 200])
def test_no_task_waits_for_one_that_hangs(count):
    tasks = [Task(f"t{at:03}", {"": {"1g": 10.0}}) for at in range(count)]
    plan, node = node_for(tasks, gpus_of("A30"), lambda name, _: 1e4 if name == "t000" else 1)

    node.run()

    assert max(span.end for span in node.ended if span.name != "t000") < plan.makespan * 4 / 3 + 20


def test_a_task_that_hangs_on_a_slice_that_the_plan_wants_back_holds_up_no_long_queue():
    tasks = [Task("hung", {"": {"1g": 10.0}}), *(Task(f"t{at}", {"": {"4g": 1.0, "2g": 3.0}}) for at in range(100))]
    _, node = node_for(tasks, gpus_of("A30"), lambda name, _: 1e4 if name == "hung" else 1)
    node.slots.sort(key=lambda slot: "hung" not in slot.queue)

    node.run()

    assert max(span.end for span in node.ended if span.name != "hung") < 700


def test_a_sweep_learns_that_a_size_is_slower_than_it_was_said_to_be():
    tasks = [Task(f"t{at}", {"": {"1g": 40.0, "4g": 9.0}}, sweep="t{n}") for at in range(40)]
    plan, node = node_for(tasks, gpus_of("A30"), lambda _, profile: 4 if profile == "4g.24gb" else 1)
    assert sum(instance.profile == "4g.24gb" for _, instance, _ in plan.runs()) > 30

    assert node.run() < 500
    assert sum(span.place.profile == "4g.24gb" for span in node.ended) <= 4


@pytest.mark.parametrize("sweep", [None, "t{n}"])
def test_the_expected_end_of_guessed_tasks_comes_from_those_that_have_finished(sweep):
    gpus = gpus_of("A30")
    _, node = node_for(with_guesses([Task(f"t{at}", sweep=sweep) for at in range(24)], gpus), gpus)
    place = Place("GPU-0", "1g.6gb", 0, 1)
    finished = [decision.Sighting(node.slots[0].queue.popleft(), place, 100.0) for _ in range(4)]

    assert decision.time_left(replace(node.situation(), finished=finished)) == pytest.approx(500, rel=0.2)


def test_a_guessed_speed_up_is_not_relied_on_while_tasks_are_waiting():
    gpus = gpus_of("A100-40GB")
    _, node = node_for(with_guesses([Task(f"t{at}", sweep="t{n}") for at in range(17)], gpus), gpus)

    # The tasks do not scale, so one queue over 1g instances takes three rounds.
    assert replace(node, true_seconds=lambda *_: 100.0).run() < 305


@pytest.mark.parametrize(("cards", "count"), [(1, 81), (4, 17)])
def test_guessed_tasks_do_not_begin_on_the_large_instances_of_their_plan(cards, count):
    gpus = gpus_of(*["A30"] * cards)
    tasks = with_guesses([Task(f"t{at}") for at in range(count)], gpus)
    plan = make_plan(tasks, gpus, PlanOptions())
    assert any(gpu.instances[0].profile != "1g.6gb" for gpu in plan.gpus)
    node = VirtualNode(plan.gpus, estimates_for(tasks, gpus), lambda *_: 100.0)

    node.run()

    assert {span.place.profile for span in node.ended if span.start < 50} == {"1g.6gb"}


def test_a_task_with_a_far_longer_figure_than_the_others_still_gets_a_large_instance():
    gpus = gpus_of("A30", "A30")
    tasks = [Task("long", rough_seconds=2000), *(Task(f"t{at}", rough_seconds=100) for at in range(12))]
    _, node = node_for(with_guesses(tasks, gpus), gpus)

    node.run()

    assert next(span.place.profile for span in node.ended if span.name == "long") == "4g.24gb"


def test_tasks_that_take_no_time_are_placed_too():
    gpus = gpus_of("A30")
    _, node = node_for(with_guesses([Task(f"t{at}", rough_seconds=1e-8) for at in range(9)], gpus), gpus)

    node.run()

    assert len(node.ended) == 9


def test_tasks_that_must_take_turns_for_cores_get_large_instances():
    gpus = gpus_of("A30")
    tasks = with_guesses([Task(f"t{at}", cpus=4) for at in range(8)], gpus)
    _, node = node_for(tasks, gpus, cores=4, cpus={task.name: 4 for task in tasks})

    node.run()

    assert {span.place.profile for span in node.ended} == {"4g.24gb"}


def test_a_decision_changes_nothing_and_is_the_same_every_time():
    _, node = node_for(*odd_node(Random(1)))
    situation = replace(node.situation(), is_upset=True)

    assert decision.decide(situation).slots == decision.decide(situation).slots != situation.slots
    assert situation == replace(node.situation(), is_upset=True)


@pytest.mark.parametrize(
    ("fields", "profiles"),
    [
        ({"memory_gb": 8}, ["2g.12gb", "4g.24gb"]),
        ({"timeout": 60}, ["2g.12gb", "4g.24gb"]),
        ({"timeout": 60, "is_guess": True}, ["1g.6gb", "2g.12gb", "4g.24gb"]),
        ({"timeout": 1}, ["1g.6gb", "2g.12gb", "4g.24gb"]),
    ],
)
def test_a_node_is_told_only_of_sizes_on_which_a_task_can_succeed(fields, profiles):
    task = Task("a", {"": {"1g": 90.0, "2g": 50.0, "4g": 30.0, "7g": 20.0}}, **fields)

    assert sorted(estimates_for([task], gpus_of("A30")).tasks["a"].seconds["A30"]) == profiles
