"""nvidia-container-runtime's own file. That program hands each container to runc or crun, which it must find."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from ...core.errors import NodeFault
from ...core.host import SYSTEM_PROGRAM_DIRS, Host
from ...hardware.gpu import driver
from .config_file import ConfigFile, dotted
from .ledger import Claim, Purpose
from .settings import EngineSettings

PATH = "/etc/nvidia-container-runtime/config.toml"
CANDIDATES = ("nvidia-container-runtime", "runtimes")
USUAL_CANDIDATES = ("runc", "crun")
DRIVER_ROOT = ("nvidia-container-cli", "root")


def low_level_claim(host: Host, file: ConfigFile, settings: EngineSettings) -> Claim | None:
    """List the engine's own runc or crun, unless another is found: running containers depend on that one."""
    program = settings.runtimes[settings.plain_name].program if settings.plain_name else ""
    if not posixpath.isabs(program):
        return None
    listed = _candidates(file)
    places = [posixpath.join(folder, name) for name in listed for folder in SYSTEM_PROGRAM_DIRS]
    if program in places or any(host.path(place).exists() for place in places):
        return None
    return Claim(PATH, CANDIDATES, [program, *listed], Purpose.RUNTIME)


def unverified(host: Host, file: ConfigFile) -> Iterator[str]:
    root = driver.root(host)
    if root != "/" and posixpath.normpath(str(file.get(DRIVER_ROOT) or "/")) != posixpath.normpath(root):
        yield (
            f"The driver is under {root}, where nvidia-container-runtime does not look."
            f" Set {dotted(DRIVER_ROOT)} to that folder in {PATH}."
        )


def _candidates(file: ConfigFile) -> list[str]:
    listed = file.get(CANDIDATES)
    if listed is None:
        return list(USUAL_CANDIDATES)
    if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
        raise NodeFault(
            f"{dotted(CANDIDATES)} is not a list of strings",
            where=PATH,
            remedy='Write it as ["runc", "crun"], and run again.',
        )
    return listed
