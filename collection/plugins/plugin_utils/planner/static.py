"""Searches for the best plan in which each GPU keeps one layout."""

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
# Multiples of the makespan. A trial under the first gets more steps; one under the second is kept, to escape
# local minima.
_PROMISING, _ACCEPTABLE = 1.02, 1.005


def plan_static(problem: Problem, relaxed: Relaxed, timed: Schedule, budget: Budget) -> Bounded | None:
    """Return a schedule and a bound on static ones, or None if no layouts give every task a slot.

    `relaxed` and `timed` are of the same problem with repartitioning allowed.
    """
    units = find_units(problem)
    exhaustive = math.prod(min(len(unit.choices), _FEW_COMBINATIONS + 1) for unit in units) <= _FEW_COMBINATIONS
    combinations = product(*(unit.choices for unit in units)) if exhaustive else _likely(problem, units, relaxed, timed)
    candidates = dict.fromkeys(tuple(menus_of(units, choices)) for choices in combinations)
    guides = [(relax(problem.times, menus), menus) for menus in candidates if not problem.unplaceable(menus)]
    if not guides:
        return None
    guides.sort(key=lambda each: each[0].bound)
    bound = max(relaxed.bound, guides[0][0].bound) if exhaustive else relaxed.bound
    if exhaustive:
        return Bounded(_race(problem, guides, budget), bound)
    schedule = _race(problem, guides, budget.part(0.25))
    schedule = _change_layouts(problem, units, schedule, bound, budget.part(0.6))
    guide = relax(problem.times, [timetable.menu for timetable in schedule])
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
    candidates: list[tuple[Schedule, Relaxed]] = []
    for guide, menus in guides:
        if all(guide.bound < makespan(schedule) for schedule, _ in candidates):
            candidates.append((pack(problem, menus, guide), guide))
    for rounds_left in range(len(candidates).bit_length(), 0, -1):
        round_budget = budget.part(1 / rounds_left)
        candidates = [
            (improve(problem, schedule, guide, round_budget.part(1 / (len(candidates) - at))), guide)
            for at, (schedule, guide) in enumerate(candidates)
        ]
        candidates.sort(key=lambda each: makespan(each[0]))
        contenders = [each for each in candidates[1:] if each[1].bound < makespan(candidates[0][0])]
        candidates = [candidates[0], *contenders][: (len(candidates) + 1) // 2]
    return candidates[0][0]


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
        timetables = [schedule[gpu] for gpu in window]
        menus = [changed.get(gpu, schedule[gpu].menu) for gpu in window]
        tasks = [task for timetable in timetables for task in timetable.slot_of]
        budget.spend(15 + len(tasks) // 50)
        if problem.unplaceable(menus, tasks):
            continue
        guide = relax(problem.times[tasks], menus)
        if guide.bound >= makespan(timetables) - 0.1 * (makespan(timetables) - floor):
            continue
        packer = Packer(problem, Grid(menus))
        displaced = [task for gpu, timetable in enumerate(timetables) for task in packer.keep(gpu, timetable.slot_of)]
        packer.insert(displaced, guide.prices, makespan(timetables))
        search = Search(problem, packer.schedule(), guide, random)
        search.run(budget, _TRIAL_STEPS)
        if search.best_end < makespan(timetables) * _PROMISING:
            search.run(budget, 2 * _TRIAL_STEPS)
        if search.best_end <= max(makespan(timetables), makespan(best) * _ACCEPTABLE):
            for gpu, timetable in zip(window, search.best, strict=True):
                schedule[gpu] = timetable
            if makespan(schedule) <= makespan(best):
                best = list(schedule)
    return best
