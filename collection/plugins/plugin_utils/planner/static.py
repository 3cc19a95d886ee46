"""Searches for the best plan in which each GPU keeps one layout."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product

from .cards import Menu
from .layouts import Choice, Unit, choose_layouts, find_units, menus_of
from .packing import Grid, Packer, pack
from .problem import Bounded, Problem, Schedule, makespan
from .relaxation import Relaxed, relax, relax_coarsely
from .search import Budget, Search, choose_window, improve

# With no more combinations of layouts than this, every one is tried.
_FEW_COMBINATIONS = 64
_TRIAL_STEPS = 60
# As multiples of the makespan: a trial that earns more steps, and one that is kept to leave a local minimum.
_PROMISING, _ACCEPTABLE = 1.02, 1.005


def plan_static(problem: Problem, relaxed: Relaxed, timed: Schedule, budget: Budget) -> Bounded | None:
    """Return a schedule and a bound on static ones, or None if no layouts give every task a slot.

    `relaxed` and `timed` are of the same problem with repartitioning allowed.
    """
    units = find_units(problem)
    exhaustive = math.prod(min(len(unit.choices), _FEW_COMBINATIONS + 1) for unit in units) <= _FEW_COMBINATIONS
    combinations = product(*(unit.choices for unit in units)) if exhaustive else _likely(problem, units, relaxed, timed)
    candidates = dict.fromkeys(tuple(menus_of(units, choices)) for choices in combinations)
    guides = [(relax(problem.times, menus), menus) for menus in candidates if not problem.homeless(menus)]
    if not guides:
        return None
    guides.sort(key=lambda each: each[0].bound)
    bound = max(relaxed.bound, guides[0][0].bound) if exhaustive else relaxed.bound
    if exhaustive:
        return Bounded(_race(problem, guides, budget), bound)
    schedule = _race(problem, guides, budget.part(0.25))
    schedule = _change_layouts(problem, units, schedule, bound, budget.part(0.6))
    guide = relax(problem.times, [share.menu for share in schedule])
    return Bounded(improve(problem, schedule, guide, budget), bound)


def _likely(problem: Problem, units: Sequence[Unit], relaxed: Relaxed, timed: Schedule) -> Iterator[Sequence[Choice]]:
    """Yield the integer programme's layouts, those nearest the timed plan, and those nearest the present ones."""
    end = makespan(timed)
    coarse = relax_coarsely(problem.times, problem.trees, relaxed.bound, 2 * end)
    for horizon, guide in ((end, relax(problem.times, problem.trees, end)), (coarse.bound, coarse)):
        chosen = choose_layouts(problem, units, guide.demands, horizon)
        if chosen is None:
            return
        yield chosen

    def work_kept(unit: Unit, choice: Choice) -> float:
        kept = 0.0
        for gpu, menu in zip(unit.gpus, choice, strict=True):
            slots = menu.card.slots
            loads = problem.loads(menu.card, timed[gpu].slot_of)
            for column in set(menu.columns.tolist()):
                alike = sorted((load for at, load in loads.items() if slots[at].column == column), reverse=True)
                kept += relaxed.prices[column] * sum(alike[: menu.columns.tolist().count(column)])
        return kept

    yield [max(unit.choices, key=lambda choice: work_kept(unit, choice)) for unit in units]
    yield [unit.choices[0] for unit in units]


def _race(problem: Problem, guides: Sequence[tuple[Relaxed, Sequence[Menu]]], budget: Budget) -> Schedule:
    """Search every set of layouts briefly, and the better half for longer, until one is left."""
    field: list[tuple[Schedule, Relaxed]] = []
    for guide, menus in guides:
        if all(guide.bound < makespan(schedule) for schedule, _ in field):
            field.append((pack(problem, menus, guide), guide))
    for rounds_left in range(len(field).bit_length(), 0, -1):
        round_budget = budget.part(1 / rounds_left)
        field = [
            (improve(problem, schedule, guide, round_budget.part(1 / (len(field) - at))), guide)
            for at, (schedule, guide) in enumerate(field)
        ]
        field.sort(key=lambda each: makespan(each[0]))
        hopeful = [each for each in field[1:] if each[1].bound < makespan(field[0][0])]
        field = [field[0], *hopeful][: (len(field) + 1) // 2]
    return field[0][0]


def _change_layouts(
    problem: Problem, units: Sequence[Unit], schedule: Schedule, floor: float, budget: Budget
) -> Schedule:
    """Give a GPU in the window another layout, repair by a short search, and keep what is little or no worse."""
    unit_of = {gpu: unit for unit in units for gpu in unit.gpus}
    random = budget.random
    best, schedule = schedule, list(schedule)
    while budget.allows(makespan(best), floor * 1.001):
        window = choose_window(schedule, random)
        changed: dict[int, Menu] = {}
        for _ in range(random.choice((1, 1, 2))):
            unit = unit_of[random.choice(window)] if len(window) > 1 else random.choice(units)
            changed.update(zip(unit.gpus, random.choice(unit.choices), strict=True))
        window = list(dict.fromkeys([*window, *changed]))
        shares = [schedule[gpu] for gpu in window]
        menus = [changed.get(gpu, schedule[gpu].menu) for gpu in window]
        tasks = [task for share in shares for task in share.slot_of]
        budget.spend(15 + len(tasks) // 50)
        if problem.homeless(menus, tasks):
            continue
        guide = relax(problem.times[tasks], menus)
        if guide.bound >= makespan(shares) - 0.1 * (makespan(shares) - floor):
            continue
        packer = Packer(problem, Grid(menus))
        displaced = [task for gpu, share in enumerate(shares) for task in packer.keep(gpu, share.slot_of)]
        packer.insert(displaced, guide.prices, makespan(shares))
        search = Search(problem, packer.schedule(), guide, random)
        search.run(budget, _TRIAL_STEPS)
        if search.best_end < makespan(shares) * _PROMISING:
            search.run(budget, 2 * _TRIAL_STEPS)
        if search.best_end <= max(makespan(shares), makespan(best) * _ACCEPTABLE):
            for gpu, share in zip(window, search.best, strict=True):
                schedule[gpu] = share
            if makespan(schedule) <= makespan(best):
                best = list(schedule)
    return best
