import math
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from random import Random

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Placement
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import (
    NodeState,
    PlanOptions,
    PoolGpu,
    StandingInstance,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.services import integer_model, pool
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.services.planning import plan_services
from tests.support.plans import placement
from tests.support.services import all_costs, assert_valid, costs, placed, rated, replicas


def random_gpu(random, node, index, model):
    model = MODELS[model]
    places = [Placement(each, start) for each in model.profiles if each.is_plain for start in each.starts]
    standing, taken = [], set()
    for place in random.sample(places, random.choice([0, 2, len(places), len(places)])):
        if taken.isdisjoint(place.slices):
            taken.update(place.slices)
            standing.append(StandingInstance(place, math.inf if random.random() < 0.15 else 0, random.random() < 0.9))
    return PoolGpu(node, index, model, standing=tuple(standing))


def random_service(random, name, scale=1):
    spare = random.random() < 0.2
    if random.random() < 0.6:
        return replicas(name, random.randint(1, 2 * scale), random.choice(["1g", "1g", "2g", "4g"]), spare=spare)
    throughput = {size: random.randint(8, 14) * int(size[0]) for size in random.sample(["1g", "2g", "4g"], 2)}
    return rated(name, random.randint(10, 40 * scale), throughput, one_size=random.random() < 0.5, spare=spare)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_aims_are_met_in_order(seed):
    random, outcomes = Random(seed), set()
    for _ in range(20):
        models = random.choice([["A30"] * 3, ["A30", "A30", "H100-80GB"], ["A30", "A100-40GB"]])
        gpus = [random_gpu(random, random.choice("ab"), at, model) for at, model in enumerate(models)]
        services = [random_service(random, name) for name in "xyz"[: random.randint(1, 3)]]
        working = {gpu.node for gpu in gpus if any(each.busy_until for each in gpu.standing)}
        nodes = {node: NodeState(True, node in working) for node in "ab"} if random.random() < 0.3 else {}
        possible = all_costs(services, gpus, working if nodes else ())
        outcomes.add(bool(possible))
        if not possible:
            with pytest.raises(FarfleetError, match=r"does not fit|Only a drain"):
                plan_services(services, gpus, PlanOptions(), nodes)
            continue
        least = plan_services(services, gpus, PlanOptions(), nodes)
        fewest = plan_services(services, gpus, PlanOptions(fewest_gpus=True), nodes)
        assert costs(least, gpus) == min(possible)
        assert costs(fewest, gpus) == min(possible, key=lambda cost: (cost[2], cost))
        for plan in (least, fewest):
            assert_valid(plan, services, gpus)
            figures = plan.figures
            assert (figures.destroyed, len(figures.disrupted), figures.gpus) == costs(plan, gpus)
            assert (figures.destroyed_bound, figures.drained) == (figures.destroyed, ())
            assert figures.lower_bound == figures.gpus - figures.would_free == fewest.figures.gpus
    assert True in outcomes


@pytest.mark.parametrize("seed", range(4))
def test_the_method_for_large_pools_is_valid_and_its_bounds_hold(seed, monkeypatch):
    random = Random(seed)
    gpus = [random_gpu(random, f"n{at // 3}", at, random.choice(["A30", "H100-80GB"])) for at in range(18)]
    services = [random_service(random, f"s{at}", scale=3) for at in range(6)]
    exact = [plan_services(services, gpus, PlanOptions(fewest_gpus=each)).figures for each in (False, True)]

    monkeypatch.setattr(integer_model, "MOST_FOR_SEARCH", 0)
    monkeypatch.setattr(integer_model, "MOST_FOR_IMPROVING", 0)
    monkeypatch.setattr(pool, "SPARE_VARIABLES", 0)
    plan = plan_services(services, gpus, PlanOptions())

    assert_valid(plan, services, gpus)
    assert plan.figures.destroyed_bound <= exact[0].destroyed <= plan.figures.destroyed
    assert plan.figures.lower_bound <= exact[1].gpus <= plan.figures.gpus - plan.figures.would_free


def test_a_large_pool_is_not_reshuffled_for_a_gpu_or_two():
    random, options = Random(1), PlanOptions()
    gpus = [random_gpu(random, f"n{at // 8}", at % 8, random.choice(["A30", "H100-80GB"])) for at in range(300)]
    services = [replace(random_service(random, f"s{at}", scale=10), spare=False) for at in range(50)]
    first = plan_services(services, gpus, options)

    def as_planned(gpu, planned):
        busy = {str(each.placement) for each in gpu.standing if each.busy_until}
        split = {str(each.placement) for each in gpu.standing if not each.reusable}
        standing = (
            StandingInstance(
                placement(gpu.model, str(each)),
                math.inf if str(each) in busy else 0,
                bool(each.service) or str(each) not in split,
                each.service,
            )
            for each in planned.layout
        )
        return replace(gpu, standing=tuple(standing))

    served = list(map(as_planned, gpus, first.gpus))
    again = plan_services([*services, replicas("new", 1, "1g")], served, options)
    moved = len(set(placed(first)) - set(placed(again)))
    assert (moved, len(placed(again))) == (0, len(placed(first)) + 1)


def test_a_pool_that_is_nearly_full_is_laid_out_without_a_drain():
    spec = spec_from_file_location("benchmark", Path(__file__).parents[4] / "benchmarks/services.py")
    spec.loader.exec_module(benchmark := module_from_spec(spec))
    benchmark.GPUS, benchmark.SERVICES = 256, 60
    assert not plan_services(benchmark.demand(0.96), benchmark.scattered(0.05), PlanOptions()).figures.drained
