"""The linear relaxation, in which tasks are divisible and reconfiguring is free: a lower bound, and a guide.

Put any price on a second of each column. Every task costs at least its cheapest column, and by time T a GPU has
earned at most what its dearest layout would. So no plan ends before earnings cover costs. The best prices are the
duals of a small programme that mixes whole assignments, which are generated one at a time, so its size does not
grow with the number of tasks.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from .cards import Floats, Ints, Menu, full_layouts
from .solving import solve_lp

# The layouts that a GPU could have, each as its slots' columns.
Layouts = tuple[tuple[int, ...], ...]
_MOST_ASSIGNMENTS = 300
_MOST_ROUNDS = 4


@dataclass(frozen=True)
class Relaxed:
    bound: float
    prices: Floats
    # The column of each task, rounded from the relaxation.
    choices: Ints
    # For each assignment that was generated, the seconds that it asks of each column.
    demands: Sequence[Floats]


class Supply:
    """What the GPUs offer over time."""

    def __init__(self, menus: Sequence[Menu], width: int) -> None:
        self.earliest = np.full(width, math.inf)
        self.sizes = np.zeros(width)
        groups: dict[Layouts, int] = {}
        epochs = []
        for menu, count in Counter(menus).items():
            slots = [menu.card.slots[at] for at in menu.slots]
            for slot in slots:
                self.earliest[slot.column] = min(self.earliest[slot.column], slot.release + slot.create)
                self.sizes[slot.column] = slot.compute_slices
            first_creation = min((slot.create for slot in slots), default=0.0)
            for since, until in pairwise([*sorted({slot.release for slot in slots}), math.inf]):
                layouts = _layouts(tuple((slot.mask, slot.column) for slot in slots if slot.release <= since))
                group = groups.setdefault(layouts, len(groups))
                epochs.append((group, count, since + first_creation, until - since))
        self.groups = list(groups)
        group_of, self._counts, self._since, self._lengths = np.array(epochs).T
        self._group_of = group_of.astype(np.intp)

    def seconds(self, horizon: float) -> Floats:
        """Return the GPU-seconds before the horizon during which each group of layouts is on offer."""
        spans = self._counts * np.clip(horizon - self._since, 0, self._lengths)
        return np.bincount(self._group_of, spans, len(self.groups)).astype(float)

    def bound(self, times: Floats, prices: Floats, known: float) -> float:
        """Raise a known bound to where earnings at these prices cover the tasks' costs."""
        listed = prices.tolist()
        rates = np.array([max(sum(listed[column] for column in each) for each in group) for group in self.groups])
        ends = (times + self.earliest).T.copy()
        costs = (np.where(np.isfinite(times), times, 0) * prices).T.copy()

        def too_soon(horizon: float) -> bool:
            cost = np.where(ends <= horizon, costs, math.inf).min(axis=0).sum()
            return bool(cost > (rates * self.seconds(horizon)).sum() * (1 + 1e-12))

        if not too_soon(known):
            return known
        low, high = known, known * 2
        while too_soon(high):
            low, high = high, high * 2
        while high - low > low * 1e-6:
            middle = (low + high) / 2
            low, high = (middle, high) if too_soon(middle) else (low, middle)
        return low

    def longest_task(self, times: Floats) -> float:
        return float((times + self.earliest).min(axis=1).max())

    def within(self, times: Floats, horizon: float) -> Floats:
        """Rule out what would end after the horizon."""
        return np.where(times + self.earliest <= horizon, times, math.inf)


@lru_cache(maxsize=4096)
def _layouts(slots: tuple[tuple[int, int], ...]) -> Layouts:
    found = full_layouts(tuple(mask for mask, _ in slots))
    return tuple(sorted({tuple(sorted(slots[at][1] for at in layout)) for layout in found}))


def area_bound(times: Floats, menus: Sequence[Menu]) -> float:
    """Return a bound that needs no solver: a second's price is its compute slices."""
    supply = Supply(menus, times.shape[1])
    return supply.bound(times, supply.sizes, supply.longest_task(times))


def relax(times: Floats, menus: Sequence[Menu], horizon: float = 0.0) -> Relaxed:
    """Every task must have a slot. A horizon above the bound lets the guide use longer times."""
    supply = Supply(menus, times.shape[1])
    prices = supply.sizes
    bound = supply.bound(times, prices, supply.longest_task(times))
    for _ in range(_MOST_ROUNDS):
        aim = max(bound * (1 + 2e-6), horizon)
        allowed = supply.within(times, aim)
        prices, mix, demands = _mix_assignments(allowed, supply, aim, prices)
        bound = supply.bound(times, prices, bound)
        if bound <= aim * 1.002:
            break
    return Relaxed(bound, prices, _round(allowed, mix), demands)


def relax_coarsely(times: Floats, menus: Sequence[Menu], low: float, high: float) -> Relaxed:
    """Guide plans that fit few tasks in a slot: by a deadline, a task that fits n times takes an nth of it.

    The result's `bound` is the earliest deadline in the range that seems to work. It proves nothing.
    """
    supply = Supply(menus, times.shape[1])

    def attempt(deadline: float) -> Relaxed:
        room = np.maximum(deadline - supply.earliest, 0) * (1 - 1e-6)
        fits = np.floor(room / times)
        return relax(np.where(fits > 0, room / np.maximum(fits, 1), times), menus, deadline)

    found = attempt(high)
    while high > low * 1.005:
        middle = (low + high) / 2
        tried = attempt(middle)
        low, high, found = (low, middle, tried) if tried.bound <= middle else (middle, high, found)
    return replace(found, bound=high)


def _cheapest(times: Floats, prices: Floats) -> Ints:
    choices: Ints = (times * (prices + prices.max() * 1e-9)).argmin(axis=1)
    return choices


def _demand(times: Floats, choices: Ints) -> Floats:
    return np.bincount(choices, times[np.arange(len(times)), choices], times.shape[1]).astype(float)


def _mix_assignments(
    times: Floats, supply: Supply, horizon: float, prices: Floats
) -> tuple[Floats, list[tuple[float, Floats]], list[Floats]]:
    """Find the mix of assignments that needs the least multiple of the supply.

    Return the best prices, the mix as weights with the prices that made each assignment, and all their demands.
    """
    from ortools.linear_solver import pywraplp

    solver = pywraplp.Solver.CreateSolver("GLOP")
    seconds = np.maximum(supply.seconds(horizon), 0)
    scale = max(float(seconds.sum()), horizon)
    multiple = solver.NumVar(0, math.inf, "")
    solver.Minimize(multiple)
    columns = [solver.Constraint(0, math.inf) for _ in prices]
    for layouts, offered in zip(supply.groups, seconds.tolist(), strict=True):
        group = solver.Constraint(0, math.inf)
        group.SetCoefficient(multiple, offered / scale)
        for layout in layouts:
            time_share = solver.NumVar(0, math.inf, "")
            group.SetCoefficient(time_share, -1)
            for column, count in Counter(layout).items():
                columns[column].SetCoefficient(time_share, count)
    whole = solver.Constraint(1, 1)
    weights: list[Any] = []
    prices_used, demands = [], []
    mix, needed = [(1.0, prices)], math.inf
    best_prices, best_cost = prices, 0.0
    for _ in range(_MOST_ASSIGNMENTS):
        demand = _demand(times, _cheapest(times, prices))
        cost = float((demand * prices).sum()) / scale
        if weights and cost > best_cost:
            best_prices, best_cost = prices, cost
        if best_cost >= needed * (1 - 1e-4):
            break
        weights.append(solver.NumVar(0, math.inf, ""))
        prices_used.append(prices)
        demands.append(demand)
        whole.SetCoefficient(weights[-1], 1)
        for column in np.flatnonzero(demand).tolist():
            columns[column].SetCoefficient(weights[-1], -demand[column] / scale)
        # Any prices give a valid bound, so numerical trouble costs only tightness.
        if not solve_lp(solver):
            break
        needed = multiple.solution_value()
        mix = [(weight.solution_value(), used) for weight, used in zip(weights, prices_used, strict=True)]
        prices = np.maximum([column.dual_value() for column in columns], 0)
        if not prices.any():
            break
    return best_prices, [(weight, used) for weight, used in mix if weight > 1e-9], demands


def _round(times: Floats, mix: list[tuple[float, Floats]]) -> Ints:
    """Keep what the assignments agree on, and give each other task, longest first, the column that is owed most."""
    assignments = np.array([_cheapest(times, prices) for _, prices in mix])
    choices: Ints = assignments[0].copy()
    split = np.flatnonzero((assignments != choices).any(axis=0))
    owed = np.sum(
        [weight * _demand(times[split], each[split]) for (weight, _), each in zip(mix, assignments, strict=True)],
        axis=0,
    )
    for task in split[np.argsort(-times[split, choices[split]], kind="stable")].tolist():
        options = assignments[:, task]
        column = choices[task] = options[(owed[options] / times[task, options]).argmax()]
        owed[column] -= times[task, column]
    return choices
