"""A whole plan for the terminal: each GPU's instances, a chart, and the makespan against the alternatives."""

from collections.abc import Iterator

from rich.console import RenderableType, group
from rich.table import Table
from rich.text import Text

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Plan
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, some

from .labels import gpu_name, seconds
from .services import services_report
from .terminal import TerminalChart
from .tree import instance_tree

_MOST_TREES = 8
_METHODS = {"timed": "Repartitioning", "far": "FAR", "static": "Static layout", "unpartitioned": "Whole GPUs"}


def headline(plan: Plan) -> str:
    if plan.services and not plan.makespan:
        return f"Services on {counted(plan.services.gpus, 'GPU')}"
    if plan.guessed:
        return f"Makespan {seconds(plan.makespan)}, a guess: some tasks' times are not known"
    quality = "optimal" if plan.optimal else f"gap {plan.gap:.2%}" if plan.gap >= 1e-4 else "gap under 0.01%"
    return f"Makespan {seconds(plan.makespan)}, lower bound {seconds(plan.lower_bound)}, {quality}"


@group()
def plan_report(plan: Plan) -> Iterator[RenderableType]:
    working = [gpu for gpu in plan.gpus if gpu.end]
    if plan.services:
        yield services_report(plan.services, plan.gpus)
        if not working:
            return
        yield Text()
    yield from map(instance_tree, working[:_MOST_TREES])
    if len(working) > _MOST_TREES:
        yield Text(
            f"... and {counted(len(working) - _MOST_TREES, 'more GPU')}; `farfleet plan --json` lists every GPU."
        )
    if idle := [gpu_name(gpu) for gpu in plan.gpus if gpu.idle]:
        yield Text(f"No task for {some(idle, _MOST_TREES)}.")
    if not working:
        return
    yield from (Text(), TerminalChart(plan.gpus), Text())
    tasks = counted(sum(1 for _ in plan.runs()), "task")
    kind = "Static" if plan.static else "FAR's" if plan.algorithm == "far" else "Timed"
    yield Text(f"{kind} plan for {tasks} on {counted(len(working), 'GPU')}")
    yield Text(headline(plan), style="bold")
    yield _alternatives(plan)


def _alternatives(plan: Plan) -> Table:
    """Compare the plan's makespan with those of the methods that it did not use."""
    hidden = {"static"} if plan.static else {"timed", "far", "static"} if plan.algorithm == "far" else {"timed"}
    table = Table.grid("", "", "", padding=(0, 0, 0, 2), pad_edge=True)
    for method, makespan in plan.makespans._asdict().items():
        if method not in hidden:
            change = f"{makespan / plan.makespan - 1:+.1%}" if makespan and plan.makespan else ""
            shown = "no plan" if makespan is None else seconds(makespan)
            table.add_row(_METHODS[method], Text(shown, justify="right"), Text(change, justify="right"))
    return table
