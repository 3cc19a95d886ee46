"""Spends a timed plan's slack on making it safer against wrong estimates. The makespan never grows.

A task that has started is never moved, so one that takes most of the makespan delays the batch by all that it overruns.
A GPU that gets no task is not the runner's, so it cannot help out.
"""

import math
from dataclasses import replace

import numpy as np

from .problem import Problem, Schedule, makespan
from .relaxation import Relaxed
from .search import Budget, improve

# A task shorter than this part of the makespan is no risk.
_SAFE_PART = 0.5
# A larger instance must cut a task's time to this part, or the slack is better spent on another.
_WORTHWHILE = 0.85
# For each task: the steps to make room for it, what moving it counts as, and the GPUs that it may go to.
_MOST_STEPS, _LEAST_STEPS, _GPUS = 150, 15, 8


def hedge(problem: Problem, schedule: Schedule, guide: Relaxed, budget: Budget) -> Schedule:
    return _spread(problem, _shortened(problem, schedule, guide, budget.part(0.8)), budget)


def _shortened(problem: Problem, schedule: Schedule, guide: Relaxed, budget: Budget) -> Schedule:
    """Move the longest task to a faster size, and keep that if a search wins the makespan back. Then take the next."""
    limit, settled = makespan(schedule), np.zeros(len(problem.tasks), dtype=bool)
    seconds = np.zeros(len(problem.tasks))
    while budget.steps > 0:
        for each in schedule:
            for task, at in each.slot_of.items():
                seconds[task] = problem.times.item(task, each.menu.card.slots[at].column)
        settled |= problem.times.min(axis=1) > _WORTHWHILE * seconds
        task = int(np.where(settled, 0, seconds).argmax())
        if settled[task] or seconds[task] < _SAFE_PART * limit:
            break
        # The search may not put another task at the same risk.
        longest = np.maximum(seconds, _WORTHWHILE * seconds[task])
        longest[task] = _WORTHWHILE * seconds[task]
        capped = replace(problem, times=np.where(problem.times <= longest[:, None], problem.times, math.inf))
        repair = Budget(_MOST_STEPS, limit / guide.bound - 1, budget.random, budget.spend)
        moved = _moved(capped, schedule, task, longest[task], budget)
        if moved and makespan(repaired := improve(capped, moved[0], guide, repair)) <= limit:
            schedule = repaired
        else:
            settled[task] = True
    return schedule


def _spread(problem: Problem, schedule: Schedule, budget: Budget) -> Schedule:
    """Take tasks out of the longest queue, for as long as another GPU would be done with them sooner."""
    limit = makespan(schedule)
    while budget.steps > 0:
        queues: dict[tuple[int, int], list[tuple[float, int]]] = {}
        for gpu, each in enumerate(schedule):
            for task, at in each.slot_of.items():
                queues.setdefault((gpu, at), []).append(
                    (problem.times.item(task, each.menu.card.slots[at].column), task)
                )
        loads = [(sum(seconds for seconds, _ in own), *max(own)) for own in queues.values() if len(own) > 1]
        if not loads:
            break
        load, seconds, task = max(loads)
        moved = _moved(problem, schedule, task, seconds, budget)
        if not moved or moved[1] >= load or makespan(moved[0]) > limit:
            break
        schedule = moved[0]
    return schedule


def _moved(
    problem: Problem, schedule: Schedule, task: int, longest: float, budget: Budget
) -> tuple[Schedule, float] | None:
    """Give the task its least work within `longest`, on the GPU that then ends first. Return that end too."""
    budget.spend(_LEAST_STEPS + len(problem.tasks) // 20)
    schedule = list(schedule)
    home = next(gpu for gpu, each in enumerate(schedule) if task in each.slot_of)
    others = {other: at for other, at in schedule[home].slot_of.items() if other != task}
    schedule[home] = problem.timetable(schedule[home].menu, others)
    tried = []
    for gpu in sorted(range(len(schedule)), key=lambda gpu: schedule[gpu].end)[:_GPUS]:
        menu, slot_of = schedule[gpu].menu, schedule[gpu].slot_of
        times = zip(menu.slots, problem.times[task, menu.columns].tolist(), strict=True)
        work = {at: seconds * menu.card.slots[at].compute_slices for at, seconds in times if seconds <= longest}
        least = [at for at in work if work[at] == min(work.values())]
        tried += [(gpu, problem.timetable(menu, {**slot_of, task: at})) for at in least]
    if not tried:
        return None
    gpu, timetable = min(tried, key=lambda pair: pair[1].end)
    schedule[gpu] = timetable
    return schedule, timetable.end
