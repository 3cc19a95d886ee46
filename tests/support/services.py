"""Checks layouts of services, and finds the best one by brute force, with none of the planner's code."""

import math
from collections import Counter
from functools import cache
from itertools import combinations, product

from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Service
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.tables import ANY_MODEL
from tests.support.plans import placement


def replicas(name, count, size=None, **fields):
    return Service(name, replicas=count, size=size, **fields)


def rated(name, rate, throughput, **fields):
    return Service(name, rate=rate, throughput={ANY_MODEL: throughput}, **fields)


def placed(plan):
    """Return each replica's service, node, GPU and instance."""
    return [(each.service, gpu.node, gpu.index, str(each)) for gpu in plan.gpus for each in gpu.replicas]


def layouts(plan):
    return [[str(each) for each in gpu.layout] for gpu in plan.gpus]


def _capacity(service, profile):
    """For services whose sizes are bare, such as 2g."""
    size = profile.partition(".")[0]
    return service.throughput[ANY_MODEL].get(size, 0) if service.rate else int(size == service.size)


def is_met(service, own):
    """`own` has the node and the profile of each replica."""
    by_node = Counter()
    for node, profile in own:
        by_node[node] += _capacity(service, profile)
    is_one_size = len({profile.partition(".")[0] for _, profile in own}) <= 1
    lost = max(by_node.values(), default=0) if service.spare else 0
    return by_node.total() - lost >= service.demand - 1e-6 and (is_one_size or not service.one_size)


def assert_valid(plan, services, gpus):
    for planned, gpu in zip(plan.gpus, gpus, strict=True):
        places = [placement(gpu.model, str(each)) for each in planned.layout]
        slices = [at for place in places for at in place.slices]
        assert len(slices) == len(set(slices)) and all(place.start in place.profile.starts for place in places)
        standing = {str(each.placement): each for each in gpu.standing}
        assert sorted(str(each) for each in planned.instances if each.create_at is None) == sorted(standing)
        for each in planned.replicas:
            assert each.destroy_at is None and (each.create_at is not None or standing[str(each)].reusable)
        if not planned.replicas:
            assert sorted(map(str, planned.layout)) == sorted(standing)
    for service in services:
        own = [(gpu.node, each.profile) for gpu in plan.gpus for each in gpu.replicas if each.service == service.name]
        assert is_met(service, own) and all(_capacity(service, profile) for _, profile in own)
        assert not any(is_met(service, own[:at] + own[at + 1 :]) for at in range(len(own)))


def costs(plan, gpus):
    """Return the instances destroyed, the nodes that lose one, and the GPUs in use."""
    lost = [gpu.node for gpu in plan.gpus for each in gpu.instances if each.destroy_at is not None]
    pairs = zip(plan.gpus, gpus, strict=True)
    return len(lost), len(set(lost)), sum(bool(planned.replicas) or _is_working(gpu) for planned, gpu in pairs)


def _is_working(gpu):
    return any(each.busy_until for each in gpu.standing)


def all_costs(services, gpus, undrainable=()):
    """Return the costs of every way to meet the demand that destroys nothing busy, and nothing on `undrainable`."""
    sizes = {size for service in services for size in (service.throughput.get(ANY_MODEL) or [service.size])}
    can_serve = cache(lambda devices: _can_serve(services, devices))
    found = set()
    for chosen in product(*(_outcomes(gpu, sizes, gpu.node in undrainable) for gpu in gpus)):
        pairs = list(zip(gpus, chosen, strict=True))
        lost = [gpu.node for gpu, (_, count) in pairs for _ in range(count)]
        cost = len(lost), len(set(lost)), sum(bool(names) or _is_working(gpu) for gpu, (names, _) in pairs)
        if cost not in found and can_serve(tuple(sorted((gpu.node, n) for gpu, (names, _) in pairs for n in names))):
            found.add(cost)
    return found


def _outcomes(gpu, sizes, is_undrainable):
    """For each set of profiles that the GPU could give to replicas, the fewest instances that go."""
    smallest = {}
    for profile in sorted((each for each in gpu.model.profiles if each.is_plain), key=lambda each: -each.memory_slices):
        smallest[f"{profile.compute_slices}g"] = profile
    profiles = [smallest[size] for size in sorted(sizes) if size in smallest]
    places = [placement(gpu.model, f"{each.name}@{start}") for each in profiles for start in each.starts]
    sets = [()]
    for place in places:
        sets += [(*each, place) for each in sets if not any(set(place.slices) & set(o.slices) for o in each)]
    best = {}
    for used in sets:
        taken = {at for place in used for at in place.slices}
        lost = [s for s in gpu.standing if taken & set(s.placement.slices) and not (s.reusable and s.placement in used)]
        if not any(each.busy_until or is_undrainable for each in lost):
            names = tuple(sorted(place.profile.name for place in used))
            best[names] = min(best.get(names, math.inf), len(lost))
    return list(best.items())


def _can_serve(services, devices):
    if not services:
        return True
    first, *rest = services
    usable = [each for each in devices if _capacity(first, each[1])]
    for own in {own for count in range(1, len(usable) + 1) for own in combinations(usable, count)}:
        if is_met(first, own) and _can_serve(rest, tuple((Counter(devices) - Counter(own)).elements())):
            return True
    return False
