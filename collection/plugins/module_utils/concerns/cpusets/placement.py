"""Fits a declaration to one node: its topology, its cards, its kubelet and other programs' cgroups."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import FarfleetError, Refused, Unsupported
from ...core.host import Host
from ...hardware.cpu import cgroups, records
from ...hardware.cpu.cgroups import NOMAD_SLICE, Cgroup
from ...hardware.cpu.cpulist import Cpus, render, union
from ...hardware.cpu.partitions import UNIT_PREFIX, Partition, slice_name, withheld
from ...hardware.cpu.topology import CPU_DIR, Topology, cpus_near, cpus_of, read_topology
from ...system.systemd import Systemd
from . import kubelet, nomad, slices
from .allocation import DeclaredPartition, allocate

IN_A_CONTAINER = "From a container, mount the node's /sys and /run beneath FARFLEET_ROOT too."


@dataclass(frozen=True)
class PlacedPartitions:
    partitions: tuple[Partition, ...]
    topology: Topology
    # What everything outside a partition is left with.
    system_cpus: Cpus
    kubelet: dict[str, Any] | None
    warnings: tuple[str, ...]


def place(
    host: Host,
    requests: Sequence[DeclaredPartition],
    own_slices: Collection[str],
    *,
    ask_kubelet: bool,
    restarts_nomad: bool,
) -> PlacedPartitions:
    """Raise an error unless the kernel would grant every request."""
    topology = read_topology(host)
    if requests:
        cgroups.require_cpuset_controller(host)
        if not topology.cores:
            raise Unsupported(
                "the kernel lists no CPU here", where=f"{CPU_DIR}/online", remedy=f"Mount sysfs. {IN_A_CONTAINER}"
            )
    others = {name: cgroup for name, cgroup in cgroups.top_level(host).items() if name not in own_slices}
    found = kubelet.read_kubelet(host, topology) if requests and ask_kubelet else None
    near = _near(host, requests)
    unclaimed = topology.online - union(cgroup.requested_cpus for cgroup in others.values())
    reserved = topology.whole_cores(found.reserved if found else frozenset())
    # Stay inside what the kubelet has reserved, and leave its first core to the daemons.
    preferred = [unclaimed & cpus_of(reserved[1:]), unclaimed & cpus_of(reserved), unclaimed]
    partitions = allocate(requests, topology, near, _previous(host, requests), preferred) if requests else ()
    advice = kubelet.advise(host, found, partitions, topology) if found else None
    if advice:
        kubelet.require_no_conflict(advice)
    staying = {name: cgroup for name, cgroup in others.items() if not (restarts_nomad and name == NOMAD_SLICE)}
    _require_unclaimed(partitions, staying)
    if requests and not Systemd(host).present:
        raise Unsupported(
            "CPU partitions are systemd slices, and this node does not run systemd",
            where="/run/systemd/system",
            remedy=f"Boot it with systemd, or leave `farfleet_cpusets` unset for it. {IN_A_CONTAINER}",
        )
    taken = withheld(partitions) | union(cgroup.cpus for cgroup in others.values() if cgroup.keeps_others_out)
    freed = withheld(each for each in records.load(host) if each.slice in own_slices) - taken
    warnings = (*_warnings(requests, partitions, topology, near), *_still_confined(others, freed))
    return PlacedPartitions(partitions, topology, topology.online - taken, advice, warnings)


def _near(host: Host, requests: Sequence[DeclaredPartition]) -> dict[str, Cpus]:
    wanted = {request: request.near_gpu for request in requests if request.near_gpu is not None}
    if not wanted:
        return {}
    from ...hardware.gpu import nvml, selection  # pynvml is slow to import, and a node without GPUs has no use for it.

    near = {}
    for request, device in wanted.items():
        try:
            snapshot = nvml.observe(host)
            if lost := selection.lost_among(snapshot, [device]):
                raise selection.unreadable(lost, instead="give the partition `cpus` and no `near_gpu`")
            (gpu,) = selection.answering(snapshot, [device])
        except FarfleetError as error:
            error.where = ": ".join(filter(None, [f"{request.label}: near_gpu", error.where]))
            raise
        near[request.name] = cpus_near(host, gpu.pci_address)
    return near


def _previous(host: Host, requests: Sequence[DeclaredPartition]) -> dict[str, Cpus]:
    """Where there is no record, as after a first run that was killed, take the slice's own CPUs."""
    recorded = {partition.slice: partition.cpus for partition in records.load(host)}
    names = {request.name: slice_name(request.name) for request in requests if request.cores}
    return {name: recorded.get(unit) or slices.read_slice(host, unit).cpus for name, unit in names.items()}


def _require_unclaimed(partitions: Sequence[Partition], others: Mapping[str, Cgroup]) -> None:
    """Where sibling cgroups overlap, the kernel silently invalidates whichever is a partition."""
    taken = union(each.cpus for each in partitions)
    for partition in partitions:
        for name, cgroup in others.items():
            common = partition.cpus & cgroup.requested_cpus
            if common and (partition.keeps_others_out or cgroup.keeps_others_out):
                raise Refused(
                    f"the cgroup {name} claims CPUs {render(common)} too, and an exclusive partition allows no overlap",
                    where=f"partition {partition.name}",
                    remedy=f"{_how_to_free(name, cgroup, taken)} Nothing was changed.",
                )


def _how_to_free(name: str, cgroup: Cgroup, taken: Cpus) -> str:
    left = cgroup.requested_cpus - taken
    if name == NOMAD_SLICE and left:
        return nomad.manual_order(taken, left)
    command = f"systemctl set-property {name} AllowedCPUs={render(left) or 'OTHER_CPUS'}"
    how = f", for example with `{command}`" if name.endswith((".slice", ".scope")) else ""
    return f"Choose other CPUs, or take these from {name}{how}."


def _warnings(
    requests: Sequence[DeclaredPartition], partitions: Sequence[Partition], topology: Topology, near: Mapping[str, Cpus]
) -> Iterator[str]:
    for request, partition in zip(requests, partitions):
        if request.name in near and not near[request.name]:
            yield f"{request.label}: `near_gpu` is ignored, as the firmware gives GPU {request.near_gpu} no NUMA node."
        siblings = topology.with_siblings(partition.cpus) - partition.cpus
        if siblings and partition.keeps_others_out:
            yield (
                f"{request.label} shares physical cores with CPUs {render(siblings)}, where other work runs."
                " List those too, or ask for `cores`."
            )


def _still_confined(others: Mapping[str, Cgroup], freed: Cpus) -> Iterator[str]:
    for name, cgroup in others.items():
        limited = cgroup.requested_cpus and not cgroup.keeps_others_out and not name.startswith(UNIT_PREFIX)
        if limited and (missed := freed - cgroup.requested_cpus):
            how = (
                "Restart the Nomad client once its configuration no longer reserves them."
                if name == NOMAD_SLICE
                else "Clearing AllowedCPUs= does not widen running work:"
                f" set it to {render(cgroup.requested_cpus | missed)}, or restart it."
            )
            yield f"the cgroup {name} has a CPU limit of its own, so it does not get CPUs {render(missed)} back. {how}"
