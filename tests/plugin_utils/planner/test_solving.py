import os
import re
import signal
from pathlib import Path
from random import Random
from threading import Timer

import pytest
from ortools.linear_solver import pywraplp
from ortools.sat.python import cp_model

from ansible_collections.farfleet.node.plugins.plugin_utils.planner import solving
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.solving import solve_lp, solve_mip, solve_sat


def market_split(new_flag, require):
    """A small problem that no solver finishes."""
    random, flags = Random(0), [new_flag("") for _ in range(70)]
    for _ in range(8):
        weights = [random.randrange(100) for _ in flags]
        require(sum(weight * flag for weight, flag in zip(weights, flags, strict=True)) == sum(weights) // 2)


def with_scip(limit):
    solver = pywraplp.Solver.CreateSolver("SCIP")
    market_split(solver.BoolVar, solver.Add)
    return lambda: solve_mip(solver, int(limit * 100)) == solver.NOT_SOLVED


def with_cp_sat(limit):
    model = cp_model.CpModel()
    market_split(model.new_bool_var, model.add)
    return lambda: solve_sat(model, limit)[0] == cp_model.UNKNOWN


@pytest.mark.parametrize("prepare", [with_scip, with_cp_sat])
def test_a_solver_gives_up_at_its_limit(prepare):
    assert prepare(0.05)()


@pytest.mark.parametrize("prepare", [with_scip, with_cp_sat])
def test_ctrl_c_ends_a_solver(prepare):
    solve = prepare(1e9)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        solve()
    signal.signal(signal.SIGINT, before)


def test_a_programme_on_which_the_simplex_method_cycles_is_given_up():
    """It comes from a manifest with times from a microsecond to half a year."""
    tiny, part = -1.1834014679380595e-13, -0.6629390946234187
    rows = [
        {1: 1, 3: -1.6108847291955355, 9: -0.5952425922362994, 10: -0.2658544627358062},
        {1: 1, 3: -1.2222201828441008, 4: tiny, 5: tiny, 6: -2.200295605904192, 8: -0.23029811945826556}
        | {9: -0.49881344244130127, 10: -0.7862093399088789},
        {1: 1, 3: -0.6629390946234641, 4: -1.9443760750117756, 7: part, 8: -1.205719115488928, 10: -1.3246088728057732},
        {2: 1, 7: -3.6412352859632595e-14, 8: -1.610884729195845},
        {2: 1, 7: -2.200295605904155},
        {2: 1, 5: -1.9443760750117756, 6: part, 9: -1.3701466525099175},
        {0: 2 / 3, 1: -1},
        {0: 1 / 3, 2: -1},
    ]
    solver = pywraplp.Solver.CreateSolver("GLOP")
    values = [solver.NumVar(0, solver.infinity(), "") for _ in range(11)]
    for row in rows:
        solver.Add(sum(values[at] * factor for at, factor in row.items()) >= 0)
    solver.Add(sum(values[3:]) == 1)
    solver.Minimize(values[0])
    # A later GLOP may solve it. Without a limit, this one never returns.
    assert solve_lp(solver) or solver.iterations() == solving._MOST_ITERATIONS


def test_no_solver_is_called_without_a_limit():
    home = Path(solving.__file__)
    calls = re.compile(r"\.Solve\(|CpSolver\(")
    assert [path.name for path in home.parent.rglob("*.py") if calls.search(path.read_text())] == [home.name]
