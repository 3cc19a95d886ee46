"""Tabu search that moves and swaps tasks across slots, sizes and GPUs.

It aims a little below the best makespan so far, and lowers the weighted time by which paths overrun that aim. A
path's weight grows while it stays over, which drives the search out of local minima.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from .cards import Floats
from .packing import Grid
from .problem import Problem, Schedule, Timetable, makespan
from .relaxation import Relaxed
from .timeline import dispatch

# A step takes time in proportion to the window's tasks and the sources that it considers, so both are capped.
_WINDOW_GPUS = 8
_USUAL_TASKS = 100
_WINDOW_TASKS = 160
_MOST_SOURCES = 16
_SHORTEST_TURN = 40
# How much the relaxation's price of a slot counts, compared with overrunning the aim.
_PRICE_WEIGHT = 0.3
# The most that the search aims below its best, as a part of the gap to the bound.
_MOST_GAIN = 0.2
_STALL_STEPS = 150
_SHUT_STEPS = 70


@dataclass
class Budget:
    """Steps of search that are left. Counting work, not seconds, makes a plan the same under any load."""

    steps: int
    # The gap to the bound at which searching stops.
    tolerance: float
    random: Random
    on_spend: Callable[[int], None]

    def allows(self, end: float, bound: float) -> bool:
        return self.steps > 0 and end > bound * (1 + self.tolerance + 1e-9)

    def spend(self, steps: int) -> None:
        self.steps -= steps
        self.on_spend(steps)

    def part(self, fraction: float) -> Budget:
        """Return a fraction of what is left. Only the steps that it spends are taken from this budget."""
        return Budget(int(self.steps * fraction), self.tolerance, self.random, self.spend)


class Search:
    """Improves the timetables of a few GPUs. `best` is never worse than what it was given."""

    def __init__(self, problem: Problem, timetables: Sequence[Timetable], guide: Relaxed, random: Random) -> None:
        self.problem, self.floor, self.random = problem, guide.bound, random
        self.best = list(timetables)
        self.best_end = makespan(timetables)
        grid = self.grid = Grid([each.menu for each in timetables])
        placed = [
            (task, grid.number(gpu, at)) for gpu, each in enumerate(timetables) for task, at in each.slot_of.items()
        ]
        if len(placed) > _WINDOW_TASKS:
            random.shuffle(placed)
        self.tasks = [task for task, _ in placed]
        numbers = np.array([number for _, number in placed], dtype=np.intp)
        slots = len(grid.columns)
        times = problem.times[self.tasks][:, grid.columns]
        self.loads = np.bincount(numbers, times[np.arange(len(numbers)), numbers], slots).astype(float)
        self.counts = np.bincount(numbers, minlength=slots)
        self.movable = min(len(placed), _WINDOW_TASKS)
        self.pinned = numbers[self.movable :].tolist()
        # Each slot has a blank that takes no time, so that a move is a swap with a blank.
        self.at = np.concatenate([numbers[: self.movable], np.arange(slots)])
        self.times = np.vstack([np.minimum(times[: self.movable], self.best_end * 1e3), np.zeros((slots, slots))])
        self.now = self.times[np.arange(len(self.at)), self.at]
        # By task and slot. A slot on which a task alone would be too slow is barred for good.
        self.tabu_until = np.where(self.times < self.best_end, 0, np.iinfo(np.intp).max)
        rates = guide.prices[grid.columns]
        self.rates = _PRICE_WEIGHT * rates * grid.cover.sum() / max(rates.sum(), 1e-300)
        self.weights = np.ones_like(grid.origins)
        self.sums = np.zeros_like(grid.origins)
        # What the queue of reconfigurations added to each path, when its GPU was last timed.
        self.waits = np.zeros_like(grid.origins)
        self.ends = [each.end for each in timetables]
        self.step = self.shaken_at = 0
        for gpu in range(len(timetables)):
            self._sum_paths(gpu)

    def run(self, budget: Budget, steps: int) -> Schedule:
        for _ in range(steps):
            if not budget.allows(self.best_end, self.floor):
                break
            budget.spend(1)
            self.step += 1
            if self.step - self.shaken_at > _STALL_STEPS:
                self._shake()
            reach = max(_MOST_GAIN * (self.best_end - self.floor), 1e-5 * self.best_end)
            aim = self.best_end - reach * self.random.random()
            excess = self.sums - np.maximum(aim - self.grid.origins - self.waits, 0)
            if not self._swap_best(excess):
                self.weights += 0.5 * (excess > 0) - 0.02 * (self.weights - 1)
        return self.best

    def _shake(self) -> None:
        """Empty a slot and keep it shut for a while. Single swaps seldom pay for a change of layout."""
        self.shaken_at = self.step
        self.weights.fill(1)
        shut = self.at[max(self.random.choices(range(self.movable), k=2), key=lambda task: self.now[task])]
        for task in (self.at[: self.movable] == shut).nonzero()[0].tolist():
            others = [number for number in (self.times[task] < self.best_end).nonzero()[0].tolist() if number != shut]
            if others:
                drawn = self.random.choices(others, k=4)
                self._swap(task, self.movable + drawn[(self.times[task, drawn] * self.rates[drawn]).argmin()])
        barred = self.tabu_until[: self.movable, shut]
        np.maximum(barred, self.step + _SHUT_STEPS, out=barred)

    def _swap_best(self, excess: Floats) -> bool:
        """Make the best swap that takes a task off an overrunning path. Return whether it was a gain."""
        grid, at = self.grid, self.at
        overrun = np.maximum(excess, 0) * self.weights
        by_gpu = overrun.sum(axis=0)
        late = by_gpu.nonzero()[0]
        if not len(late):
            self._time_and_record(force=True)
            return True
        gpu = late[self.random.randrange(len(late))]
        gpus = grid.gpu_of[at]
        here = gpus == gpu
        cover = grid.cover[:, at]
        sources = (here & cover[excess[:, gpu] > 0].any(axis=0))[: self.movable].nonzero()[0]
        if len(sources) > _MOST_SOURCES:
            sources = np.array(self.random.sample(sources.tolist(), _MOST_SOURCES))
        if not len(sources):
            return False
        origin = at[sources]
        # By source task and partner: the time that the source's slot gains, and that the partner's does.
        gained = self.times[:, origin].T - self.now[sources, None]
        given = self.times[sources][:, at] - self.now
        priced = gained * self.rates[origin, None] + given * self.rates[at]
        gained[:, self.movable :] -= (grid.charges[origin] * (self.counts[origin] == 1))[:, None]
        given[:, self.movable :] += grid.charges * (self.counts == 0)
        near = cover[:, sources, None] * gained + (cover * here)[:, None, :] * given
        near += excess[:, gpu, None, None]
        change = np.einsum("p,pij->ij", self.weights[:, gpu], np.maximum(near, 0, out=near)) - by_gpu[gpu] + priced
        if len(by_gpu) > 1:
            far = (cover * ~here)[:, None, :] * given
            far += excess[:, gpus][:, None, :]
            change += np.einsum("pj,pij->ij", self.weights[:, gpus], np.maximum(far, 0, out=far)) - by_gpu[gpus]
        barred = np.maximum(self.tabu_until[sources][:, at], self.tabu_until[:, origin].T) > self.step
        change[barred | (origin[:, None] == at)] = math.inf
        source, partner = divmod(int(change.argmin()), len(at))
        if math.isinf(change[source, partner]):
            return False
        self._swap(int(sources[source]), partner)
        return bool(change[source, partner] < -1e-9 * self.best_end)

    def _swap(self, task: int, partner: int) -> None:
        here, there = int(self.at[task]), int(self.at[partner])
        for moved, old, new in ((task, here, there), (partner, there, here)):
            if moved < self.movable:
                self.loads[old] -= self.now[moved]
                self.counts[old] -= 1
                self.at[moved], self.now[moved] = new, self.times[moved, new]
                self.loads[new] += self.now[moved]
                self.counts[new] += 1
                self.tabu_until[moved, old] = self.step + 2 + self.random.randrange(10)
        for gpu in dict.fromkeys((int(self.grid.gpu_of[here]), int(self.grid.gpu_of[there]))):
            self._sum_paths(gpu)
            self.ends[gpu] = math.nan
        self._time_and_record()

    def _sum_paths(self, gpu: int) -> None:
        span = self.grid.span(gpu)
        held = (self.loads[span] + self.grid.charges[span]) * (self.counts[span] > 0)
        self.sums[:, gpu] = (self.grid.cover[:, span] * held).sum(axis=1)

    def _time_and_record(self, force: bool = False) -> None:
        """Keep the schedule if it is the best yet. Reconfigurations are slow to time, so check the path sums first."""
        unqueued = (self.sums + self.grid.origins) * (self.sums > 0)
        if unqueued.max() >= self.best_end and not force:
            return
        for gpu, end in enumerate(self.ends):
            if force or math.isnan(end):
                self._time(gpu, unqueued[:, gpu])
        if max(self.ends) < self.best_end * (1 - 1e-9):
            slot_of: list[dict[int, int]] = [{} for _ in self.ends]
            for task, number in zip(self.tasks, self.at[: self.movable].tolist() + self.pinned, strict=True):
                gpu, slot = self.grid.slot(number)
                slot_of[gpu][task] = slot
            self.best = [
                timetable if timetable.slot_of == new else self.problem.timetable(timetable.menu, new)
                for timetable, new in zip(self.best, slot_of, strict=True)
            ]
            self.best_end, self.shaken_at = makespan(self.best), self.step

    def _time(self, gpu: int, unqueued: Floats) -> None:
        menu, span = self.grid.menus[gpu], self.grid.span(gpu)
        held = zip(menu.slots, self.loads[span].tolist(), self.counts[span].tolist(), strict=True)
        ends, _ = dispatch(menu.card, {at: load for at, load, count in held if count}, menu.card.large_first)
        self.ends[gpu] = max(ends.values(), default=0.0)
        if menu.card.large_first:
            for path, (slots, _) in enumerate(menu.paths):
                self.waits[path, gpu] = max([ends[at] for at in slots if at in ends], default=0.0) - unqueued[path]
        else:
            self.waits[:, gpu] = self.ends[gpu] - unqueued.max()


def choose_window(schedule: Schedule, random: Random) -> list[int]:
    """Return the GPU that ends last, with partners that mostly end early."""
    by_end = np.argsort([each.end for each in schedule], kind="stable").tolist()
    order = [gpu for gpu in by_end if schedule[gpu].menu.slots]
    window = [order.pop()]
    tasks = len(schedule[window[0]].slot_of)
    while order and len(window) < _WINDOW_GPUS and (len(window) < 3 or tasks < _USUAL_TASKS):
        window.append(order.pop(int(len(order) * random.random() ** 2)))
        tasks += len(schedule[window[-1]].slot_of)
    return window


def improve(problem: Problem, schedule: Schedule, guide: Relaxed, budget: Budget) -> Schedule:
    """Spend the budget, a window of GPUs at a time."""
    schedule = list(schedule)
    usual_turn = max(_SHORTEST_TURN, budget.steps // (4 * len(schedule)))
    while budget.allows(makespan(schedule), guide.bound):
        window = choose_window(schedule, budget.random)
        search = Search(problem, [schedule[gpu] for gpu in window], guide, budget.random)
        whole = len(window) == sum(bool(each.menu.slots) for each in schedule) and not search.pinned
        for gpu, timetable in zip(window, search.run(budget, budget.steps if whole else usual_turn), strict=True):
            schedule[gpu] = timetable
    return schedule
