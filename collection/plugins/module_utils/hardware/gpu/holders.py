"""What can block or undo a change to a GPU: open device files, kernel modules and other MIG managers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...core.host import Host
from ...system.systemd import unit_of
from .model import Gpu, Process

DISPLAY_MODULE = "nvidia_drm"
MANAGER_UNIT = "nvidia-mig-manager.service"
# The kernel cuts a process's name to 15 characters.
MANAGER_PROGRAMS = {name[:15]: name for name in ("nvidia-mig-manager", "nvidia-mig-parted")}


def describe(host: Host, gpu: Gpu) -> str:
    """Return a clause that names the processes that have the GPU's device file open."""
    units = {process: unit_of(host, process.pid) for process in _handle_holders(host, gpu)}
    names = ", ".join(f"{process} of {unit}" if unit else str(process) for process, unit in units.items())
    return f"/dev/nvidia{gpu.minor} is held open by {names}" if names else "no process could be seen holding it open"


def _handle_holders(host: Host, gpu: Gpu) -> list[Process]:
    def holds(descriptor: Path) -> bool:
        with suppress(OSError):
            return os.readlink(descriptor).endswith(f"/dev/nvidia{gpu.minor}")
        return False

    holders = []
    for process, folder in _processes(host):
        with suppress(OSError):
            if process.pid != os.getpid() and any(map(holds, (folder / "fd").iterdir())):
                holders.append(process)
    return holders


def display_module_loaded(host: Host) -> bool:
    modules = (host.read("/proc/modules") or "").splitlines()
    return any(line.startswith(f"{DISPLAY_MODULE} ") for line in modules)


def competing_managers(host: Host) -> list[str]:
    """Name whatever would undo a layout that it did not make."""
    enabled = any(os.path.lexists(wants / MANAGER_UNIT) for wants in host.path("/etc/systemd/system").glob("*.wants"))
    running = [
        f"{MANAGER_PROGRAMS[process.name[:15]]} (pid {process.pid})"
        for process, _ in _processes(host)
        if process.name[:15] in MANAGER_PROGRAMS
    ]
    return [MANAGER_UNIT, *running] if enabled else running


def _processes(host: Host) -> Iterator[tuple[Process, Path]]:
    for folder in sorted(host.path("/proc").glob("[0-9]*")):
        # A process may end at any moment.
        with suppress(OSError):
            yield Process(int(folder.name), (folder / "comm").read_text(errors="replace").strip()), folder
