"""Makes whole numbers of a linear programme's answer, for programmes that are too large to search."""

import math
from collections.abc import Sequence
from typing import Any

from ..solving import solve_large_lp, values_of

EXACT = 1e-7
# How often the rounding may take back what it has settled, and after how many times it tries another order.
MOST_RETREATS, RETREATS_IN_ORDER = 28, 20


def rounded(solver: Any, ranks: Sequence[Sequence[int]], elastic: Sequence[int]) -> Sequence[float] | None:
    """`solver` has just found its optimum, and `ranks` are its integer variables, in the order to round them in.

    Those nearest to the next whole number are rounded up, half of them at a time, and the others adjust.
    `elastic` is the rank that gives way when that comes to a dead end.
    """
    retreats, yielding = 0, set(elastic)
    while True:
        values = values_of(solver)
        broken = ([at for at in rank if abs(values[at] - round(values[at])) > EXACT] for rank in ranks)
        position, batch = next((each for each in enumerate(broken) if each[1]), (0, []))
        if not batch:
            return values
        for at in (at for at in ranks[position] if values[at] >= 1 - EXACT):
            solver.variable(at).SetLb(math.floor(values[at] + EXACT))
        batch.sort(key=lambda at: -(values[at] % 1))
        if _round_some(solver, batch[: math.ceil(len(batch) / 2)], values):
            continue
        # What was settled leaves this variable no whole value, as when one model's GPUs are all taken.
        retreats += 1
        for at in yielding:
            solver.variable(at).SetLb(0)
        if retreats > RETREATS_IN_ORDER:
            ranks = sorted(ranks, key=lambda rank: rank is elastic)
        if retreats > MOST_RETREATS or not _round_some(solver, batch, values):
            return None
        # What was just rounded up stays so, or the same dead end would come again.
        yielding.difference_update(at for at in batch if solver.variable(at).lb() > values[at])


def _round_some(solver: Any, batch: Sequence[int], values: Sequence[float]) -> bool:
    """Round up as many of the first as can be, or else round the very first down."""
    while not _holds(solver, [(at, math.ceil(values[at]), solver.variable(at).ub()) for at in batch]):
        if len(batch) == 1:
            return _holds(solver, [(batch[0], solver.variable(batch[0]).lb(), math.floor(values[batch[0]]))])
        batch = batch[: math.ceil(len(batch) / 4)]
    return True


def _holds(solver: Any, limits: Sequence[tuple[int, float, float]]) -> bool:
    """Give variables these limits, and take them back if the programme then has no answer."""
    before = [(at, solver.variable(at).lb(), solver.variable(at).ub()) for at, _, _ in limits]
    for at, least, most in limits:
        solver.variable(at).SetBounds(least, most)
    if solve_large_lp(solver, resumes=True) == solver.OPTIMAL:
        return True
    for at, least, most in before:
        solver.variable(at).SetBounds(least, most)
    return False
