"""The folder that holds NVIDIA's driver where it is not the host's own, as under the GPU Operator.

Nothing here opens the driver, so a process that keeps running may use it without blocking the driver's upgrade.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from ..core.host import MAX_LINKS, Host
from ..core.store import StateFile

# The Operator's driver container mounts its own files here, once it has loaded the kernel module.
OPERATOR_ROOT = "/run/nvidia/driver"
# The kubelet makes these for the Operator's pods, before any driver is there.
OPERATOR_DIRS = (OPERATOR_ROOT, "/run/nvidia/validations")
KERNEL_MODULE = "/sys/module/nvidia"
LIBRARY = "libnvidia-ml.so.1"
# Plain lib comes late, because Red Hat keeps the 32-bit library there.
LIBRARY_DIRS = (
    *("/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"),
    *("/lib64", "/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu"),
    *("/usr/lib", "/lib", ""),
)
PROGRAM_DIRS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin", "")
# For whatever runs without the inventory: the boot unit, the runner, `farfleet run` and pulls.
RECORD = StateFile("driver")


def find(host: Host) -> str | None:
    """Return where the driver is, or is expected to arrive. None means the host's own, which wins if it works."""
    if host.driver_root:
        return None if host.driver_root == "/" else host.driver_root
    known = remembered(host)
    found = next((root for root in (known, OPERATOR_ROOT) if root and library(host, root)), known)
    if host.has_program("nvidia-smi"):
        return found if found and not _own_driver_works(host) else None
    return found or (OPERATOR_ROOT if any(host.path(folder).is_dir() for folder in OPERATOR_DIRS) else None)


def _own_driver_works(host: Host) -> bool:
    """The Operator's own test. An old package may have left nvidia-smi behind."""
    return not host.query(["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"], check=False).returncode


def remembered(host: Host) -> str | None:
    record = RECORD.load(host)
    with RECORD.parsing("the record of the driver's folder", "Remove the file, and run site.yml."):
        if record and not record["root"].startswith("/"):
            raise ValueError(record["root"])
        return str(record["root"]) if record else None


def remember(host: Host, root: str | None) -> None:
    RECORD.save(host, {"root": root} if root else {})


def remember_named(host: Host) -> None:
    """Keep what `farfleet_driver_root` says, unless no driver is there."""
    if host.driver_root and ((root := find(host)) is None or library(host, root)):
        remember(host, root)


def library(host: Host, root: str) -> Path | None:
    return _file(host, root, LIBRARY, LIBRARY_DIRS)


def program(host: Host, root: str, name: str) -> Path | None:
    return _file(host, root, name, PROGRAM_DIRS)


def _file(host: Host, root: str, name: str, folders: tuple[str, ...]) -> Path | None:
    # Its absolute links were made inside a container, and must not lead out to the host's files.
    inside = Host(host.path(root), read_only=True)
    for folder in folders:
        # The root may be unmounted at any moment.
        with suppress(OSError):
            path = inside.path(f"{folder}/{name}")
            for _ in range(MAX_LINKS):
                if path.is_symlink() and os.path.isabs(target := os.readlink(path)):
                    path = inside.path(target.removeprefix(f"{root}/"))
                elif path.is_file():
                    return path
                else:
                    break
    return None


def identity(host: Host, root: str) -> str | None:
    """Return a word that changes whenever the driver is installed or loaded anew; None while it cannot be used."""
    with suppress(OSError):
        if path := library(host, root):
            file, module = path.stat(), host.path(KERNEL_MODULE).stat()
            return f"{file.st_dev}-{file.st_ino}-{file.st_ctime_ns}-{module.st_ino}"
    return None
