"""Tasks and GPUs as a table of times and a list of cards, and assignments of one to the other."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...module_utils.concerns.reconcile.plans.plan import RESOLUTION
from ..inputs.manifest import ANY_MODEL, Task
from .cards import Card, Floats, Menu, build_card
from .inputs import PoolGpu
from .sizes import resolve_sizes, times_on
from .timeline import Operation, quickest_order

# Far below what a plan shows. Nearer to 0, halving an interval of time no longer narrows it.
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

    def homeless(self, menus: Sequence[Menu], tasks: Sequence[int] | slice = slice(None)) -> list[int]:
        """Return the positions of the tasks that can use no slot of these menus."""
        offered = sorted({column for menu in set(menus) for column in menu.columns.tolist()})
        return np.flatnonzero(~np.isfinite(self.times[tasks][:, offered]).any(axis=1)).tolist()

    def loads(self, card: Card, slot_of: Mapping[int, int]) -> dict[int, float]:
        """Return the seconds of work on each slot that has any."""
        loads: dict[int, float] = {}
        for task, at in slot_of.items():
            loads[at] = loads.get(at, 0.0) + self.times.item(task, card.slots[at].column)
        return loads

    def share(self, menu: Menu, slot_of: Mapping[int, int], *, try_both_orders: bool = True) -> Share:
        end, operations = quickest_order(menu.card, self.loads(menu.card, slot_of), try_both=try_both_orders)
        return Share(menu, slot_of, end, operations)


@dataclass(frozen=True)
class Share:
    """One GPU's part of a schedule."""

    menu: Menu
    slot_of: Mapping[int, int] = field(default_factory=dict)
    end: float = 0.0
    operations: Sequence[Operation] = ()


# One share for each GPU.
Schedule = list[Share]


def makespan(schedule: Sequence[Share]) -> float:
    return max((share.end for share in schedule), default=0.0)


class Bounded(NamedTuple):
    """A schedule, and a time that none of its kind can beat."""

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
        # Nodes whose cores admit the same tasks are alike.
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
