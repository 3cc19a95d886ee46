"""Builds a first schedule from the relaxation, by packing tasks into slots under a deadline."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .cards import Floats, Menu
from .problem import Problem, Schedule, makespan
from .relaxation import Relaxed, relax_coarsely


class Grid:
    """Several GPUs' slots, numbered in one row, with the paths of each padded to one height."""

    def __init__(self, menus: Sequence[Menu]) -> None:
        self.menus = menus
        widths = [len(menu.slots) for menu in menus]
        self.first = np.concatenate([[0], np.cumsum(widths)]).tolist()
        self.gpu_of = np.repeat(np.arange(len(menus)), widths)
        self.columns = np.concatenate([menu.columns for menu in menus])
        self.charges = np.concatenate([menu.charges for menu in menus])
        height = max(len(menu.paths) for menu in menus)
        self.cover = np.zeros((height, self.first[-1]))
        self.origins = np.zeros((height, len(menus)))
        for gpu, menu in enumerate(menus):
            self.cover[: len(menu.paths), self.span(gpu)] = menu.cover
            self.origins[: len(menu.paths), gpu] = menu.origins

    def span(self, gpu: int) -> slice:
        return slice(self.first[gpu], self.first[gpu + 1])

    def number(self, gpu: int, slot: int) -> int:
        return int(self.first[gpu] + self.menus[gpu].slots.index(slot))

    def slot(self, number: int) -> tuple[int, int]:
        gpu = int(self.gpu_of[number])
        return gpu, self.menus[gpu].slots[number - self.first[gpu]]


class Packer:
    def __init__(self, problem: Problem, grid: Grid) -> None:
        self.problem, self.grid = problem, grid
        self.slot_of: list[dict[int, int]] = [{} for _ in grid.menus]
        self._path_ends = grid.origins.copy()
        self._unpaid = grid.charges.copy()

    def put(self, number: int, tasks: Sequence[int]) -> None:
        gpu, slot = self.grid.slot(number)
        column = self.grid.columns[number]
        self.slot_of[gpu].update(dict.fromkeys(tasks, slot))
        added = self._unpaid[number] + sum(self.problem.times.item(task, column) for task in tasks)
        self._path_ends[:, gpu] += self.grid.cover[:, number] * added
        self._unpaid[number] = 0

    def keep(self, gpu: int, slot_of: Mapping[int, int]) -> list[int]:
        """Put tasks where they were, and return those whose slots are no longer on the menu."""
        offered = self.grid.menus[gpu].slots
        for task, slot in slot_of.items():
            if slot in offered:
                self.put(self.grid.number(gpu, slot), [task])
        return [task for task, slot in slot_of.items() if slot not in offered]

    def _starts(self, numbers: slice | Sequence[int]) -> Floats:
        """Return when a further task would begin on each of these slots."""
        ends = np.where(self.grid.cover[:, numbers], self._path_ends[:, self.grid.gpu_of[numbers]], -math.inf)
        starts: Floats = ends.max(axis=0) + self._unpaid[numbers]
        return starts

    def fill(self, choices: Iterable[int], deadline: float) -> list[int]:
        """Fill one slot after another with the longest tasks that chose its column and fit. Return the rest.

        Large slots go first and full paths before empty ones, which keeps whole paths free for long, small tasks.
        """
        queues = defaultdict(list)
        for task, column in enumerate(choices):
            queues[column].append((self.problem.times.item(task, column), task))
        widths = self.grid.cover.sum(axis=0)
        numbers_of = {column: np.flatnonzero(self.grid.columns == column) for column in queues}
        for column in sorted(queues, key=lambda column: (-widths[numbers_of[column]].min(), column)):
            queue, numbers = sorted(queues[column]), numbers_of[column].tolist()
            rooms = (deadline - self._starts(numbers)).tolist()
            for _, room, number in sorted(zip(widths[numbers].tolist(), rooms, numbers, strict=True)):
                taken = []
                while fitting := bisect_right(queue, (room, math.inf)):
                    time, task = queue.pop(fitting - 1)
                    room -= time
                    taken.append(task)
                if taken:
                    self.put(number, taken)
            queues[column] = queue
        return [task for queue in queues.values() for _, task in queue]

    def insert(self, tasks: Sequence[int], prices: Floats, deadline: float) -> None:
        """Put each task, dearest first, in the cheapest slot that meets the deadline, or else where it ends first."""
        rates = (prices + prices.max() * 1e-3)[self.grid.columns]
        costs = (self.problem.times[list(tasks)] * (prices + prices.max() * 1e-3)).min(axis=1)
        starts = self._starts(slice(None))
        for position in np.argsort(-costs, kind="stable").tolist():
            times = self.problem.times[tasks[position]][self.grid.columns]
            ends = starts + times
            fitting = np.flatnonzero(ends <= deadline)
            number = int(fitting[(times[fitting] * rates[fitting]).argmin()] if len(fitting) else ends.argmin())
            self.put(number, [tasks[position]])
            changed = self.grid.span(self.grid.gpu_of[number])
            starts[changed] = self._starts(changed)

    def schedule(self) -> Schedule:
        return list(map(self.problem.timetable, self.grid.menus, self.slot_of))


def pack(problem: Problem, menus: Sequence[Menu], relaxed: Relaxed) -> Schedule:
    grid = Grid(menus)
    schedule = _pack_by_deadlines(problem, grid, relaxed)
    if len(menus) > 1 and makespan(schedule) > relaxed.bound * 1.02:
        coarse = relax_coarsely(problem.times, menus, relaxed.bound, makespan(schedule))
        schedule = min(schedule, _pack_by_deadlines(problem, grid, coarse), key=makespan)
    return schedule


def _pack_by_deadlines(problem: Problem, grid: Grid, relaxed: Relaxed) -> Schedule:
    """Try later and later deadlines, and return the best schedule."""
    best: Schedule = []
    for slack in (0.0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32):
        deadline = relaxed.bound * (1 + slack)
        if best and deadline >= makespan(best):
            break
        packer = Packer(problem, grid)
        packer.insert(packer.fill(relaxed.choices.tolist(), deadline), relaxed.prices, deadline)
        schedule = packer.schedule()
        if not best or makespan(schedule) < makespan(best):
            best = schedule
    return best
