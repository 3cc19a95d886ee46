"""A CPU partition, with the CPUs and memory nodes that it was given."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from . import cpulist
from .cpulist import Cpus

# systemd nests slices at each dash, and before Linux 6.7 a partition must be a child of the root cgroup.
UNIT_PREFIX = "farfleet_"


class Isolation(str, Enum):
    SHARED = "shared"
    EXCLUSIVE = "exclusive"
    ISOLATED = "isolated"

    @property
    def kernel_name(self) -> str:
        """What cpuset.cpus.partition calls it."""
        return {"shared": "member", "exclusive": "root", "isolated": "isolated"}[self.value]


def slice_name(partition_name: str) -> str:
    return f"{UNIT_PREFIX}{partition_name.replace('-', '_')}.slice"


@dataclass(frozen=True)
class Partition:
    name: str
    isolation: Isolation
    cpus: Cpus
    memory_nodes: frozenset[int]

    @classmethod
    def parse(cls, fields: Mapping[str, str]) -> Partition:
        """The inverse of `as_record`."""
        cpus, memory_nodes = cpulist.parse(fields["cpus"]), cpulist.parse(fields["memory_nodes"])
        return cls(fields["name"], Isolation(fields["isolation"]), cpus, memory_nodes)

    @property
    def slice(self) -> str:
        return slice_name(self.name)

    @property
    def keeps_others_out(self) -> bool:
        return self.isolation is not Isolation.SHARED

    def as_record(self) -> dict[str, str]:
        return {
            "name": self.name,
            "isolation": self.isolation.value,
            "cpus": cpulist.render(self.cpus),
            "memory_nodes": cpulist.render(self.memory_nodes),
        }


def withheld(partitions: Iterable[Partition]) -> Cpus:
    """Return the CPUs that the rest of the system cannot use."""
    return cpulist.union(partition.cpus for partition in partitions if partition.keeps_others_out)
