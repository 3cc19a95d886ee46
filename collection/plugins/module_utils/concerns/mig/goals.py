"""What is wanted of one GPU, checked against its model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...core.errors import InvalidInput
from ...hardware.gpu.model import Gpu, GpuModel, InstanceShape, Placement
from ...hardware.gpu.names import DeviceKind, parse_kind, parse_placement
from ...hardware.gpu.records import StoredLayout
from . import layouts


@dataclass(frozen=True)
class Goal:
    """A MIG mode, with exact instances or with counts of devices. With neither, instances are left as they are."""

    enabled: bool
    shapes: tuple[InstanceShape, ...] | None = None
    counts: layouts.Demand | None = None

    @property
    def is_mode_only(self) -> bool:
        return self.enabled and self.shapes is None and self.counts is None

    def shapes_on(self, gpu: Gpu) -> tuple[InstanceShape, ...]:
        if self.counts is not None:
            return layouts.least_destructive(gpu, self.counts)
        if self.is_mode_only:
            return tuple(instance.shape for instance in gpu.instances)
        return self.shapes or ()

    def at_boot(self, gpu: Gpu) -> StoredLayout:
        """Return what to restore at boot, of a GPU that has reached this goal."""
        return StoredLayout(True, None) if self.is_mode_only else StoredLayout.of(gpu)


MODE_ON = Goal(enabled=True)
MODE_OFF = Goal(enabled=False)


def of_profiles(model: GpuModel, profiles: Mapping[str, int]) -> Goal:
    kinds: Counter[DeviceKind] = Counter()
    for name, count in profiles.items():
        kinds[parse_kind(model, name)] += count
    demand = tuple(sorted((kind.profile.enum, kind.compute_slices, count) for kind, count in (+kinds).items()))
    if not layouts.candidates(model, demand):
        wanted = ", ".join(f"{count} x {kind}" for kind, count in (+kinds).items())
        raise InvalidInput(
            f"{wanted} cannot fit on {model.key}: {layouts.why_unfit(model, +kinds)}",
            remedy="Ask for fewer or smaller instances.",
        )
    return Goal(enabled=True, counts=demand)


def of_placement_names(model: GpuModel, names: Iterable[str]) -> Goal:
    sizes: dict[Placement, list[int]] = {}
    for name in names:
        placement, size = parse_placement(model, name)
        sizes.setdefault(placement, []).append(size)
    return of_shapes(model, [InstanceShape(place, tuple(sorted(each, reverse=True))) for place, each in sizes.items()])


def of_shapes(model: GpuModel, shapes: Sequence[InstanceShape]) -> Goal:
    if conflict := layouts.conflict(shapes):
        raise InvalidInput(
            f"this layout cannot fit on {model.key}: {conflict}",
            remedy="Correct the placements, or give `profiles` and let farfleet place them.",
        )
    return Goal(enabled=True, shapes=tuple(sorted(shapes, key=lambda each: each.placement.start)))
