"""The repartitioning tree: each instance is shown under the larger one that uses the same slices at another time."""

import math

from rich.text import Text
from rich.tree import Tree

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import (
    GpuPlan,
    PlannedInstance,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import some

from .labels import gpu_name, seconds, span

_MOST_NAMES = 12


def instance_tree(gpu: GpuPlan) -> Tree:
    outcome = "no task" if gpu.idle else f"ends at {seconds(gpu.end)}"
    root = Tree(Text.assemble((gpu_name(gpu), "bold"), f" ({gpu.model}): {outcome}"))
    branches: list[tuple[range, Tree]] = []
    for instance in sorted(gpu.instances, key=lambda each: (each.start, -each.span, each.ready_at)):
        parent = next((tree for slices, tree in reversed(branches) if set(instance.slices) <= set(slices)), root)
        branches.append((instance.slices, parent.add(_describe(instance))))
    return root


def _describe(instance: PlannedInstance) -> Text:
    runs = instance.tasks
    if runs:
        names = some([run.name for run in runs], _MOST_NAMES)
        detail = f"{span(runs[0].start, runs[-1].end)}: {names}"
    elif instance.service:
        detail = f"replica of {instance.service}"
    elif math.isinf(instance.ready_at):
        detail = "busy"
    elif instance.destroy_at is not None:
        detail = f"destroyed at {seconds(instance.destroy_at)}"
    else:
        detail = "spare"
    return Text.assemble((str(instance), "bold"), "  ", detail)
