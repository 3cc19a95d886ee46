"""The node's CPUs and partitions, for node_info and whatever builds on them."""

from __future__ import annotations

from typing import Any

from ...core.errors import InvalidInput
from ...core.host import Host
from . import cgroups, cpulist, records
from .partitions import Partition
from .topology import Core, cpus_of, read_topology


def describe(host: Host) -> dict[str, Any]:
    topology = read_topology(host)
    nodes: dict[int, list[Core]] = {}
    sockets: dict[int, list[Core]] = {}
    for core in topology.cores:
        nodes.setdefault(core.node, []).append(core)
        sockets.setdefault(core.socket, []).append(core)
    return {
        "online": cpulist.render(topology.online),
        "cores": len(topology.cores),
        "threads_per_core": max((len(core.cpus) for core in topology.cores), default=0),
        "sockets": [
            {"id": socket, "cpus": cpulist.render(cpus_of(cores)), "cores": len(cores)}
            for socket, cores in sorted(sockets.items())
        ],
        "numa_nodes": [{"id": node, "cpus": cpulist.render(cpus_of(cores))} for node, cores in sorted(nodes.items())],
        "cgroup_version": cgroups.version(host),
        "system_cpus": cpulist.render(cgroups.system_cpus(host) or topology.online),
        "partitions": [
            {**partition.as_record(), "slice": partition.slice, "in_effect": _in_effect(host, partition)}
            for partition in records.load(host)
        ],
    }


def partition_named(host: Host, name: str) -> Partition:
    """Return a partition that work can be started in, by its `slice`."""
    known = {partition.name: partition for partition in records.load(host)}
    if name not in known or not _in_effect(host, known[name]):
        raise InvalidInput(
            f"it is not in effect on this node (recorded partitions: {', '.join(known) or 'none'})",
            where=f"partition {name}",
            remedy="Declare it in `farfleet_cpusets` and converge the node.",
        )
    return known[name]


def _in_effect(host: Host, partition: Partition) -> bool:
    cgroup = cgroups.read_cgroup(host, partition.slice)
    return cgroup is not None and cgroup.grants(partition)
