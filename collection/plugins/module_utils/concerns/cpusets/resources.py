"""The partitions and their record, as resources of the converge loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...core.converge import Resource
from ...core.host import Host
from ...core.steps import OptIn, Step
from ...hardware.cpu import records
from ...hardware.cpu.cpulist import render
from ...hardware.cpu.partitions import Isolation, Partition, slice_name
from . import processes, slices
from .allocation import DeclaredPartition
from .placement import PlacedPartitions, place
from .slices import Slice
from .transition import CLOSE, OPEN, SliceStep, transition
from .work import RunningWork, SliceChange


@dataclass(frozen=True)
class Observed:
    slices: Mapping[str, Slice]
    recorded: Mapping[str, Partition]
    # Slices that are no longer declared but still hold work. Stopping one would kill that, so it is widened.
    lingering: tuple[Partition, ...]
    work: RunningWork


@dataclass
class Partitions(Resource[Observed, SliceStep]):
    """Converges all of farfleet's partitions. `at_boot` it touches only the given ones, and looks for no work."""

    host: Host
    requests: Sequence[DeclaredPartition]
    ask_kubelet: bool
    at_boot: bool = False
    name: str = "partitions"
    # An earlier resource makes Nomad give up the CPUs.
    restarts_nomad: bool = False

    @cached_property
    def placement(self) -> PlacedPartitions:
        """Decided once, so that what is verified and recorded is what was planned."""
        return place(
            self.host, self.requests, self._own_slices, ask_kubelet=self.ask_kubelet, restarts_nomad=self.restarts_nomad
        )

    @cached_property
    def _own_slices(self) -> list[str]:
        names = {slice_name(request.name) for request in self.requests}
        if not self.at_boot:
            names |= slices.names_on_disk(self.host) | {partition.slice for partition in records.load(self.host)}
        return sorted(names)

    def observe(self) -> Observed:
        placement = self.placement
        declared = {partition.slice: partition for partition in placement.partitions}
        present = {name: each for name, each in self._read_slices().items() if each.exists or name in declared}
        lingering = tuple(
            Partition(
                each.as_partition().name, Isolation.SHARED, placement.system_cpus, placement.topology.memory_nodes
            )
            for name, each in present.items()
            if each.populated and name not in declared
        )
        recorded = {partition.slice: partition for partition in records.load(self.host)}
        changing = [each for name, each in present.items() if not (name in declared and each.matches(declared[name]))]
        if self.at_boot or not changing:
            return Observed(present, recorded, lingering, RunningWork())
        return Observed(present, recorded, lingering, RunningWork.read(self.host, changing, placement.topology))

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> Sequence[SliceStep]:
        steps = transition(observed.slices, [*self.placement.partitions, *observed.lingering])
        outcomes = {step.target: step.partition for step in steps}
        for position, step in enumerate(steps):
            # Apart from these two, each slice has one step, which carries the opt-in.
            if step.action not in (OPEN, CLOSE):
                old, new = observed.slices[step.target], outcomes[step.target]
                change = SliceChange(old, new, observed.recorded.get(step.target), lingers=new in observed.lingering)
                harm = " and ".join(observed.work.harm(change))
                steps[position] = replace(step, needs=(OptIn.DRAIN,) if harm else (), reason=harm)
        return steps

    def apply(self, step: SliceStep) -> None:
        self._take(step)
        # A slice that is being opened or moved may still overlap a neighbour, whose own step comes later.
        if step.partition in self.placement.partitions and step.partition.keeps_others_out:
            slices.require_granted(self.host, step.partition)

    def restore(self, observed: Observed) -> None:
        present = self._read_slices()
        changed = {name: old for name, old in observed.slices.items() if not old.is_same_as(present[name])}
        earlier = [old.as_partition() for old in changed.values() if old.cgroup and old.cpus]
        for step in transition({name: present[name] for name in changed}, earlier):
            self._take(step)
        for old in changed.values():
            slices.put_files(self.host, old.files)
        for partition in earlier:
            if changed[partition.slice].is_granted(partition):
                slices.require_granted(self.host, partition)

    def view(self, observed: Observed, steps: Sequence[SliceStep]) -> Any:
        if steps:
            wanted = (*self.placement.partitions, *observed.lingering)
            states = {each.slice: (each.isolation.kernel_name, each.cpus, each.memory_nodes) for each in wanted}
        else:
            running = {name: each.cgroup for name, each in observed.slices.items() if each.cgroup}
            states = {name: (each.partition, each.cpus, each.memory_nodes) for name, each in running.items()}
        names = {isolation.kernel_name: isolation.value for isolation in Isolation}
        return {
            name: {"isolation": names.get(mode, mode), "cpus": render(cpus), "memory_nodes": render(memory_nodes)}
            for name, (mode, cpus, memory_nodes) in sorted(states.items())
        }

    def report(self, observed: Observed, steps: Sequence[SliceStep]) -> dict[str, Any]:
        placement = self.placement
        return {
            "partitions": [
                {**partition.as_record(), "slice": partition.slice, "usage": _usage(partition.slice)}
                for partition in placement.partitions
            ],
            "system_cpus": render(placement.system_cpus),
            "kubelet": placement.kubelet,
        }

    def warnings(self, observed: Observed) -> Sequence[str]:
        return [
            *self.placement.warnings,
            *(
                f"{each.slice} is no longer a partition. The slice stays, on CPUs {render(each.cpus)},"
                f" until a run finds it empty; it holds {processes.listed(observed.work.members[each.slice])}."
                for each in observed.lingering
            ),
        ]

    def _take(self, step: SliceStep) -> None:
        if step.partition:
            slices.configure(self.host, step.partition)
        else:
            slices.remove(self.host, step.target)

    def _read_slices(self) -> dict[str, Slice]:
        return {name: slices.read_slice(self.host, name) for name in self._own_slices}


@dataclass
class BootPartitions(Resource[tuple[Partition, ...], Step]):
    """Comes after `Partitions`, so that only what has been verified is ever restored at boot."""

    host: Host
    partitions: Partitions
    name = "partitions at boot"

    @property
    def _wanted(self) -> tuple[Partition, ...]:
        return tuple(sorted(self.partitions.placement.partitions, key=lambda partition: partition.name))

    def observe(self) -> tuple[Partition, ...]:
        return records.load(self.host)

    def plan(self, observed: tuple[Partition, ...], upstream: Sequence[Step]) -> Sequence[Step]:
        if observed == self._wanted:
            return []
        return [Step(records.RECORD_ACTION, records.STATE.path, "record the partitions that boot restores")]

    def apply(self, step: Step) -> None:
        records.save(self.host, self._wanted)

    def restore(self, observed: tuple[Partition, ...]) -> None:
        records.save(self.host, observed)

    def view(self, observed: tuple[Partition, ...], steps: Sequence[Step]) -> Any:
        return [partition.as_record() for partition in (self._wanted if steps else observed)]


def _usage(name: str) -> dict[str, str]:
    """Return how to start work in a slice."""
    return {"docker": f"--cgroup-parent={name}", "systemd_run": f"--slice={name}", "unit": f"Slice={name}"}
