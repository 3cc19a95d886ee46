"""Reads the kernel's cpusets. Only systemd writes them."""

from __future__ import annotations

from dataclasses import dataclass

from ...core.errors import Unsupported
from ...core.host import Host
from . import cpulist
from .cpulist import Cpus
from .partitions import Partition

CGROUP_DIR = "/sys/fs/cgroup"
NOMAD_SLICE = "nomad.slice"


@dataclass(frozen=True)
class Cgroup:
    """A child of the root cgroup."""

    # Its cpuset.cpus. Empty if it inherits its parent's CPUs.
    requested_cpus: Cpus
    cpus: Cpus
    memory_nodes: frozenset[int]
    # member, root or isolated; or, for one that the kernel rejected, `root invalid (reason)`.
    partition: str
    populated: bool

    @property
    def keeps_others_out(self) -> bool:
        return self.partition in ("root", "isolated")

    def grants(self, partition: Partition) -> bool:
        wanted = partition.cpus, partition.memory_nodes, partition.isolation.kernel_name
        return (self.cpus, self.memory_nodes, self.partition) == wanted


def version(host: Host) -> int | None:
    """Return the version of the hierarchy that systemd manages. A hybrid one counts as 1."""
    if host.path(f"{CGROUP_DIR}/cgroup.controllers").exists():
        return 2
    return 1 if any(host.path(CGROUP_DIR).glob("*")) else None


def require_cpuset_controller(host: Host) -> None:
    found = version(host)
    if found != 2:
        raise Unsupported(
            f"this node has {'cgroup v1' if found else 'no cgroups'}, and CPU partitions need cgroup v2",
            where=CGROUP_DIR,
            remedy="Boot the node with systemd.unified_cgroup_hierarchy=1 on the kernel command line.",
        )
    if "cpuset" not in (host.read(f"{CGROUP_DIR}/cgroup.controllers") or "").split():
        raise Unsupported(
            "cgroup v2 has no cpuset controller here",
            where=f"{CGROUP_DIR}/cgroup.controllers",
            remedy="Use Linux 5.0 or later, and check that no cgroup v1 mount or cgroup_disable= holds it.",
        )


def read_cgroup(host: Host, name: str) -> Cgroup | None:
    folder = f"{CGROUP_DIR}/{name}"
    if not host.path(folder).is_dir():
        return None
    # A requested NUMA node counts as granted while it has no memory: a GPU's has none until the driver loads.
    with_memory = cpulist.read(host, f"{CGROUP_DIR}/cpuset.mems.effective")
    empty_nodes = cpulist.read(host, f"{folder}/cpuset.mems") - with_memory
    return Cgroup(
        requested_cpus=cpulist.read(host, f"{folder}/cpuset.cpus"),
        cpus=cpulist.read(host, f"{folder}/cpuset.cpus.effective"),
        memory_nodes=cpulist.read(host, f"{folder}/cpuset.mems.effective") | empty_nodes,
        partition=(host.read(f"{folder}/cpuset.cpus.partition") or "member").strip(),
        populated="populated 1" in (host.read(f"{folder}/cgroup.events") or ""),
    )


def top_level(host: Host) -> dict[str, Cgroup]:
    names = sorted(path.parent.name for path in host.path(CGROUP_DIR).glob("*/cpuset.cpus"))
    return {name: cgroup for name in names if (cgroup := read_cgroup(host, name))}


def system_cpus(host: Host) -> Cpus:
    """Return the CPUs that no partition has taken: none without cgroup v2."""
    return cpulist.read(host, f"{CGROUP_DIR}/cpuset.cpus.effective")


def nomad_cpus(host: Host) -> Cpus:
    """Return the CPUs that a Nomad client claimed when it last started. The claim outlives the client."""
    return cpulist.read(host, f"{CGROUP_DIR}/{NOMAD_SLICE}/cpuset.cpus")
