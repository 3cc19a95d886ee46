"""The planner's entry point. It is pure: the same values give the same plan, under any load."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from ...module_utils.concerns.reconcile.plans.plan import Makespans, Plan
from ...module_utils.core.errors import InvalidInput
from ..inputs.manifest import Task
from ..inputs.schemas import require_none
from .assembly import assemble
from .cards import build_card
from .exact import tighten
from .far import deal, plan_far
from .guesses import with_guesses
from .hedging import hedge
from .inputs import PlanOptions, PoolGpu, require_within_limits
from .layouts import find_units, uniform_nodes
from .packing import pack
from .problem import Bounded, Problem, Schedule, Timetable, build_problem, makespan
from .relaxation import area_bound, relax
from .search import Budget, improve
from .sizes import explain_misfit
from .static import plan_static

# For each solve at an effort of 1, in CP-SAT's deterministic units, which are roughly seconds.
_SOLVER_WORK = 0.2
# A long search gains nothing that survives a guess's error, so a plan made only of guesses is spared this part of it.
_SPARED_BY_GUESSES = 0.95


def make_plan(tasks: Sequence[Task], gpus: Sequence[PoolGpu], options: PlanOptions) -> Plan:
    """Raises InvalidInput where some task fits nowhere, or a static plan is wanted and none exists."""
    require_within_limits(gpus, options)
    # Reordering a manifest must not change its plan.
    tasks = sorted(with_guesses(tasks, gpus), key=lambda task: task.name)
    if guessed := sum(task.is_guess for task in tasks):
        options = replace(options, effort=options.effort * (1 - _SPARED_BY_GUESSES * guessed / len(tasks)))
    problem = build_problem(tasks, gpus)
    require_none(explain_misfit(tasks[task], gpus) for task in problem.unplaceable(problem.trees))
    if not options.static and (nodes := uniform_nodes(problem)):
        raise InvalidInput(
            "a timed plan mixes profiles on a node, which the device plugin's `single` strategy cannot serve",
            where=gpus[nodes[0][0]].node,
            remedy="Make a static plan, or use the `mixed` strategy.",
        )
    if not tasks:
        return _plan(problem, [Timetable(tree) for tree in problem.trees], 0.0, Makespans(0.0, 0.0, 0.0, 0.0), options)
    far = plan_far(problem)
    if options.algorithm == "far" and not options.static:
        makespans = Makespans(timed=makespan(far), far=makespan(far), unpartitioned=_unpartitioned(problem, None))
        return _plan(problem, far, area_bound(problem.times, problem.trees), makespans, options)

    relaxed = relax(problem.times, problem.trees)
    start = min(far, pack(problem, problem.trees, relaxed), key=makespan)
    searched = improve(problem, start, relaxed, _budget(problem, options, "timed plan", 0.8))
    static = plan_static(
        problem, relaxed, searched, _budget(problem, options, "static plan", 0.6 if len(gpus) == 1 else 1.0)
    )
    if static:
        static = tighten(problem, static, _SOLVER_WORK * options.effort, static=True)
        # A static plan is also a valid timed plan. It wins a tie, because it reconfigures less.
        as_timed = [replace(timetable, menu=timetable.menu.card.tree) for timetable in static.schedule]
        searched = min(as_timed, searched, key=lambda schedule: round(makespan(schedule), 9))
    elif options.static:
        raise _no_static_plan(problem)
    searched = improve(problem, searched, relaxed, _budget(problem, options, "refining", 0.2))
    timed = tighten(problem, Bounded(searched, relaxed.bound), _SOLVER_WORK * options.effort, static=False)
    # A runner does not follow a plan that rests on guesses.
    if not guessed and not options.static:
        hedged = hedge(problem, timed.schedule, relaxed, _budget(problem, options, "hedging", 0.5))
        timed = Bounded(hedged, timed.bound)
    makespans = Makespans(
        timed=makespan(timed.schedule),
        far=makespan(far),
        static=makespan(static.schedule) if static else None,
        unpartitioned=_unpartitioned(problem, _budget(problem, options, "whole GPUs", 0.05)),
    )
    if static and options.static:
        return _plan(problem, static.schedule, max(static.bound, timed.bound), makespans, options)
    return _plan(problem, timed.schedule, timed.bound, makespans, options)


def _budget(problem: Problem, options: PlanOptions, stage: str, part: float = 1.0) -> Budget:
    tasks = len(problem.tasks)
    steps = int(options.effort * part * (min(30 * tasks**2, 7000) + min(10 * tasks, 8000)))
    # On many tasks, the last tenths of a percent cost more than they are worth.
    tolerance = 0.002 * math.log10(max(tasks / 50, 1)) / max(options.effort, 1)
    budget: Budget = Budget(
        steps, tolerance, Random(0), lambda _: options.progress(stage, min(1 - budget.steps / max(steps, 1), 1.0))
    )
    options.progress(stage, 0.0)
    return budget


def _unpartitioned(partitioned: Problem, budget: Budget | None) -> float | None:
    """Return the makespan on whole cards: the best that the budget finds or, without one, that of FAR's dealing."""
    problem = build_problem(partitioned.tasks, [replace(gpu, strategy="none") for gpu in partitioned.gpus])
    if problem.unplaceable(problem.trees):
        return None
    if budget:
        relaxed = relax(problem.times, problem.trees)
        return makespan(improve(problem, pack(problem, problem.trees, relaxed), relaxed, budget))
    dealt = zip(problem.trees, deal(problem, problem.trees), strict=True)
    return makespan([problem.timetable(tree, dict.fromkeys(tasks, 0)) for tree, tasks in dealt])


def _no_static_plan(problem: Problem) -> InvalidInput:
    menus = [menu for unit in find_units(problem) for choice in unit.choices for menu in choice]
    if unplaceable := problem.unplaceable(menus):
        task = problem.tasks[unplaceable[0]]
        return InvalidInput(
            f"task {task.name!r} fits no profile that the `single` strategy allows here",
            where=task.where(),
            remedy="Give it a time for the nodes' profile, or use the `mixed` strategy.",
        )
    needs: dict[str, str] = {}
    for task, times in zip(problem.tasks, problem.times.tolist(), strict=True):
        names = {name for columns in problem.distinct_columns for name, at in columns.items() if times[at] < math.inf}
        needs.setdefault(" or ".join(sorted(names)), task.name)
    examples = [f"{name!r} needs {profiles}" for profiles, name in sorted(needs.items(), key=lambda need: len(need[0]))]
    return InvalidInput(
        f"no fixed layouts of these GPUs give every task an instance: {'; '.join(examples[:4])}",
        remedy="Give those tasks times for more sizes, add a GPU, or use a timed plan, which repartitions.",
    )


def _plan(problem: Problem, schedule: Schedule, bound: float, makespans: Makespans, options: PlanOptions) -> Plan:
    if problem.tasks and any(card.narrowed for card in problem.cards):
        # The bound must also hold for the placements that were not considered.
        pairs = zip(problem.gpus, problem.columns, strict=True)
        bound = area_bound(
            problem.times, [build_card(gpu, columns, respect_counts=False).tree for gpu, columns in pairs]
        )
    guessed = any(task.is_guess for task in problem.tasks)
    return Plan(
        static=options.static,
        algorithm="best" if options.static else options.algorithm,
        lower_bound=0.0 if guessed else round(bound, 6),
        makespans=Makespans(*(None if each is None else round(each, 6) for each in makespans)),
        gpus=assemble(problem, schedule, static=options.static),
        guessed=guessed,
    )
