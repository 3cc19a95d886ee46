"""Checks plans, and finds the best one by brute force, with none of the planner's search or timing code."""

import math
from collections import Counter
from functools import cache
from itertools import combinations, pairwise, product

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE, GpuModel, Placement
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.tables import ANY_MODEL
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PoolGpu, StandingInstance
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import resolve_sizes, times_on

SLACK = 1e-5
L40S = GpuModel("NVIDIA L40S", 46068, ())


def task(name, seconds, **fields):
    return Task(name, {ANY_MODEL: seconds}, **fields)


def gpu(model, *standing, node="node", index=0, **fields):
    """Each standing instance is `1g.10gb@0`, or that with `StandingInstance`'s other fields in a tuple."""
    model = MODELS.get(model, model)
    entries = [(each,) if isinstance(each, str) else each for each in standing]
    return PoolGpu(
        node,
        index,
        model,
        standing=tuple(StandingInstance(placement(model, text), *rest) for text, *rest in entries),
        **fields,
    )


def placement(model, text):
    name, _, start = text.partition("@")
    return Placement(next(profile for profile in model.profiles if profile.name == name), int(start))


def time_on(task, gpu, profile_name):
    if gpu.cores is not None and task.cpus > gpu.cores:
        return None
    times = times_on(task, gpu.model)
    return times.get(resolve_sizes(times, task.memory_gb, gpu.model, gpu.is_whole).get(profile_name))


def assert_disjoint(spans):
    for (_, end), (start, _) in pairwise(sorted(spans)):
        assert start >= end - SLACK, spans


def assert_valid(plan, tasks, gpus):
    by_name = {task.name: task for task in tasks}
    assert Counter(run.name for _, _, run in plan.runs()) == Counter(by_name.keys())
    assert plan.lower_bound <= plan.makespan + SLACK
    for planned, gpu in zip(plan.gpus, gpus, strict=True):
        assert (planned.node, planned.index, planned.model) == (gpu.node, gpu.index, gpu.model.key)
        for instance in planned.instances:
            assert_disjoint([(-1, instance.ready_at), *((run.start, run.end) for run in instance.tasks)])
            for run in instance.tasks:
                assert abs(run.end - run.start - time_on(by_name[run.name], gpu, instance.profile)) <= SLACK
                assert instance.destroy_at is None or run.end <= instance.destroy_at + SLACK
            if plan.static and instance.destroy_at is not None:
                assert instance.create_at is None and not instance.tasks
        if gpu.is_whole:
            [instance] = planned.instances
            assert (instance.profile, instance.create_at, instance.destroy_at) == (WHOLE, None, None)
            assert instance.ready_at >= max([gpu.busy_until, *(each.busy_until for each in gpu.standing)]) - SLACK
        else:
            assert_legal_instances(planned, gpu)


def assert_legal_instances(planned, gpu):
    standing = {str(each.placement): each for each in gpu.standing}
    assert sorted(str(each) for each in planned.instances if each.create_at is None) == sorted(standing)
    operations, lives = [], []
    for instance in planned.instances:
        place = placement(gpu.model, str(instance))
        assert place.start in place.profile.starts and place.slices == instance.slices
        create, destroy = gpu.delays_of(place.profile)
        if instance.create_at is None:
            assert instance.ready_at >= max(standing[str(instance)].busy_until, gpu.busy_until) - SLACK
            assert standing[str(instance)].reusable or not instance.tasks
        else:
            assert not gpu.fixed and instance.create_at >= gpu.busy_until - SLACK
            assert abs(instance.ready_at - instance.create_at - create) <= SLACK
            operations.append((instance.create_at, instance.ready_at))
        if instance.destroy_at is not None:
            assert instance.ready_at - SLACK <= instance.destroy_at < math.inf
            assert abs(instance.gone_at - instance.destroy_at - destroy) <= SLACK
            operations.append((instance.destroy_at, instance.gone_at))
        lives.append((place, instance.create_at or 0, math.inf if instance.gone_at is None else instance.gone_at))
    assert_disjoint(operations)
    for (one, _, gone), (other, made, _) in combinations(lives, 2):
        both_use_media = "+me" in one.profile.name and "+me" in other.profile.name
        suffixes = {place.profile.name.partition("gb")[2] for place in (one, other)}
        if set(one.slices) & set(other.slices) or both_use_media or ("+me.all" in suffixes and "-me" not in suffixes):
            assert gone <= made + SLACK, (one, other)


def least_makespan(tasks, gpus, *, static):
    """Try every split of the tasks over the GPUs, and every sequence of creations and destructions on each."""
    on_gpu = cache(lambda at, chosen: _least_on_one_gpu([tasks[each] for each in chosen], gpus[at], static))
    return min(
        max(on_gpu(at, tuple(each for each, home in enumerate(homes) if home == at)) for at in range(len(gpus)))
        for homes in product(range(len(gpus)), repeat=len(tasks))
    )


def _least_on_one_gpu(tasks, gpu, static):
    profiles = gpu.model.profiles
    times = {each.name: [time_on(task, gpu, each.name) for task in tasks] for each in profiles}
    places = [Placement(each, start) for each in profiles if any(times[each.name]) for start in each.starts]
    best = math.inf

    def batches(place, left):
        able = [at for at in left if times[place.profile.name][at] is not None]
        for count in range(1, len(able) + 1):
            for batch in combinations(able, count):
                yield left - set(batch), sum(times[place.profile.name][at] for at in batch)

    def explore(left, live, clock, end):
        """`live` holds each instance's placement, when it is free, and whether it has tasks."""
        nonlocal best
        if max(end, clock) >= best:
            return
        if not left:
            best = end
            return
        for entry in live:
            place, free_at, has_tasks = entry
            if not (static and has_tasks):
                others = [each for each in live if each is not entry]
                explore(left, others, max(clock, free_at) + gpu.delays_of(place.profile).destroy, end)
        held = {memory_slice for place, _, _ in live for memory_slice in place.slices}
        for place in places:
            if held.isdisjoint(place.slices):
                ready = clock + gpu.delays_of(place.profile).create
                for rest, load in batches(place, left):
                    explore(rest, [*live, (place, ready + load, True)], ready, max(end, ready + load))

    def load_standing(standing, left, live, end):
        if not standing:
            return explore(left, live, 0.0, end)
        first, *rest = standing
        load_standing(rest, left, [*live, (first.placement, first.busy_until, False)], end)
        for remaining, load in batches(first.placement, left) if first.reusable else ():
            done = first.busy_until + load
            load_standing(rest, remaining, [*live, (first.placement, done, True)], max(end, done))

    load_standing(gpu.standing, frozenset(range(len(tasks))), [], 0.0)
    return best
