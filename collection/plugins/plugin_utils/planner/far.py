"""FAR, from "Leveraging Multi-Instance GPUs through moldable task scheduling" (arXiv 2507.13601)."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush, heapreplace

import numpy as np

from .cards import Menu
from .problem import Problem, Schedule, Timetable

# A task's time and number. Lists of them are kept shortest first.
Job = tuple[float, int]
# Trying every allocation takes time quadratic in a GPU's tasks. Past the root of this, only every so many are tried.
_SQUARED_TASKS_PER_STRIDE = 250_000


def plan_far(problem: Problem) -> Schedule:
    trees = problem.trees
    rows = problem.times.tolist()
    return [
        _plan_one_gpu(problem, tree, {task: rows[task] for task in tasks})
        for tree, tasks in zip(trees, deal(problem, trees), strict=True)
    ]


def deal(problem: Problem, menus: Sequence[Menu]) -> list[list[int]]:
    """Give each task, longest first, to the GPU that would then have the least work for its width."""
    if len(menus) == 1:
        return [list(range(len(problem.tasks)))]
    alike: dict[tuple[tuple[int, float], ...], list[tuple[float, int]]] = defaultdict(list)
    for gpu, menu in enumerate(menus):
        if menu.slots:
            fractions = dict(zip(menu.columns.tolist(), menu.cover.mean(axis=0).tolist(), strict=True))
            backlog = sum(release for _, release in menu.paths) / len(menu.paths)
            heappush(alike[tuple(fractions.items())], (backlog, gpu))
    heaps = list(alike.values())
    work = np.array([np.min([problem.times[:, column] * part for column, part in kind], axis=0) for kind in alike]).T
    dealt: list[list[int]] = [[] for _ in menus]
    longest_first = np.argsort(-work.min(axis=1), kind="stable")
    for task, works in zip(longest_first.tolist(), work[longest_first].tolist(), strict=True):
        load, gpu, heap = min([(heap[0][0] + more, heap[0][1], heap) for heap, more in zip(heaps, works, strict=True)])
        heapreplace(heap, (load, gpu))
        dealt[gpu].append(task)
    return dealt


def _plan_one_gpu(problem: Problem, tree: Menu, times: Mapping[int, Sequence[float]]) -> Timetable:
    if not times:
        return Timetable(tree)
    stride = 1 + len(times) ** 2 // _SQUARED_TASKS_PER_STRIDE
    best_end, best = math.inf, {}
    for count, (allocation, work, longest) in enumerate(_allocations(tree, times)):
        # Work only grows along the family, so neither shortcut can miss a better schedule.
        if work / tree.width >= best_end:
            break
        if longest < best_end and count % stride == 0:
            end, jobs = _list_schedule(tree, allocation, best_end)
            if end < best_end:
                best_end, best = end, jobs
    scheduled = _slot_of(best)
    _refine(tree, best)
    refined = _slot_of(best)
    timetable = problem.timetable(tree, refined, try_both_orders=False)
    # Refining does not see the queue of reconfigurations, so it can do harm.
    if timetable.end > best_end and refined != scheduled:
        return min(timetable, problem.timetable(tree, scheduled, try_both_orders=False), key=lambda each: each.end)
    return timetable


def _slot_of(jobs: Mapping[int, list[Job]]) -> dict[int, int]:
    return {task: at for at, queue in jobs.items() for _, task in queue}


def _allocations(
    tree: Menu, times: Mapping[int, Sequence[float]]
) -> Iterator[tuple[Mapping[int, list[Job]], float, float]]:
    """Phase 1. Yield the jobs of each column, their work and the longest time, changing one mapping in place."""
    sizes = {tree.card.slots[at].column: tree.card.slots[at].compute_slices for at in tree.slots}

    def least_work(task: int, above: int) -> tuple[float, int, int]:
        row = times[task]
        larger = [(size * row[column], size, column) for column, size in sizes.items() if size > above]
        return min(larger, default=(math.inf, 0, 0))

    allocation: dict[int, list[Job]] = {column: [] for column in sizes}
    total = 0.0
    for task in times:
        work, _, column = least_work(task, 0)
        allocation[column].append((times[task][column], task))
        total += work
    for jobs in allocation.values():
        jobs.sort()
    while True:
        (longest, task), column = max([(jobs[-1], column) for column, jobs in allocation.items() if jobs])
        yield allocation, total, longest
        work, _, larger = least_work(task, sizes[column])
        if math.isinf(work):
            return
        allocation[column].pop()
        insort(allocation[larger], (times[task][larger], task))
        total += work - sizes[column] * longest


def _list_schedule(
    tree: Menu, allocation: Mapping[int, list[Job]], give_up_at: float
) -> tuple[float, dict[int, list[Job]]]:
    """Phase 2. Return the makespan and the jobs of each slot."""
    slots, children = tree.card.slots, tree.children
    remaining = {column: jobs.copy() for column, jobs in allocation.items()}
    unplaced = sum(map(len, remaining.values()))
    placed: dict[int, list[Job]] = {}
    opened = [(0.0, slots[at].start, at) for at in children[None]]
    heapify(opened)
    reconfigured_at = latest = 0.0
    while unplaced and latest < give_up_at:
        end, start, at = heappop(opened)
        slot = slots[at]
        if remaining[slot.column]:
            if at not in placed:
                placed[at] = []
                reconfigured_at = max(reconfigured_at, end) + slot.create
                end = max(reconfigured_at, slot.release)
            job = remaining[slot.column].pop()
            placed[at].append(job)
            unplaced -= 1
            end += job[0]
            if end > latest:
                latest = end
            heappush(opened, (end, start, at))
        else:
            if at in placed:
                reconfigured_at = max(reconfigured_at, end) + slot.destroy
            for child in children[at]:
                heappush(opened, (end, slots[child].start, child))
    return latest, {at: jobs[::-1] for at, jobs in placed.items()}


def _refine(tree: Menu, jobs: dict[int, list[Job]]) -> None:
    """Phase 3. Move and swap jobs between slots of one size, away from the slices that end last."""
    slots, paths_of = tree.card.slots, tree.paths_of
    ends = [release for _, release in tree.paths]
    for at, queue in jobs.items():
        load = slots[at].create + slots[at].destroy + sum([time for time, _ in queue])
        for path in paths_of[at]:
            ends[path] += load

    def relieve(at: int, latest: float) -> bool:
        alike = [other for other in tree.slots if other != at and slots[other].column == slots[at].column]
        if not alike or not jobs.get(at):
            return False
        end, other = min((max(ends[path] for path in paths_of[other]), other) for other in alike)
        shifted = _exchange(jobs[at], jobs.setdefault(other, []), latest - end)
        for path in paths_of[at]:
            ends[path] -= shifted
        for path in paths_of[other]:
            ends[path] += shifted
        return shifted > 0

    for _ in range(sum(map(len, jobs.values()))):
        latest = max(ends)
        if not any(relieve(at, latest) for at in sorted(tree.paths[ends.index(latest)][0], reverse=True)):
            return


def _exchange(source: list[Job], target: list[Job], margin: float) -> float:
    """Move one job, or failing that swap two, to shift as near half the margin as can be. Return the time shifted."""

    def nearest(base: float) -> Iterator[tuple[float, float, Job]]:
        at = bisect_left(source, (base + margin / 2,))
        for job in source[max(at - 1, 0) : at + 1]:
            if 1e-9 < job[0] - base < margin - 1e-9:
                yield abs(job[0] - base - margin / 2), job[0] - base, job

    found: tuple[tuple[float, float, Job], Job | None] | None
    found = min(((move, None) for move in nearest(0.0)), default=None)
    found = found or min(((swap, other) for other in target for swap in nearest(other[0])), default=None)
    if found is None:
        return 0.0
    (_, shifted, job), returned = found
    source.remove(job)
    insort(target, job)
    if returned:
        target.remove(returned)
        insort(source, returned)
    return shifted
