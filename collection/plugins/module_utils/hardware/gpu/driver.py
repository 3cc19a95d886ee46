"""How the library and programs of NVIDIA's driver are reached, wherever it is installed."""

from __future__ import annotations

import ctypes
from pathlib import Path

import pynvml

from ...core.errors import Unsupported
from ...core.host import Host
from ...system import driver_root
from ...system.driver_root import LIBRARY, OPERATOR_ROOT
from .nvml_queries import code_of

OPERATOR_TOOLKIT = "/usr/local/nvidia/toolkit"
NOT_READY = (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
WAIT_FOR_OPERATOR = "Wait until the node's nvidia-driver-daemonset pod is ready, and run again."


class NoDriver(Unsupported):
    """NVML cannot be started."""


class DriverAwaited(NoDriver):
    """The driver is not the host's own, and may yet arrive. A run that has rebooted the node waits for it."""

    def __init__(self, cause: str, *, remedy: str, where: str) -> None:
        super().__init__(cause, remedy=remedy, where=where)
        self.details["driver_awaited"] = True


def root(host: Host) -> str:
    """Return the folder that the driver is installed beneath, as the node sees it."""
    return driver_root.find(host) or "/"


def dev_root(host: Host) -> str:
    """Return the folder whose /dev has the device nodes. A driver container has its own."""
    folder = root(host)
    return folder if host.path(f"{folder}/dev").is_dir() else "/"


def start_nvml(host: Host) -> None:
    folder = driver_root.find(host)
    if folder is None:
        pynvml.nvmlInit()
        return
    try:
        # pynvml asks for the library by name, and the loader answers with the one that is already loaded.
        ctypes.CDLL(str(_library(host, folder)))
        pynvml.nvmlInit()
    except OSError as error:
        remedy = "Check that the driver in that folder is fully installed, and built for this machine."
        raise NoDriver(f"{LIBRARY} cannot be loaded: {error}", where=folder, remedy=remedy) from error
    except pynvml.NVMLError as error:
        if code_of(error) not in NOT_READY:
            raise
        remedy = WAIT_FOR_OPERATOR if folder == OPERATOR_ROOT else "Load this driver's kernel module, and run again."
        raise DriverAwaited(f"NVML could not start: {error}", where=folder, remedy=remedy) from error


def has_program(host: Host, name: str) -> bool:
    """For nvidia-smi and nvidia-ctk."""
    folder = driver_root.find(host) if name == "nvidia-smi" else OPERATOR_TOOLKIT
    return host.has_program(name) or bool(folder and driver_root.program(host, folder, name))


def command(host: Host, name: str, *arguments: str) -> list[str]:
    """Return the command that runs nvidia-smi or nvidia-ctk with this driver."""
    if name != "nvidia-smi":
        operators = None if host.has_program(name) else driver_root.program(host, OPERATOR_TOOLKIT, name)
        return [str(operators or name), *arguments]
    folder = driver_root.find(host)
    if folder is None:
        return [name, *arguments]
    library, program = _library(host, folder), driver_root.program(host, folder, name)
    if program and is_container(host, folder):
        # There it also makes the device nodes where containers are given them from.
        return ["chroot", str(host.path(folder)), name, *arguments]
    # LD_LIBRARY_PATH would bring in the folder's other libraries as well.
    return ["env", f"LD_PRELOAD={library}", str(program or name), *arguments]


def is_container(host: Host, folder: str) -> bool:
    """Whether the folder shows a running driver container, rather than only holding the driver's files."""
    return folder != "/" and host.path(f"{folder}/dev/nvidiactl").exists()


def _library(host: Host, folder: str) -> Path:
    if found := driver_root.library(host, folder):
        return found
    if folder == OPERATOR_ROOT:
        raise DriverAwaited("the GPU Operator has not installed its driver yet", where=folder, remedy=WAIT_FOR_OPERATOR)
    source = "" if host.driver_root else f" (the node remembers this one in {driver_root.RECORD.path})"
    raise DriverAwaited(
        f"there is no NVIDIA driver beneath this folder: none of its library folders has {LIBRARY}",
        where=folder,
        remedy=f"Wait until the driver is installed there, or set `farfleet_driver_root` to its folder{source}.",
    )
