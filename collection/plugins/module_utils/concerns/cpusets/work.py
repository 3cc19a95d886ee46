"""What a change to one slice would do to the work on a node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...core.host import Host
from ...hardware.cpu import cgroups
from ...hardware.cpu.cpulist import Cpus, render
from ...hardware.cpu.partitions import UNIT_PREFIX, Isolation, Partition
from ...hardware.cpu.topology import Topology
from . import processes
from .processes import Pinned, listed
from .slices import Slice


@dataclass(frozen=True)
class SliceChange:
    old: Slice
    # None where the slice is removed.
    new: Partition | None
    recorded: Partition | None
    # The slice is no longer declared, and stays only for the work in it.
    lingers: bool

    @property
    def withheld_before(self) -> Cpus:
        return self.old.cpus if self.old.cgroup and self.old.cgroup.keeps_others_out else frozenset()

    @property
    def withheld_after(self) -> Cpus:
        return self.new.cpus if self.new and self.new.keeps_others_out else frozenset()


@dataclass(frozen=True)
class RunningWork:
    # By slice.
    members: Mapping[str, Sequence[str]] = field(default_factory=dict)
    pinned: tuple[Pinned, ...] = ()
    forgets_affinity: bool = False

    @classmethod
    def read(cls, host: Host, changing: Sequence[Slice], topology: Topology) -> RunningWork:
        """This reads every thread's status, so it is for runs that have something to change."""
        return cls(
            members={each.name: processes.members(host, each.name) for each in changing if each.populated},
            pinned=processes.pinned(host, cgroups.system_cpus(host) - topology.isolated),
            forgets_affinity=processes.forgets_affinity(host),
        )

    def harm(self, change: SliceChange) -> Iterator[str]:
        """Yield each reason, as a clause, why the change needs a drain."""
        yield from self._harm_to_members(change)
        outside = [each for each in self.pinned if not each.slice.startswith(UNIT_PREFIX)]
        losing_cpus = [each for each in outside if each.cpus & (change.withheld_after - change.withheld_before)]
        if losing_cpus:
            yield f"that takes CPUs from under pinned work: {listed(losing_cpus)}"
        resized = outside if change.withheld_after != change.withheld_before else []
        if change.new and change.new.cpus != change.old.cpus:
            resized = [*resized, *(each for each in self.pinned if each.slice == change.old.name)]
        unpinned = [each for each in resized if each.by_affinity and each not in losing_cpus]
        if unpinned and self.forgets_affinity:
            yield f"Linux before 6.2 would reset the affinity of {listed(unpinned)}"

    def _harm_to_members(self, change: SliceChange) -> Iterator[str]:
        old, new, recorded = change.old, change.new, change.recorded
        members = self.members.get(old.name)
        if not (members and new and old.cgroup):
            return
        if change.lingers:
            if recorded:
                yield f"it is no longer declared and still holds {listed(members)}"
        elif lost := (old.cpus or old.cgroup.cpus) - new.cpus:
            yield f"{listed(members)} would lose CPUs {render(lost)}"
        elif recorded and new.isolation not in (recorded.isolation, Isolation.EXCLUSIVE):
            yield f"{listed(members)} would go from {recorded.isolation.value} to {new.isolation.value} CPUs"
