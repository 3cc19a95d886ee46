"""Print the table of docs/services.md: `python benchmarks/services.py`. It takes about a minute."""

import math
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from random import Random

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Placement
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.names import parse_placement
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Service
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.tables import ANY_MODEL
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions, PoolGpu, StandingInstance
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.services.planning import plan_services

GPUS, SERVICES, GPUS_A_NODE = 4096, 200, 8
NODE_MODELS = ("H100-80GB", "A100-80GB", "H100-80GB", "A30")
SIZES = (1, 2, 3, 4, 7)
Case = tuple[Sequence[Service], Sequence[PoolGpu], PlanOptions]


def demand(load: float) -> list[Service]:
    """Return services that ask for this part of the pool's slices: counts, rates, and rates of one size."""
    random, services = Random(1), []
    for at in range(SERVICES):
        slices, size = load * GPUS * 6.25 / SERVICES * random.uniform(0.2, 1.8), random.choice((1, *SIZES))
        base, scaling = random.uniform(50, 500), random.uniform(0.7, 1.05)
        throughput = {ANY_MODEL: {f"{each}g": round(base * each**scaling, 1) for each in SIZES}}
        counted = Service(f"s{at}", replicas=math.ceil(slices / size), size=f"{size}g")
        rated = Service(f"s{at}", rate=base * slices, throughput=throughput, one_size=at % 3 == 1)
        services.append(rated if at % 3 else counted)
    return services


def scattered(busy: float) -> list[PoolGpu]:
    """Return GPUs with layouts drawn at random, most of them full, and this part of their instances busy."""
    random, gpus = Random(2), []
    for at in range(GPUS):
        node, index = divmod(at, GPUS_A_NODE)
        model = MODELS[NODE_MODELS[node % len(NODE_MODELS)]]
        places = [Placement(each, start) for each in model.profiles if each.is_plain for start in each.starts]
        standing: list[StandingInstance] = []
        for place in random.sample(places, random.choice([0, 3, *[len(places)] * 8])):
            if all(set(place.slices).isdisjoint(each.placement.slices) for each in standing):
                standing.append(StandingInstance(place, math.inf if random.random() < busy else 0.0))
        gpus.append(PoolGpu(f"gpu-{node}", index, model, standing=tuple(standing)))
    return gpus


def serving(services: Sequence[Service]) -> list[PoolGpu]:
    """Return GPUs as an earlier plan for these services left them, with every replica busy."""
    empty = [replace(gpu, standing=()) for gpu in scattered(0)]
    gpus = []
    for gpu, planned in zip(empty, plan_services(services, empty, PlanOptions()).gpus, strict=True):
        places = ((parse_placement(gpu.model, str(each))[0], each.service) for each in planned.replicas)
        gpus.append(replace(gpu, standing=tuple(StandingInstance(at, math.inf, True, name) for at, name in places)))
    return gpus


CASES: dict[str, Callable[[], Case]] = {
    "Demand grows from 70% to 80%; every replica is busy": lambda: (demand(0.8), serving(demand(0.7)), PlanOptions()),
    "Random layouts, 20% busy; demand of 70%": lambda: (demand(0.7), scattered(0.2), PlanOptions()),
    "The same, with `prefer: fewest_gpus`": lambda: (demand(0.7), scattered(0.2), PlanOptions(fewest_gpus=True)),
    "Random layouts, 10% busy; demand of 90%": lambda: (demand(0.9), scattered(0.1), PlanOptions()),
}


def measure(name: str) -> str:
    case = CASES[name]()
    began = time.perf_counter()
    figures = plan_services(*case).figures
    seconds, megabytes = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    destroyed = f"{figures.destroyed:,} ({figures.destroyed_bound:,})"
    gpus = f"{figures.gpus:,} | {figures.gpus - figures.would_free:,} ({figures.lower_bound:,})"
    return f"| {name} | {destroyed} | {gpus} | {seconds:.1f} s | {megabytes:.0f} MB |"


if __name__ == "__main__":
    print("| Case | Destroyed (bound) | GPUs | Fewest GPUs (bound) | Time | Memory |\n|---|---|---|---|---|---|")
    # Each case has a process of its own, so that its peak memory is its own.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print(*pool.map(measure, CASES), sep="\n")
