import json
import math
from dataclasses import replace
from random import Random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Plan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Placement
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions, PoolGpu, StandingInstance
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan
from tests.support.plans import L40S, SLACK, assert_valid, least_makespan, placement, task, time_on

# A seed gives more varied pools than hypothesis's own draws, which favour empty ones.
seeds = st.integers(0, 2**32).map(Random)


def draw_gpu(random, index, models, *, plain=False):
    model = MODELS.get(random.choice(models), L40S)
    places = [Placement(each, start) for each in model.profiles for start in each.starts if each.is_plain]
    standing, held = [], set()
    for place in random.sample(places, min(len(places), random.choice([0, 0, 1, 2] if plain else [0, 0, 2, 9]))):
        if held.isdisjoint(place.slices):
            held.update(place.slices)
            standing.append(
                StandingInstance(place, random.choice([0, 0, 0.25, 3, 20, math.inf]), random.random() < 0.8)
            )
    gpu = PoolGpu(f"node{index // 2}", index, model, standing=tuple(standing))
    if plain:
        return gpu
    oddity = random.choice([{}, {}, {}, {"cores": 4}, {"busy_until": 5.0}, {"strategy": "none"}, {"fixed": True}])
    return replace(gpu, **oddity)


def draw_tasks(random, count, sizes, *, plain=False):
    scale = random.choice([1, 10, 100])
    tasks = []
    for at in range(count):
        base, speedup = random.uniform(0.1, 1) * scale, random.uniform(0, 1.2)
        chosen = [size for size in sizes if random.random() < 0.75] or sizes
        times = {size: round(base / int(size[0]) ** speedup + 0.001, 3) for size in chosen}
        needs = {} if plain else {"memory_gb": random.choice([0, 0, 0, 11]), "cpus": random.choice([0, 0, 0, 8])}
        tasks.append(task(f"t{at}", times, **needs))
    return tasks


def draw_pool(random):
    models = ["A30", "A100-40GB", "H100-80GB", "RTX-PRO-6000", "no MIG"]
    gpus = [draw_gpu(random, at, models) for at in range(random.choice([1, 2, 3, 12]))]
    sizes = ["1g", "2g", "3g", "4g", "7g", *random.choice([[], [], ["1g.20gb", "1g.6gb+me", "2g.12gb+me"]])]
    return draw_tasks(random, random.choice([1, 5, 20, 60]), sizes), gpus


def plan_or_discard(tasks, gpus, options):
    try:
        return make_plan(tasks, gpus, options)
    except InvalidInput:
        assume(False)


@pytest.mark.slow
@settings(max_examples=60)
@given(seeds)
def test_a_timed_plan_is_valid_and_no_worse_than_far_or_static(random):
    tasks, gpus = draw_pool(random)
    far = plan_or_discard(tasks, gpus, PlanOptions(algorithm="far"))
    plan = make_plan(tasks, gpus, PlanOptions(effort=0.02))
    for each in (far, plan):
        assert_valid(each, tasks, gpus)
    assert plan.makespan == pytest.approx(plan.makespans.timed, abs=SLACK)
    assert far.makespan == pytest.approx(plan.makespans.far, abs=SLACK)
    assert far.lower_bound - SLACK <= plan.makespan <= min(far.makespan, plan.makespans.static or math.inf) + SLACK


@pytest.mark.slow
@settings(max_examples=40)
@given(seeds)
def test_a_static_plan_is_valid_and_survives_json(random):
    tasks, gpus = draw_pool(random)
    plan = plan_or_discard(tasks, gpus, PlanOptions(static=True, effort=0.02))
    assert_valid(plan, tasks, gpus)
    assert plan.makespan == pytest.approx(plan.makespans.static, abs=SLACK)
    document = json.loads(json.dumps(plan.to_json(), allow_nan=False))
    assert schemas.faults("plan", document, str) == []
    assert Plan.from_json(document) == plan


@settings(max_examples=25)
@given(seeds)
def test_the_single_strategy_gives_each_node_one_profile_and_no_empty_gpu(random):
    model = random.choice(["A30", "H100-80GB"])
    gpus = [
        replace(draw_gpu(random, at, [model], plain=True), strategy="single") for at in range(random.choice([2, 9]))
    ]
    tasks = draw_tasks(random, random.choice([1, 3, 30]), ["1g", "2g", "3g", "4g", "7g"], plain=True)
    plan = plan_or_discard(tasks, gpus, PlanOptions(static=True, effort=0.02))
    assert_valid(plan, tasks, gpus)
    assert all(gpu.layout for gpu in plan.gpus)
    for node in {gpu.node for gpu in gpus}:
        assert len({each.profile for gpu in plan.gpus if gpu.node == node for each in gpu.layout}) == 1


@settings(max_examples=30)
@given(seeds)
def test_a_plan_for_fixed_gpus_changes_nothing_and_exists_when_every_task_fits(random):
    gpus = [replace(draw_gpu(random, at, ["A30", "H100-80GB"], plain=True), fixed=True) for at in range(6)]
    tasks = draw_tasks(random, random.choice([2, 12]), ["1g", "2g", "3g", "4g", "7g"], plain=True)
    try:
        plan = make_plan(tasks, gpus, PlanOptions(static=True, effort=0.02))
    except InvalidInput:
        plan = None
    free = [(gpu, each) for gpu in gpus for each in gpu.standing if each.reusable and each.busy_until < math.inf]
    fits = all(any(time_on(task, gpu, each.placement.profile.name) for gpu, each in free) for task in tasks)
    assert (plan is not None) == fits
    if plan:
        assert_valid(plan, tasks, gpus)
        assert all(each.destroy_at is None for gpu in plan.gpus for each in gpu.instances)


@pytest.mark.slow
@pytest.mark.parametrize("static", [False, True])
@settings(max_examples=40)
@given(seeds)
def test_small_cases_agree_with_brute_force(static, random):
    models, count = random.choice([(["A30"], 4), (["H100-80GB"], 3), (["A30", "A100-40GB"], 3)])
    gpus = [draw_gpu(random, at, [model], plain=True) for at, model in enumerate(models)]
    tasks = draw_tasks(random, count, ["1g", "2g", "3g", "4g", "7g"], plain=True)
    least = least_makespan(tasks, gpus, static=static)
    if math.isinf(least):
        with pytest.raises(InvalidInput):
            make_plan(tasks, gpus, PlanOptions(static=static))
        return
    plan = make_plan(tasks, gpus, PlanOptions(static=static))
    assert_valid(plan, tasks, gpus)
    assert plan.makespan == pytest.approx(least, abs=SLACK)
    assert plan.optimal or not static
    # With no effort there is no solver, so this checks the relaxation's own bound.
    assert make_plan(tasks, gpus, PlanOptions(static=static, effort=0)).lower_bound <= least + SLACK


@settings(max_examples=8)
@given(seeds)
def test_the_same_tasks_in_any_order_give_the_same_plan(random):
    tasks, gpus = draw_pool(random)
    plan = plan_or_discard(tasks, gpus, PlanOptions(effort=0.03))
    assert make_plan(random.sample(tasks, len(tasks)), gpus, PlanOptions(effort=0.03)) == plan


@settings(max_examples=40)
@given(seeds)
def test_an_instance_with_all_media_engines_is_never_beside_one_that_needs_any(random):
    model = MODELS["RTX-PRO-6000"]
    layouts = [[], ["1g.24gb@0"], ["1g.24gb-me@3"], ["1g.24gb+me.all@0"], ["1g.24gb+me.all@3", "2g.48gb-me@6"]]
    standing = [
        StandingInstance(placement(model, text), random.choice([0, 3, math.inf])) for text in random.choice(layouts)
    ]
    gpus = [PoolGpu("node", 0, model, standing=tuple(standing))]
    sizes = ["1g.24gb+me.all", "2g.48gb+me.all", "1g.24gb-me", "2g.48gb-me", "1g", "2g", "1g.24gb+me", "1g.24gb+gfx"]
    tasks = [task(f"t{at}", {random.choice(sizes): random.uniform(1, 9)}) for at in range(random.choice([1, 2, 4]))]
    options = random.choice([{}, {"static": True}, {"algorithm": "far"}])
    assert_valid(plan_or_discard(tasks, gpus, PlanOptions(effort=0.02, **options)), tasks, gpus)
