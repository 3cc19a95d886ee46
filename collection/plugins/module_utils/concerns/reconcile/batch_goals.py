"""What is wanted of a GPU in a timed plan. The runner makes the tasks' instances, so these goals leave those out."""

from __future__ import annotations

from dataclasses import dataclass

from ...hardware.gpu import names
from ...hardware.gpu.model import WHOLE, Gpu, InstanceShape
from ...hardware.gpu.records import StoredLayout
from ..mig import goals, layouts
from .plans.plan import GpuPlan


@dataclass(frozen=True)
class AroundTasks(goals.Goal):
    """MIG on, with the services' replicas. Boot restores those and no other instance."""

    replicas: tuple[InstanceShape, ...] = ()
    # Which of the other instances stay; None for all that fit beside the replicas.
    kept: frozenset[tuple[int, int]] | None = None

    def shapes_on(self, gpu: Gpu) -> tuple[InstanceShape, ...]:
        others = (each.shape for each in gpu.instances if self.kept is None or each.placement.identity in self.kept)
        beside = (each for each in others if not (self.replicas and layouts.conflict([*self.replicas, each])))
        return tuple(sorted((*self.replicas, *beside), key=lambda each: each.placement.start))

    def at_boot(self, gpu: Gpu) -> StoredLayout:
        return StoredLayout(True, tuple((*each.placement.identity, each.sizes) for each in self.replicas) or None)


def around_tasks(gpu: Gpu, planned: GpuPlan, *, clears: bool = False) -> goals.Goal:
    """With `clears`, only the instances that the plan keeps from the tasks stay."""
    if any(each.profile == WHOLE for each in planned.replicas):
        return goals.MODE_OFF
    places = {
        each: names.parse_placement(gpu.model, str(each))[0] for each in planned.reserved if each.profile != WHOLE
    }
    replicas = (InstanceShape.whole(places[each]) for each in sorted(planned.replicas, key=lambda each: each.start))
    kept = frozenset(place.identity for place in places.values()) if clears else None
    return AroundTasks(enabled=True, replicas=tuple(replicas), kept=kept)
