"""A partition as systemd keeps it: a slice, and a service that makes the slice's cgroup a partition.

None of this reloads systemd. The unit files never vary, so they load on demand and stay valid; what does vary is
set with `systemctl set-property` or read from an environment file.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ...core.errors import FarfleetError, NotConverged
from ...core.host import Host
from ...hardware.cpu import cgroups, cpulist
from ...hardware.cpu.cgroups import CGROUP_DIR, Cgroup
from ...hardware.cpu.cpulist import Cpus, render
from ...hardware.cpu.partitions import UNIT_PREFIX, Isolation, Partition
from ...system.systemd import UNIT_DIR, Systemd

# Where `systemctl set-property` keeps what it sets.
CONTROL_DIR = "/etc/systemd/system.control"
MODE_DIR = "/etc/farfleet/cpusets"

SLICE_UNIT = """\
# Written by farfleet. `systemctl cat {slice}` also shows its CPUs.
[Unit]
Description=CPU partition {slice}
Wants={service}
"""
# A slice starts as a plain member. The service writes `member` first, because only that repairs an invalid partition.
SERVICE_UNIT = """\
# Written by farfleet.
[Unit]
Description=Set the isolation of {slice}
DefaultDependencies=no
BindsTo={slice}
After={slice}
StartLimitIntervalSec=0
CollectMode=inactive-or-failed

[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec=30
EnvironmentFile={mode_file}
StandardOutput=file:{cgroup}/cpuset.cpus.partition
StandardError=journal
ExecStart=/bin/echo member
ExecStart=/bin/echo $PARTITION
"""


@dataclass(frozen=True)
class Slice:
    """One partition's files and cgroup."""

    name: str
    # By path; None where the file is missing.
    files: Mapping[str, str | None]
    cgroup: Cgroup | None

    @property
    def cpus(self) -> Cpus:
        """The CPUs that it asks for now, or else would ask for if it started."""
        return self.cgroup.requested_cpus if self.cgroup else self._property("AllowedCPUs")

    @property
    def exists(self) -> bool:
        return self.cgroup is not None or any(text is not None for text in self.files.values())

    @property
    def populated(self) -> bool:
        return self.cgroup is not None and self.cgroup.populated

    @property
    def mode(self) -> str:
        return self.cgroup.partition if self.cgroup else "member"

    def as_partition(self) -> Partition:
        """Return the partition that the slice is set up as, whether or not the kernel grants it."""
        by_mode = {_mode_text(isolation): isolation for isolation in Isolation}
        isolation = by_mode.get(self.files[_mode_file(self.name)] or "", Isolation.SHARED)
        name = self.name.removeprefix(UNIT_PREFIX).removesuffix(".slice")
        memory_nodes = self.cgroup.memory_nodes if self.cgroup else self._property("AllowedMemoryNodes")
        return Partition(name, isolation, self.cpus, memory_nodes)

    def is_granted(self, partition: Partition) -> bool:
        return self.cgroup is not None and self.cgroup.grants(partition)

    def has_properties(self, partition: Partition) -> bool:
        saved = self._property("AllowedCPUs"), self._property("AllowedMemoryNodes")
        return saved == (partition.cpus, partition.memory_nodes) and self.cpus == partition.cpus

    def matches(self, partition: Partition) -> bool:
        written = all(self.files[path] == text for path, text in _files(partition).items())
        return written and self.has_properties(partition) and self.is_granted(partition)

    def is_same_as(self, other: Slice) -> bool:
        """Compare the setup alone, ignoring whether work runs in it."""
        idle = [each.cgroup and replace(each.cgroup, populated=False) for each in (self, other)]
        return self.files == other.files and idle[0] == idle[1]

    def _property(self, key: str) -> Cpus:
        path = _property_file(self.name, key)
        return cpulist.parse(" ".join(re.findall(rf"(?m)^{key}=(.*)", self.files[path] or "")), path)


def names_on_disk(host: Host) -> set[str]:
    return {path.name for path in host.path(UNIT_DIR).glob(f"{UNIT_PREFIX}*.slice")}


def read_slice(host: Host, name: str) -> Slice:
    return Slice(name, {path: host.read(path) for path in _paths(name)}, cgroups.read_cgroup(host, name))


def configure(host: Host, partition: Partition) -> None:
    """Do what is missing for the slice to run as `partition`."""
    name = partition.slice
    present = read_slice(host, name)
    put_files(host, _files(partition))
    if not partition.keeps_others_out and present.mode != "member":
        _run_service(partition, Systemd(host).restart)
    if not present.has_properties(partition) or not present.is_granted(partition):
        cpus, memory_nodes = render(partition.cpus), render(partition.memory_nodes)
        host.run(["systemctl", "set-property", name, f"AllowedCPUs={cpus}", f"AllowedMemoryNodes={memory_nodes}"])
    if present.cgroup is None:
        _run_service(partition, partial(Systemd(host).start, name))
    if partition.keeps_others_out and not read_slice(host, name).is_granted(partition):
        _run_service(partition, Systemd(host).restart)


def require_granted(host: Host, partition: Partition) -> None:
    """The kernel accepts a partition that it cannot honour, so it must be read back."""
    cgroup = cgroups.read_cgroup(host, partition.slice)
    if cgroup is None:
        found, remedy = "no such cgroup", f"See `journalctl -u {partition.slice}` for why systemd did not start it."
    elif not cgroup.grants(partition):
        found = f"`{cgroup.partition}` on {cpus_and_memory(cgroup)}"
        remedy = f"Look for another cgroup that claims these CPUs: grep . {CGROUP_DIR}/*/cpuset.cpus."
    else:
        return
    wanted = f"`{partition.isolation.kernel_name}` on {cpus_and_memory(partition)}"
    raise NotConverged(f"after the change, the kernel has {found}, not {wanted}", where=partition.slice, remedy=remedy)


def cpus_and_memory(holder: Partition | Cgroup) -> str:
    return f"CPUs {render(holder.cpus)} and memory nodes {render(holder.memory_nodes)}"


def remove(host: Host, name: str) -> None:
    present = read_slice(host, name)
    if present.mode != "member":
        # Otherwise the CPUs come back only some time after the cgroup has gone.
        shared = replace(present.as_partition(), isolation=Isolation.SHARED)
        put_files(host, _files(shared))
        _run_service(shared, Systemd(host).restart)
    if read_slice(host, name).populated:  # Stopping a slice kills what is in it.
        raise FarfleetError(
            "a process has just started in this slice, so it was not removed", where=name, remedy="Run again."
        )
    if present.cgroup:
        Systemd(host).stop(name)
    put_files(host, dict.fromkeys(_paths(name)))
    for folder in (f"{CONTROL_DIR}/{name}.d", MODE_DIR, os.path.dirname(MODE_DIR)):
        with suppress(OSError):
            host.path(folder).rmdir()


def put_files(host: Host, files: Mapping[str, str | None]) -> None:
    for path, text in files.items():
        host.put(path, text)


def _run_service(partition: Partition, job: Callable[[str], None]) -> None:
    service = _service(partition.slice)
    try:
        job(service)
    except FarfleetError as error:
        needs = "`isolation: isolated` needs Linux 6.1. " if partition.isolation is Isolation.ISOLATED else ""
        raise FarfleetError(
            f"it could not be made {partition.isolation.value}: {error.cause}",
            where=partition.slice,
            remedy=f"{needs}See `journalctl -u {service}`.",
        ) from error


def _files(partition: Partition) -> dict[str, str]:
    """The slice's own file marks it as farfleet's, so it is written first and removed last."""
    name = partition.slice
    fields = {"slice": name, "service": _service(name), "mode_file": _mode_file(name), "cgroup": f"{CGROUP_DIR}/{name}"}
    return {
        f"{UNIT_DIR}/{name}": SLICE_UNIT.format_map(fields),
        f"{UNIT_DIR}/{_service(name)}": SERVICE_UNIT.format_map(fields),
        _mode_file(name): _mode_text(partition.isolation),
    }


def _paths(name: str) -> list[str]:
    properties = [_property_file(name, key) for key in ("AllowedCPUs", "AllowedMemoryNodes")]
    return [*properties, _mode_file(name), f"{UNIT_DIR}/{_service(name)}", f"{UNIT_DIR}/{name}"]


def _service(name: str) -> str:
    return f"{name.removesuffix('.slice')}.service"


def _mode_file(name: str) -> str:
    return f"{MODE_DIR}/{name.removesuffix('.slice')}.env"


def _mode_text(isolation: Isolation) -> str:
    return f"PARTITION={isolation.kernel_name}\n"


def _property_file(name: str, key: str) -> str:
    return f"{CONTROL_DIR}/{name}.d/50-{key}.conf"
