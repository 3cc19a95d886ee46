"""The cpuset module: named CPU partitions."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...hardware.cpu import records
from ...hardware.cpu.partitions import Partition, slice_name
from ...system.boot_unit import BootUnit
from ..scheduler_config.concern import partition_followers
from .allocation import DeclaredPartition
from .resources import BootPartitions, Partitions


def resources(request: Request, host: Host) -> Sequence[AnyResource]:
    options = request.options
    listed = [DeclaredPartition.parse(fields) for fields in options.get("partitions", ())]
    present = options.get("state", "present") == "present"
    requests = listed if present else _remaining(host, listed)
    partitions = Partitions(host, requests, ask_kubelet=present)
    return [
        partitions,
        BootPartitions(host, partitions),
        *partition_followers(host),
        BootUnit(host, "cpusets", needed=bool(requests)),
    ]


def boot_resources(host: Host) -> Sequence[AnyResource]:
    """One for each partition, so that a CPU that has gone offline costs only its own."""
    recorded = map(_as_declared, records.load(host))
    return [Partitions(host, [each], ask_kubelet=False, at_boot=True, name=each.label) for each in recorded]


def _remaining(host: Host, removed: Sequence[DeclaredPartition]) -> list[DeclaredPartition]:
    """Return the partitions that `state: absent` leaves: none, if it names none."""
    gone = {slice_name(request.name) for request in removed}
    return [_as_declared(partition) for partition in records.load(host) if gone and partition.slice not in gone]


def _as_declared(partition: Partition) -> DeclaredPartition:
    return DeclaredPartition(partition.name, partition.isolation, partition.cpus)
