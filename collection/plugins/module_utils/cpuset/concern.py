"""The cpuset module: named CPU partitions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..boot.unit import BootUnit
from ..converge import AnyResource
from ..host import Host
from ..schedulers.concern import partition_followers
from ..steps import Policy
from . import records
from .model import Partition, Request, slice_name
from .resources import Partitions, Record


def resources(options: Mapping[str, Any], host: Host, policy: Policy) -> Sequence[AnyResource]:
    listed = [Request.parse(fields) for fields in options.get("partitions", ())]
    present = options.get("state", "present") == "present"
    requests = listed if present else _remaining(host, listed)
    partitions = Partitions(host, requests, ask_kubelet=present)
    return [
        partitions,
        Record(host, partitions),
        *partition_followers(host),
        BootUnit(host, "cpuset", needed=bool(requests)),
    ]


def boot_resources(host: Host) -> Sequence[AnyResource]:
    """One for each partition, so that a CPU that has gone offline costs only its own."""
    return [Partitions(host, [_as_it_is(each)], ask_kubelet=False, at_boot=True) for each in records.load(host)]


def _remaining(host: Host, removed: Sequence[Request]) -> list[Request]:
    """With none named, all go."""
    gone = {slice_name(request.name) for request in removed}
    return [_as_it_is(partition) for partition in records.load(host) if gone and partition.slice not in gone]


def _as_it_is(partition: Partition) -> Request:
    return Request(partition.name, partition.isolation, partition.cpus)
