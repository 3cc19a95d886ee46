"""Tasks and GPUs as a table of times and a list of cards, and assignments of one to the other."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...module_utils.concerns.reconcile.plans.plan import RESOLUTION
from ..inputs.manifest import Task
from ..inputs.tables import ANY_MODEL
from .cards import Card, Floats, Menu, build_card
from .inputs import PoolGpu
from .sizes import resolve_sizes, times_on
from .timeline import Operation, quickest_order

# Shorter task times are raised to this, or a bisection over time might never end.
_LEAST_SECONDS = 1e-9


@dataclass(frozen=True, eq=False)
class Problem:
    tasks: Sequence[Task]
    gpus: Sequence[PoolGpu]
    # By task and column, infinite where the task cannot run. A column is one profile on one kind of GPU.
    times: Floats
    # For each GPU: its profiles' columns, and its card.
    columns: Sequence[Mapping[str, int]]
    cards: Sequence[Card]

    @property
    def trees(self) -> list[Menu]:
        return [card.tree for card in self.cards]

    @property
    def distinct_columns(self) -> list[Mapping[str, int]]:
        return list({id(columns): columns for columns in self.columns}.values())

    def unplaceable(self, menus: Sequence[Menu], tasks: Sequence[int] | slice = slice(None)) -> list[int]:
        """Return the positions of the tasks that can use no slot of these menus."""
        offered = sorted({column for menu in set(menus) for column in menu.columns.tolist()})
        return np.flatnonzero(~np.isfinite(self.times[tasks][:, offered]).any(axis=1)).tolist()

    def loads(self, card: Card, slot_of: Mapping[int, int]) -> dict[int, float]:
        """Return the seconds of work on each slot that has any."""
        loads: dict[int, float] = {}
        for task, at in slot_of.items():
            loads[at] = loads.get(at, 0.0) + self.times.item(task, card.slots[at].column)
        return loads

    def timetable(self, menu: Menu, slot_of: Mapping[int, int], *, try_both_orders: bool = True) -> Timetable:
        end, operations = quickest_order(menu.card, self.loads(menu.card, slot_of), try_both=try_both_orders)
        return Timetable(menu, slot_of, end, operations)


@dataclass(frozen=True)
class Timetable:
    """One GPU's part of a schedule: each task's slot, and the order of creations and destructions."""

    menu: Menu
    slot_of: Mapping[int, int] = field(default_factory=dict)
    end: float = 0.0
    operations: Sequence[Operation] = ()


# One timetable for each GPU.
Schedule = list[Timetable]


def makespan(schedule: Sequence[Timetable]) -> float:
    return max((timetable.end for timetable in schedule), default=0.0)


class Bounded(NamedTuple):
    """A schedule, and a lower bound on the makespan of any other."""

    schedule: Schedule
    bound: float

    @property
    def optimal(self) -> bool:
        return makespan(self.schedule) - self.bound <= RESOLUTION / 2


def build_problem(tasks: Sequence[Task], gpus: Sequence[PoolGpu]) -> Problem:
    core_needs = sorted({task.cpus for task in tasks})
    table: list[list[float]] = []
    kinds: dict[Hashable, dict[str, int]] = {}
    cards: dict[Hashable, Card] = {}
    columns_by_gpu, cards_by_gpu = [], []
    for gpu in gpus:
        # GPUs of one model share columns if their nodes have enough cores for the same tasks.
        kind = gpu.model, gpu.is_whole, len(core_needs) if gpu.cores is None else bisect_right(core_needs, gpu.cores)
        columns = kinds.get(kind)
        if columns is None:
            found = _times_by_profile(tasks, gpu)
            columns = kinds[kind] = {name: len(table) + at for at, name in enumerate(found)}
            table += found.values()
        state = id(columns), gpu.standing, gpu.busy_until, gpu.fixed, gpu.single_profile, *sorted(gpu.delays.items())
        if state not in cards:
            cards[state] = build_card(gpu, columns)
        columns_by_gpu.append(columns)
        cards_by_gpu.append(cards[state])
    times = np.array(table, dtype=float).reshape(len(table), len(tasks)).T.clip(min=_LEAST_SECONDS)
    return Problem(tasks, gpus, np.ascontiguousarray(times), columns_by_gpu, cards_by_gpu)


def _times_by_profile(tasks: Sequence[Task], gpu: PoolGpu) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    resolved: dict[Hashable, list[tuple[list[float], str]]] = {}
    for at, task in enumerate(tasks):
        if gpu.cores is not None and task.cpus > gpu.cores:
            continue
        times = task.seconds.get(ANY_MODEL) or times_on(task, gpu.model)
        needs = task.memory_gb, *times
        if needs not in resolved:
            sizes = resolve_sizes(times, task.memory_gb, gpu.model, gpu.is_whole)
            found.update({name: [math.inf] * len(tasks) for name in sizes if name not in found})
            resolved[needs] = [(found[name], size) for name, size in sizes.items()]
        for column, size in resolved[needs]:
            column[at] = times[size]
    return dict(sorted(found.items()))
