"""The layouts that a static plan may choose among, and an integer programme that chooses for a whole pool."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...module_utils.core.errors import InvalidInput
from ..inputs.schemas import suggest
from .cards import Card, Floats, Menu, full_layouts
from .problem import Problem
from .solving import solve_mip

# Of SCIP's search, which usually stalls long before.
_MOST_NODES = 5000

# The menus of a unit's GPUs.
Choice = tuple[Menu, ...]
# A choice as the programme sees it: each slot's column, and the part of the horizon for which it is free.
Offer = tuple[tuple[int, float], ...]
# Units that can make the same offers are interchangeable.
Kind = tuple[Offer, ...]


@dataclass(frozen=True)
class Unit:
    """GPUs whose layouts are chosen together: one GPU, or a node under the `single` strategy."""

    gpus: tuple[int, ...]
    # Those that keep more standing instances come first.
    choices: Sequence[Choice]


def find_units(problem: Problem) -> list[Unit]:
    units, known = [], {}
    for gpus in uniform_nodes(problem):
        cards = [problem.cards[gpu] for gpu in gpus]
        choices = [
            tuple(card.menu(slots_of_profile(card, name)) for card in cards) for name in node_profiles(problem, gpus)
        ]
        units.append(Unit(gpus, choices))
    uniform = {gpu for unit in units for gpu in unit.gpus}
    for gpu, card in enumerate(problem.cards):
        if gpu not in uniform:
            if card not in known:
                known[card] = _distinct_layouts(card)
            units.append(Unit((gpu,), known[card]))
    return units


def _distinct_layouts(card: Card) -> list[Choice]:
    """Keep one of the layouts that differ only in where their slots lie."""
    traits = [
        (slot.column, slot.release, slot.standing, sum(bool(card.slots[at].mask & slot.mask) for at in card.standing))
        for slot in card.slots
    ]
    distinct: dict[Hashable, tuple[int, ...]] = {}
    for layout in card.tree.layouts():
        distinct.setdefault(tuple(sorted(traits[at] for at in layout)), layout)
    return sorted(((card.menu(layout),) for layout in distinct.values()), key=lambda choice: -_kept(choice))


def _kept(choice: Choice) -> int:
    return sum(menu.card.slots[at].standing for menu in choice for at in menu.slots)


def uniform_nodes(problem: Problem) -> list[tuple[int, ...]]:
    """Return the GPUs of each node that must have one profile throughout."""
    nodes = defaultdict(list)
    for at, gpu in enumerate(problem.gpus):
        if gpu.strategy == "single" and not gpu.is_whole and not gpu.fixed:
            nodes[gpu.node].append(at)
    return [tuple(gpus) for gpus in nodes.values()]


def slots_of_profile(card: Card, name: str) -> list[int]:
    """Return a card full of one profile. A standing instance that cannot be reused gives way to a new one."""
    slots = [at for at, slot in enumerate(card.slots) if slot.profile == name]
    new = {card.slots[at].start for at in slots if not card.slots[at].standing}
    slots = [at for at in slots if not (card.slots[at].standing and card.slots[at].start in new)]
    layouts = full_layouts(tuple(card.slots[at].mask for at in slots))
    return [slots[position] for position in max(layouts, key=len)]


def node_profiles(problem: Problem, gpus: Sequence[int]) -> list[str]:
    """Return the profiles that could fill a node: first those with the most standing instances, then the largest."""
    first = problem.gpus[gpus[0]]
    cards = [problem.cards[gpu] for gpu in gpus]
    slots = [slot for card in cards for slot in card.slots]
    staying = {slot.profile for slot in slots if math.isinf(slot.release)}
    names = [
        name
        for name in dict.fromkeys(slot.profile for slot in slots)
        if staying <= {name} and all(any(slot.profile == name for slot in card.slots) for card in cards)
    ]
    if not names:
        raise InvalidInput(
            "no single profile can fill all its GPUs, as the `single` strategy needs",
            where=first.node,
            remedy="Its models or its busy instances differ; use the `mixed` strategy.",
        )
    if first.single_profile is not None and first.single_profile not in names:
        cause = f"its GPUs cannot all be filled with {first.single_profile}"
        raise InvalidInput(cause, where=first.node, remedy=suggest(first.single_profile, names))
    standing = Counter(slot.profile for slot in slots if slot.standing)
    return [first.single_profile] if first.single_profile else sorted(names, key=lambda name: -standing[name])


def menus_of(units: Sequence[Unit], choices: Sequence[Choice]) -> list[Menu]:
    by_gpu = {
        gpu: menu
        for unit, choice in zip(units, choices, strict=True)
        for gpu, menu in zip(unit.gpus, choice, strict=True)
    }
    return [by_gpu[gpu] for gpu in range(len(by_gpu))]


def choose_layouts(
    problem: Problem, units: Sequence[Unit], demands: Sequence[Floats], horizon: float
) -> list[Choice] | None:
    """Choose layouts that give every task a slot and serve the most of some mix of these demands, if any can."""
    offers = [_offers(unit, horizon) for unit in units]
    units_of = defaultdict(list)
    for at, offered in enumerate(offers):
        units_of[tuple(sorted(offered))].append(at)
    counts = _count_offers(problem, units_of, demands, horizon)
    if counts is None:
        return None
    chosen: dict[int, Choice] = {}
    for kind, alike in units_of.items():
        # Units that would keep the most standing instances choose first.
        pairs = [(-_kept(offers[at][offer]), at, offer) for at in alike for offer in kind if counts[kind, offer]]
        for _, at, offer in sorted(pairs):
            if at not in chosen and counts[kind, offer]:
                counts[kind, offer] -= 1
                chosen[at] = offers[at][offer]
    return [chosen[at] for at in range(len(units))]


def _count_offers(
    problem: Problem, units_of: Mapping[Kind, Sequence[int]], demands: Sequence[Floats], horizon: float
) -> dict[tuple[Kind, Offer], int] | None:
    """Solve for how many units of each kind should make each offer."""
    from ortools.linear_solver import pywraplp

    solver = pywraplp.Solver.CreateSolver("SCIP")
    columns = [solver.Constraint(0, math.inf) for _ in range(problem.times.shape[1])]
    needs = [set(np.flatnonzero(row).tolist()) for row in np.unique(np.isfinite(problem.times), axis=0)]
    covers = [(need, solver.Constraint(1, math.inf)) for need in needs if not any(other < need for other in needs)]
    counts = {}
    for kind, alike in units_of.items():
        total = solver.Constraint(len(alike), len(alike))
        for offer in kind:
            count = counts[kind, offer] = solver.IntVar(0, len(alike), "")
            total.SetCoefficient(count, 1)
            for column, part in offer:
                columns[column].SetCoefficient(count, columns[column].GetCoefficient(count) + part)
            for need, cover in covers:
                cover.SetCoefficient(count, int(any(column in need for column, _ in offer)))
    for demand in demands:
        served = solver.NumVar(0, 1e6, "")
        solver.Objective().SetCoefficient(served, -1)
        for column in np.flatnonzero(demand).tolist():
            columns[column].SetCoefficient(served, -demand[column] / horizon)
    settings = ["limits/stallnodes = 50", "limits/gap = 0.002", "separating/maxroundsroot = 0"]
    if solve_mip(solver, _MOST_NODES, settings) not in (solver.OPTIMAL, solver.FEASIBLE):
        return None
    return {key: round(count.solution_value()) for key, count in counts.items()}


def _offers(unit: Unit, horizon: float) -> dict[Offer, Choice]:
    """Free time is rounded to quarters, so that GPUs which are nearly alike count as one kind."""
    offers: dict[Offer, Choice] = {}
    for choice in unit.choices:
        slots = [menu.card.slots[at] for menu in choice for at in menu.slots]
        offer = sorted((slot.column, round(4 * max(1 - slot.release / horizon, 0)) / 4) for slot in slots)
        offers.setdefault(tuple(offer), choice)
    return offers
