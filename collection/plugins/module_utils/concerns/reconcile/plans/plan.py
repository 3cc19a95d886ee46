"""A plan as a value, and as JSON. Times are seconds from the plan's start."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....hardware.gpu import names
from ....hardware.gpu.model import WHOLE

VERSION = 1
# Times are rounded to a microsecond, so figures that are closer than this are equal.
RESOLUTION = 2e-6


class Place(NamedTuple):
    """An instance's memory slices on a GPU, which is named by its UUID."""

    gpu: str
    profile: str
    start: int
    span: int

    def __str__(self) -> str:
        return f"{self.profile}@{self.start}"

    def overlaps(self, other: Place) -> bool:
        """True if the two cannot exist at once: they share memory, or need the same media engines."""
        apart = self.start >= other.start + other.span or other.start >= self.start + self.span
        return self.gpu == other.gpu and (
            not apart or WHOLE in (self.profile, other.profile) or self._shares_media(other)
        )

    def _shares_media(self, other: Place) -> bool:
        pair = self.profile, other.profile
        if any(map(names.takes_all_media, pair)):
            return all(map(names.needs_media, pair))
        return all("+me" in profile for profile in pair)


class Run(NamedTuple):
    name: str
    start: float
    end: float


@dataclass(frozen=True)
class PlannedInstance:
    # `whole` for a card that is used without MIG.
    profile: str
    # Its first memory slice, and how many it holds.
    start: int
    span: int
    # None where there is nothing to create: it exists already, or is a whole card.
    create_at: float | None
    # When it can take its first task. Infinite (null in JSON) where a service or other work keeps it.
    ready_at: float
    # When its destruction begins and ends; None where it is kept.
    destroy_at: float | None
    gone_at: float | None
    tasks: tuple[Run, ...]
    # The service whose replica it holds.
    service: str | None = None

    def __str__(self) -> str:
        return f"{self.profile}@{self.start}"

    @property
    def slices(self) -> range:
        return range(self.start, self.start + self.span)

    def to_json(self) -> dict[str, Any]:
        ready_at = None if math.isinf(self.ready_at) else self.ready_at
        fields = {key: value for key, value in vars(self).items() if key != "service" or value}
        return {**fields, "ready_at": ready_at, "tasks": [run._asdict() for run in self.tasks]}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> PlannedInstance:
        ready_at = math.inf if fields["ready_at"] is None else fields["ready_at"]
        runs = tuple(Run(run["name"], run["start"], run["end"]) for run in fields["tasks"])
        place = fields["profile"], fields["start"], fields["span"]
        times = fields["create_at"], ready_at, fields["destroy_at"], fields["gone_at"]
        return cls(*place, *times, runs, fields.get("service"))


@dataclass(frozen=True)
class GpuPlan:
    node: str
    index: int
    model: str
    uuid: str | None
    # The card's memory slices; 1 for a whole card.
    slices: int
    # Those that exist already come first, and the others in order of creation.
    instances: tuple[PlannedInstance, ...]

    @property
    def idle(self) -> bool:
        return not any(instance.tasks or instance.service for instance in self.instances)

    @property
    def replicas(self) -> tuple[PlannedInstance, ...]:
        return tuple(instance for instance in self.instances if instance.service)

    @property
    def reserved(self) -> tuple[PlannedInstance, ...]:
        """The instances that no task may have: replicas, and those that other work keeps."""
        return tuple(instance for instance in self.instances if math.isinf(instance.ready_at))

    @property
    def end(self) -> float:
        return max((run.end for instance in self.instances for run in instance.tasks), default=0.0)

    @property
    def layout(self) -> tuple[PlannedInstance, ...]:
        """The instances that are left at the end: in a static plan, the layout to converge to."""
        return tuple(sorted((each for each in self.instances if each.destroy_at is None), key=lambda each: each.start))

    def place_of(self, instance: PlannedInstance) -> Place:
        return Place(str(self.uuid), instance.profile, instance.start, instance.span)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "idle": self.idle, "instances": [instance.to_json() for instance in self.instances]}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> GpuPlan:
        instances = tuple(map(PlannedInstance.from_json, fields["instances"]))
        return cls(fields["node"], fields["index"], fields["model"], fields["uuid"], fields["slices"], instances)


class Makespans(NamedTuple):
    """The makespan of each way of planning. None where that finds no plan, or was not asked for."""

    timed: float | None = None
    far: float | None = None
    static: float | None = None
    unpartitioned: float | None = None


class ServiceFigures(NamedTuple):
    """What a plan's services take. A GPU is in use if it holds a replica, or had work on it already."""

    gpus: int
    # No plan that disturbs no more work uses fewer.
    lower_bound: int
    # How many of those GPUs a plan would free if it put the fewest GPUs ahead of the least change.
    would_free: int
    # The instances that go, and a proved least number, given the aims that come before this one.
    destroyed: int
    destroyed_bound: int
    # The nodes that lose an instance or, under a scheduler, switch a GPU's mode; and those whose work must end.
    disrupted: tuple[str, ...]
    drained: tuple[str, ...]

    def __str__(self) -> str:
        used = f"{self.gpus:,} GPU{'s' * (self.gpus != 1)}"
        if self.gpus == self.lower_bound:
            return f"the services use {used}, which is the proved minimum"
        freed = f"`prefer: fewest_gpus` would free {self.would_free:,}"
        return f"the services use {used}, no layout uses fewer than {self.lower_bound:,}, and {freed}"

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "disrupted": list(self.disrupted), "drained": list(self.drained)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> ServiceFigures:
        own = cls(*(fields[name] for name in cls._fields))
        return own._replace(disrupted=tuple(own.disrupted), drained=tuple(own.drained))


class Figures(NamedTuple):
    """A plan's totals, without its GPUs."""

    static: bool
    algorithm: str
    makespan: float
    lower_bound: float
    gap: float
    optimal: bool
    makespans: Makespans
    guessed: bool = False
    services: ServiceFigures | None = None

    def to_json(self) -> dict[str, Any]:
        services = self.services and self.services.to_json()
        fields = {**self._asdict(), "makespans": self.makespans._asdict(), "services": services}
        return {key: value for key, value in fields.items() if value or key not in self._field_defaults}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Figures:
        own = {name: fields[name] for name in cls._fields if name in fields}
        own["makespans"] = Makespans(*map(fields["makespans"].get, Makespans._fields))
        own["services"] = ServiceFigures.from_json(fields["services"]) if "services" in fields else None
        return cls(**own)


@dataclass(frozen=True)
class Plan:
    static: bool
    algorithm: str
    # No plan of this kind, static or timed, ends sooner.
    lower_bound: float
    makespans: Makespans
    # One for each GPU that the planner was given, in that order.
    gpus: tuple[GpuPlan, ...]
    # Whether some of its tasks' times were guessed. Nothing is then proved of the makespan.
    guessed: bool = False
    services: ServiceFigures | None = None

    @property
    def makespan(self) -> float:
        return max((gpu.end for gpu in self.gpus), default=0.0)

    @property
    def optimal(self) -> bool:
        return not self.guessed and self.makespan - self.lower_bound <= RESOLUTION

    @property
    def gap(self) -> float:
        """The most that a better plan could save, as a fraction of the makespan."""
        return 0.0 if self.optimal else round(1 - self.lower_bound / self.makespan, 6)

    def runs(self) -> Iterator[tuple[GpuPlan, PlannedInstance, Run]]:
        return ((gpu, instance, run) for gpu in self.gpus for instance in gpu.instances for run in instance.tasks)

    @property
    def figures(self) -> Figures:
        return Figures(*(getattr(self, name) for name in Figures._fields))

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **self.figures.to_json(), "gpus": [gpu.to_json() for gpu in self.gpus]}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Plan:
        """The inverse of `to_json`. Check what comes from a file against the `plan` schema first."""
        gpus = tuple(map(GpuPlan.from_json, fields["gpus"]))
        figures = Figures.from_json(fields)
        more = figures.guessed, figures.services
        return cls(figures.static, figures.algorithm, figures.lower_bound, figures.makespans, gpus, *more)
