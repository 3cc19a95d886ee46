"""Gives each declared partition its CPUs. It does no I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from ...core.errors import InvalidInput
from ...hardware.cpu import cpulist
from ...hardware.cpu.cpulist import Cpus, render, union
from ...hardware.cpu.partitions import Isolation, Partition, withheld
from ...hardware.cpu.topology import Topology, cpus_of, take_cores


@dataclass(frozen=True)
class DeclaredPartition:
    """A partition as the cpuset module's options declare it. It has either `cpus` or `cores`."""

    name: str
    isolation: Isolation = Isolation.EXCLUSIVE
    cpus: Cpus = frozenset()
    cores: int = 0
    near_gpu: int | str | None = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> DeclaredPartition:
        return cls(
            name=fields["name"],
            isolation=Isolation(fields.get("isolation", cls.isolation)),
            cpus=cpulist.parse(fields.get("cpus", ""), f"partition {fields['name']}"),
            cores=fields.get("cores", 0),
            near_gpu=fields.get("near_gpu"),
        )

    @property
    def label(self) -> str:
        return f"partition {self.name}"


def allocate(
    requests: Sequence[DeclaredPartition],
    topology: Topology,
    near: Mapping[str, Cpus],
    previous: Mapping[str, Cpus],
    preferred: Sequence[Cpus] = (),
) -> tuple[Partition, ...]:
    """Place the partitions. One that is declared by `cores` keeps its `previous` CPUs.

    `near` and `previous` are by partition name. New cores come from the first of `preferred` that has enough.
    """
    if overlap := next(overlaps(requests), None):
        first, second, common = overlap
        raise overlap_error(requests[first], common, requests[second].label)
    usable = {request.name: _usable(request, topology, near.get(request.name)) for request in requests}
    taken = {request.name: _listed(request, topology, usable[request.name]) for request in requests if request.cpus}
    # Those with the least choice go first. Names break ties, so that the order of the list does not matter.
    counted = sorted((each for each in requests if each.cores), key=lambda each: (len(usable[each.name]), each.name))
    for request in counted:
        earlier = previous.get(request.name, frozenset()) & usable[request.name]
        taken[request.name] = _kept(request, topology, earlier, taken)
    for request in counted:
        free = usable[request.name] - union(taken.values())
        taken[request.name] |= _added(request, topology, taken[request.name], free, preferred)
    partitions = tuple(
        Partition(request.name, request.isolation, taken[request.name], topology.memory_for(taken[request.name]))
        for request in requests
    )
    if not topology.online - topology.isolated - withheld(partitions):
        raise InvalidInput(
            f"together they take CPUs {render(withheld(partitions))}, which leaves the system no CPU",
            where="partitions",
            remedy="Make one smaller, or give it `isolation: shared`.",
        )
    return partitions


def overlaps(requests: Sequence[DeclaredPartition]) -> Iterator[tuple[int, int, Cpus]]:
    """Yield the positions of two requests that list the same CPUs, and those CPUs."""
    for (first, one), (second, other) in combinations(enumerate(requests), 2):
        if one.cpus & other.cpus:
            yield first, second, one.cpus & other.cpus


def overlap_error(holder: DeclaredPartition, common: Cpus, where: str) -> InvalidInput:
    return InvalidInput(
        f"it overlaps {holder.label} on CPUs {render(common)}", where=where, remedy="Give each CPU to one partition."
    )


def _usable(request: DeclaredPartition, topology: Topology, near: Cpus | None) -> Cpus:
    local = topology.online & near if near else topology.online
    return local if request.isolation is Isolation.ISOLATED else local - topology.isolated


def _listed(request: DeclaredPartition, topology: Topology, usable: Cpus) -> Cpus:
    unusable = request.cpus - usable
    if not unusable:
        return request.cpus
    if unusable - topology.online:
        cause = f"CPUs {render(unusable - topology.online)} are offline or do not exist"
        remedy = f"Choose among the online CPUs, {render(topology.online)}."
    elif unusable & topology.isolated and request.isolation is not Isolation.ISOLATED:
        cause = f"the kernel was booted with CPUs {render(unusable & topology.isolated)} in isolcpus="
        remedy = "Give the partition `isolation: isolated`, or other CPUs."
    else:
        cause = f"CPUs {render(unusable)} are not near GPU {request.near_gpu}"
        remedy = f"Choose among CPUs {render(usable)}, or leave out `near_gpu`."
    raise InvalidInput(cause, where=request.label, remedy=remedy)


def _kept(request: DeclaredPartition, topology: Topology, earlier: Cpus, taken: Mapping[str, Cpus]) -> Cpus:
    free = topology.whole_cores(earlier - union(taken.values()))
    if len(free) < min(request.cores, len(topology.whole_cores(earlier))):
        intruder = next(name for name, cpus in taken.items() if cpus & earlier)
        raise InvalidInput(
            f"it overlaps {request.label}, which already has CPUs {render(earlier)} and keeps them",
            where=f"partition {intruder}",
            remedy=f"Give {intruder} other CPUs, or give {request.name} a `cpus` list to move it.",
        )
    return cpus_of(take_cores(free, request.cores))


def _added(request: DeclaredPartition, topology: Topology, kept: Cpus, free: Cpus, preferred: Sequence[Cpus]) -> Cpus:
    have = topology.whole_cores(kept)
    missing = request.cores - len(have)
    same_nodes = cpus_of(core for core in topology.cores if core.node in {each.node for each in have})
    for candidates in [*preferred, free]:
        cores = take_cores(topology.whole_cores(free & candidates), missing, near=same_nodes)
        if len(cores) == missing:
            return cpus_of(cores)
    place = "" if request.near_gpu is None else f" near GPU {request.near_gpu}"
    raise InvalidInput(
        f"it asks for {request.cores} whole cores{place}, and only {len(have) + len(cores)} are available"
        f" (the node has {len(topology.cores)} in all)",
        where=request.label,
        remedy=f"Ask for fewer{', leave out `near_gpu`' if place else ''} or make another partition smaller.",
    )
