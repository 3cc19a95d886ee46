"""A mixed-integer model with several aims, each of which matters more than all that follow it."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from ..solving import solve_large_lp, solve_mip, values_of
from .rounding import EXACT, rounded

# Coefficients, by the number of the variable.
Terms = Mapping[int, float]

# At an effort of 1: the most variables for a search, and for a search that only improves a rounded answer.
MOST_FOR_SEARCH, MOST_FOR_IMPROVING = 500, 1500
# For each aim at an effort of 1: the nodes of the search tree.
SEARCH_NODES = 200
# When all aims are rounded together, each counts this many times as much as the next.
PRECEDENCE = 10


class Rank(Enum):
    """What an integer variable counts, in the order in which they are rounded."""

    SIZES, REPLICAS, NODES, OFFERS = range(4)


class IntegerModel:
    """All variables are at least 0. Small models are searched with SCIP; large ones are rounded from GLOP's answer."""

    def __init__(self, effort: float, *, is_rough: bool = False) -> None:
        """A model that `is_rough` is searched only if rounding finds no answer."""
        from ortools.linear_solver import linear_solver_pb2  # Slow to load, and not needed while a plan holds.

        self._model = linear_solver_pb2.MPModelProto()
        self._effort, self._is_rough = effort, is_rough
        self._ranks: dict[Rank, list[int]] = {rank: [] for rank in Rank}
        self._bounds: list[tuple[Terms, float]] = []
        self.values: Sequence[float] = ()

    def integer(self, most: float, rank: Rank) -> int:
        self._model.variable.add(lower_bound=0, upper_bound=most, is_integer=True)
        self._ranks[rank].append(len(self._model.variable) - 1)
        return len(self._model.variable) - 1

    def real(self, most: float) -> int:
        self._model.variable.add(lower_bound=0, upper_bound=most)
        return len(self._model.variable) - 1

    def at_most(self, terms: Terms, limit: float) -> None:
        self._model.constraint.add(var_index=terms, coefficient=terms.values(), upper_bound=limit)

    def minimise(self, aims: Sequence[Terms], tie_break: Terms | None = None) -> bool:
        """Fill in `values`, or return False if no answer was found. `tie_break` gets only a short search."""
        aims, tie_break = [aim for aim in aims if aim], tie_break or {}
        size, nodes = len(self._model.variable) / max(self._effort, 1), math.ceil(SEARCH_NODES * self._effort)
        if size > MOST_FOR_SEARCH or self._is_rough:
            solver = self._solver("GLOP")
            status = solve_large_lp(_aiming(solver, _weighted(aims, tie_break)))
            if status == solver.INFEASIBLE:
                return False
            if status == solver.OPTIMAL:
                self.values = rounded(solver, list(self._ranks.values()), self._ranks[Rank.REPLICAS]) or ()
            if self.values and (size > MOST_FOR_IMPROVING or self._is_rough):
                return True
            nodes = 1 if self.values or size > MOST_FOR_IMPROVING else nodes
        return self._search([*((aim, max(nodes, 1)) for aim in aims), (tie_break, 1)])

    def _search(self, stages: Sequence[tuple[Terms, int]]) -> bool:
        """Minimise each aim within its number of nodes, and hold it there while going on to the next."""
        solver = self._solver("SCIP")
        for aim, nodes in stages:
            solver.SetHint(solver.variables()[: len(self.values)], self.values)
            # Finding any answer at all is worth more work than improving one.
            limit = nodes if self.values or len(self._model.variable) > MOST_FOR_SEARCH else 10 * SEARCH_NODES + nodes
            settings = [f"limits/stallnodes = {limit if nodes == 1 else nodes}", "numerics/feastol = 1e-9"]
            if solve_mip(_aiming(solver, aim), limit, settings) not in (solver.OPTIMAL, solver.FEASIBLE):
                return bool(self.values)
            self.values, least = values_of(solver), solver.Objective().Value()
            self._bounds.append((aim, solver.Objective().BestBound()))
            row = solver.Constraint(-math.inf, least + EXACT)
            for variable, coefficient in aim.items():
                row.SetCoefficient(solver.variable(variable), coefficient)
        return True

    def may_have_answer(self) -> bool:
        """False is proved, but True is not."""
        solver = self._solver("GLOP")
        return bool(solve_large_lp(solver) != solver.INFEASIBLE)

    def bound(self, aim: Terms) -> int:
        """Return a proved least value of one of the aims, given those before it, rounded up to a whole number."""
        bound = next((bound for each, bound in self._bounds if each is aim), None if aim else 0.0)
        if bound is None:
            solver = self._solver("GLOP")
            bound = solver.Objective().Value() if solve_large_lp(_aiming(solver, aim)) == solver.OPTIMAL else 0.0
        return max(math.ceil(bound - 1e-5), 0)

    def _solver(self, name: str) -> Any:
        from ortools.linear_solver import pywraplp

        solver = pywraplp.Solver.CreateSolver(name)
        solver.LoadModelFromProto(self._model)
        return solver


def _aiming(solver: Any, aim: Terms) -> Any:
    objective = solver.Objective()
    objective.Clear()
    for variable, coefficient in aim.items():
        objective.SetCoefficient(solver.variable(variable), coefficient)
    return solver


def _weighted(aims: Sequence[Terms], tie_break: Terms) -> Terms:
    largest = max(map(abs, tie_break.values()), default=1.0)
    total = {variable: coefficient / largest for variable, coefficient in tie_break.items()}
    for level, aim in enumerate(reversed(aims), 1):
        for variable, coefficient in aim.items():
            total[variable] = total.get(variable, 0.0) + PRECEDENCE**level * coefficient
    return total
