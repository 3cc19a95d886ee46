"""Why containers may not get their GPUs although the engine's files hold the declared settings."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from ...core.errors import FarfleetError, NodeFault
from ...system.systemd import Systemd
from . import cdi_foreign, kubelet, other_owners, toolkit_config
from .cdi_registry import FOLDERS, canonical
from .cdi_settings import Settings
from .declaration import DeclaredRuntime
from .engine import Daemon, Engine
from .ledger import Files
from .settings import NVIDIA, EngineSettings

# The toolkit's package puts the runtime's program here, beside nvidia-ctk.
PACKAGE_DIR = "/usr/bin"


def obstacles(engine: Engine, settings: EngineSettings, declared: DeclaredRuntime) -> Iterator[FarfleetError]:
    """Yield the site's own settings that would leave a change without effect."""
    if settings.rejections:
        yield NodeFault(
            f"the CRI plugin (io.containerd.grpc.v1.cri) cannot start: {' and '.join(settings.rejections)}",
            where=engine.config_path,
            remedy=f"Correct that here or in an imported file, and restart {engine.name}.",
        )
    if not declared.cdi or settings.cdi_folders is None:
        return
    folder = posixpath.dirname(Settings.read(engine.host).output)
    if folder not in map(canonical, settings.cdi_folders):
        yield NodeFault(
            f"{engine.name} does not look for CDI specifications in {folder}",
            where=engine.config_path,
            remedy=f"Add that folder to its list of them, and restart {engine.name}.",
        )


def of_daemon(engine: Engine, daemon: Daemon | None) -> Iterator[str]:
    if not Systemd(engine.host).present:
        yield (
            f"{engine.name} is configured, but counts as not running, because this node does not run systemd."
            " If it runs in another way, reload or restart it after a change."
        )
    elif daemon is None:
        yield f"{engine.unit()} is not running. It is configured, and uses the settings once it starts."
    if daemon is None:
        return
    if daemon.failures:
        yield (
            f"{engine.name} runs without its {' and '.join(daemon.failures)}, so it can start no pod."
            f" See `journalctl -u {engine.name}` on the node, and restart it once the cause is gone."
        )
    used = kubelet.engine_socket(engine.host) if daemon.socket else None
    if used and daemon.socket and canonical(used.value) != canonical(daemon.socket):
        yield (
            f"kubelet uses the engine at {used.value} ({used.place}), not this {engine.name} at {daemon.socket}."
            " Declare the engine that it uses."
        )


def of_files(engine: Engine, files: Files) -> Iterator[str]:
    """For a daemon that cannot be asked for its settings, and that farfleet has not restarted with them."""
    started = engine.service.start_time
    for path, file in files.items():
        if started and NVIDIA in (file.text or "") and engine.host.path(path).stat().st_mtime > started:
            yield f"{path} has changed since {engine.name} started, so it may lack the nvidia runtime. Restart it."


def of_program(engine: Engine, settings: EngineSettings, declared: DeclaredRuntime) -> Iterator[str]:
    host, program = engine.host, settings.nvidia_program or ""
    if posixpath.isabs(program) and posixpath.dirname(program) != PACKAGE_DIR and not host.path(program).exists():
        yield f"The nvidia runtime runs {program}, which is missing. Remove that runtime, and farfleet adds a new one."
    default = settings.runtimes.get(settings.default)
    if declared.default is False and default and default.runs_nvidia:
        yield (
            f"The default runtime, {settings.default}, runs {default.program} as the nvidia runtime does,"
            " so every container still gets NVIDIA's runtime. Have it run runc, or leave `default` out."
        )
    if not other_owners.operator_owns_runtime(host, settings, declared):
        yield from toolkit_config.unverified(host, engine.read(toolkit_config.PATH))


def of_cdi_folders(engine: Engine, settings: EngineSettings, declared: DeclaredRuntime) -> Iterator[str]:
    """Yield what goes wrong only because the engine reads other folders than the usual ones, or in another order."""
    folders = tuple(dict.fromkeys(map(canonical, settings.cdi_folders or FOLDERS)))
    if folders != FOLDERS:
        kept = [Settings.read(engine.host).output] if declared.cdi else []
        usual, own = (cdi_foreign.inspect(engine.host, each, kept).problems for each in (FOLDERS, folders))
        yield from (problem for problem in own if problem not in usual)
