"""The node's cores, NUMA nodes and cards, as sysfs describes them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ...core.host import Host
from . import cpulist
from .cpulist import Cpus

CPU_DIR = "/sys/devices/system/cpu"
NODE_DIR = "/sys/devices/system/node"
PCI_DIR = "/sys/bus/pci/devices"


@dataclass(frozen=True)
class Core:
    """A physical core: its online SMT siblings, and where it sits."""

    cpus: Cpus
    node: int
    socket: int


@dataclass(frozen=True)
class Topology:
    # In the order of their lowest CPU.
    cores: tuple[Core, ...]
    # The NUMA nodes that have memory, or have no CPUs and may get some.
    memory_nodes: frozenset[int]
    # CPUs that `isolcpus=` took from the scheduler at boot.
    isolated: Cpus = frozenset()

    @property
    def online(self) -> Cpus:
        return cpus_of(self.cores)

    def whole_cores(self, cpus: Cpus) -> list[Core]:
        return [core for core in self.cores if core.cpus <= cpus]

    def with_siblings(self, cpus: Cpus) -> Cpus:
        return cpus_of(core for core in self.cores if core.cpus & cpus)

    def memory_for(self, cpus: Cpus) -> frozenset[int]:
        """Return the memory nodes for these CPUs: all of them, if one of the CPUs has no local memory.

        Nodes without CPUs are always included. On Grace they are the GPUs' own memory, which CUDA must reach.
        """
        local = frozenset(core.node for core in self.cores if core.cpus & cpus)
        without_cpus = self.memory_nodes - {core.node for core in self.cores}
        return local | without_cpus if local <= self.memory_nodes else self.memory_nodes


def cpus_of(cores: Iterable[Core]) -> Cpus:
    return cpulist.union(core.cpus for core in cores)


def read_topology(host: Host) -> Topology:
    """Return the online cores: none where sysfs is not mounted."""
    online = cpulist.read(host, f"{CPU_DIR}/online")
    nodes = [int(folder.name.removeprefix("node")) for folder in host.path(NODE_DIR).glob("node[0-9]*")]
    node_of = {cpu: node for node in nodes for cpu in cpulist.read(host, f"{NODE_DIR}/node{node}/cpulist")}
    cores, seen = [], set[int]()
    for cpu in sorted(online):
        if cpu not in seen:
            folder = f"{CPU_DIR}/cpu{cpu}/topology"
            siblings = cpulist.read(host, f"{folder}/core_cpus_list") or cpulist.read(
                host, f"{folder}/thread_siblings_list"
            )
            socket = int(host.read(f"{folder}/physical_package_id") or 0)
            cores.append(Core(siblings & online | {cpu}, node_of.get(cpu, 0), socket))
            seen |= siblings
    memory_nodes = cpulist.read(host, f"{NODE_DIR}/has_memory") or frozenset(core.node for core in cores)
    memory_nodes |= set(nodes) - set(node_of.values())
    return Topology(tuple(cores), memory_nodes, cpulist.read(host, f"{CPU_DIR}/isolated"))


def cpus_near(host: Host, pci_address: str) -> Cpus:
    """Return the CPUs that are local to a card, and so to its MIG devices: none if the firmware gives no NUMA node."""
    node = int(host.read(f"{PCI_DIR}/{pci_address}/numa_node") or -1)
    if node < 0:
        return frozenset()
    local = cpulist.read(host, f"{PCI_DIR}/{pci_address}/local_cpulist")
    return local or cpulist.read(host, f"{NODE_DIR}/node{node}/cpulist")


def take_cores(free: Iterable[Core], count: int, near: Cpus = frozenset()) -> list[Core]:
    """Choose `count` cores, or all if there are fewer: those `near` first, on as few NUMA nodes as will do.

    Within a node the highest go first, since interrupts and daemons gather on the lowest.
    """
    groups: dict[tuple[bool, int], list[Core]] = {}
    for core in sorted(free, key=lambda core: -min(core.cpus)):
        groups.setdefault((bool(core.cpus & near), core.node), []).append(core)
    best_first = sorted(groups, key=lambda key: (key[0], len(groups[key]), key[1]), reverse=True)
    return [core for key in best_first for core in groups[key]][:count]
