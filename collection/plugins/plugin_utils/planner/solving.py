"""Every call of a solver goes through here, so that each has a limit and Ctrl-C ends it.

Limits count work, not seconds, so a plan is the same under any load.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

# For one linear programme, or one node of SCIP's search. With badly scaled numbers the simplex method may never end.
_MOST_ITERATIONS = 20_000
_POLL_SECONDS = 0.1


def solve_lp(solver: Any) -> bool:
    """Solve a small programme with GLOP, and return whether its optimum was found.

    These come by the thousand, and reach the limit within a moment, so they get no thread.
    """
    solver.SetSolverSpecificParametersAsString(f"use_preprocessing: false max_number_of_iterations: {_MOST_ITERATIONS}")
    return bool(solver.Solve() == solver.OPTIMAL)


def solve_large_lp(solver: Any, *, resumes: bool = False) -> Any:
    """Solve with GLOP, and return the status. With `resumes`, it goes on from the answer before."""
    settings = "use_preprocessing: false use_dual_simplex: true" if resumes else ""
    solver.SetSolverSpecificParametersAsString(f"{settings} max_number_of_iterations: {5 * _MOST_ITERATIONS}")
    return _interruptibly(solver.Solve, solver.InterruptSolve)


def values_of(solver: Any) -> Sequence[float]:
    """Read all variables at once, which is many times faster than one by one."""
    from ortools.linear_solver import linear_solver_pb2

    response = linear_solver_pb2.MPSolutionResponse()
    solver.FillSolutionResponseProto(response)
    return list(response.variable_value)


def solve_mip(solver: Any, nodes: int, settings: Sequence[str] = (), parameters: Any = None) -> Any:
    """Solve with SCIP, and return the status. `settings` are SCIP's own, and `parameters` are MPSolverParameters."""
    limits = [f"limits/totalnodes = {nodes}", f"lp/iterlim = {_MOST_ITERATIONS}", "misc/catchctrlc = FALSE"]
    solver.SetSolverSpecificParametersAsString("\n".join([*limits, *settings]))
    return _interruptibly(lambda: solver.Solve(parameters) if parameters else solver.Solve(), solver.InterruptSolve)


def solve_sat(model: Any, work: float, **parameters: Any) -> tuple[Any, Any]:
    """Solve with CP-SAT, and return the status and the solver. `work` is in its deterministic units."""
    from ortools.sat.python import cp_model

    solver = cp_model.CpSolver()
    limits = {"num_workers": 1, "max_deterministic_time": work, "catch_sigint_signal": False}
    for name, value in {**limits, **parameters}.items():
        setattr(solver.parameters, name, value)
    return _interruptibly(lambda: solver.solve(model), solver.stop_search), solver


def _interruptibly(solve: Callable[[], Any], stop: Callable[[], object]) -> Any:
    """Python handles a signal only in its main thread, and not while that is in a solver."""
    with ThreadPoolExecutor(1) as pool:
        solving = pool.submit(solve)
        try:
            while not solving.done():
                wait([solving], _POLL_SECONDS)
        finally:
            # A solver that has not yet started forgets that it was told to stop.
            while not solving.done():
                stop()
                wait([solving], _POLL_SECONDS)
        return solving.result()
