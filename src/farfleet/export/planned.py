"""A manifest's work, with the device that a static plan gives each task and replica."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import GpuPlan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest, Service, Task

from .devices import Card, Device

Work = Task | Service


class PlannedTask(NamedTuple):
    task: Task
    device: Device
    seconds: float


class Replica(NamedTuple):
    host: str
    device: Device


@dataclass(frozen=True)
class PlannedWork:
    name: str
    manifest: Manifest
    gpus: Sequence[tuple[GpuPlan, Card]]
    # The taints that every host of the pool declares: values by `key:effect`.
    taints: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def tasks(self) -> list[PlannedTask]:
        """Longest first."""
        by_name = {task.name: task for task in self.manifest.tasks}
        planned = (
            # A plan's times are rounded, so tasks of one length may differ in the last digit.
            PlannedTask(by_name[run.name], card[instance.profile], round(run.end - run.start, 3))
            for gpu, card in self.gpus
            for instance in gpu.instances
            for run in instance.tasks
        )
        return sorted(planned, key=lambda each: (-each.seconds, each.task.name))

    @cached_property
    def replicas(self) -> dict[str, list[Replica]]:
        """By service, in the manifest's order."""
        found: dict[str, list[Replica]] = {service.name: [] for service in self.manifest.services}
        for gpu, card in self.gpus:
            for instance in gpu.replicas:
                found[str(instance.service)].append(Replica(gpu.node, card[instance.profile]))
        return found


class Exported(NamedTuple):
    text: str
    warnings: Sequence[str]


def fault(work: Work, cause: str, remedy: str) -> InvalidInput:
    return InvalidInput(f"{called(work)} {cause}", where=work.where(), remedy=remedy)


def called(work: Work) -> str:
    """The tasks of a sweep are one entry of the manifest, and so are named as one."""
    return f"task {work.sweep or work.name!r}" if isinstance(work, Task) else f"service {work.name!r}"


def entries(works: Sequence[Work]) -> Iterator[Work]:
    """Yield the first of these for each entry of the manifest."""
    seen = set()
    for work in works:
        if called(work) not in seen:
            seen.add(called(work))
            yield work
