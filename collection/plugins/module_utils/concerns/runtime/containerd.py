"""containerd: its CRI plugin has the runtimes, and takes a change only at a restart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from ...core.errors import NodeFault, Unsupported
from . import cri, kubelet
from .config_file import Key, TomlFile, nested
from .containerd_files import DUMP, NEW_FILE_VERSION, ContainerdFiles, disabling_cri
from .declaration import DeclaredRuntime
from .engine import Daemon, Engine, KeyPaths
from .ledger import Claim, Files, Purpose, claims_to_reach
from .settings import NVIDIA, RUNC, EngineSettings, Runtime
from .spelling import setting, spelt


class Containerd(Engine):
    name = "containerd"
    usual_config = "/etc/containerd/config.toml"
    config_flag = ("config", "c")
    file_type = TomlFile
    program_key = ("options", "BinaryName")

    def sources(self) -> Files:
        return self._files.read()

    def targets(self, files: Files) -> Sequence[str]:
        """Before 2.1, the last file with a table for the plugin replaces all the earlier ones' settings for it."""
        return list(dict.fromkeys([self.config_path, *reversed(self._files.cri_tables(files))]))

    def key_paths(self, files: Files, target: str) -> KeyPaths:
        return KeyPaths(*(self._key(files, target, *key) for key in (cri.RUNTIMES, cri.DEFAULT_NAME, ("enable_cdi",))))

    def effective(self, files: Files) -> EngineSettings:
        plugin = self._plugin(files)
        defined = {name for path in files for name in files[path].table(self._key(files, path, *cri.RUNTIMES))}
        return plugin.settings(defined)

    def ask(self) -> Daemon:
        dump = self._files.merged(self.sources()).data
        state = self.service.path("state") or setting(dump, "state") or "/run/containerd"
        containers = len(list(self.host.path(state).glob("io.containerd.runtime.*/*/*")))
        socket = (
            self.service.path("address", "a")
            or setting(dump, "plugins", "io.containerd.server.v1.grpc", "address")
            or setting(dump, "grpc", "address")
            or "/run/containerd/containerd.sock"
        )
        return Daemon(None, containers, self._failures(socket) if self._ctr else (), socket)

    def require_supported(self, files: Files, declared: DeclaredRuntime) -> None:
        if self._plugin(files).is_disabled:
            raise Unsupported(
                "disabled_plugins turns off the CRI plugin, the only part of containerd that has runtimes",
                where=[*disabling_cri(files), self.config_path][0],
                remedy="Take it off that list. If this containerd only serves Docker, declare `engine: docker`.",
            )
        if self._kubelet_driver and declared.cgroup_driver not in (None, self._kubelet_driver.value):
            raise NodeFault(
                f"kubelet uses the {self._kubelet_driver.value} cgroup driver,"
                " and pods crash under a runtime that uses another",
                where=self._kubelet_driver.place,
                remedy="Leave `cgroup_driver` out, or change kubelet first.",
            )

    def shortfalls(self, settings: EngineSettings, declared: DeclaredRuntime) -> list[str]:
        found, driver = super().shortfalls(settings, declared), self._cgroup_driver(settings, declared)
        if settings.has_nvidia and settings.runtimes[NVIDIA].cgroup_driver != driver:
            found.append(f"the nvidia runtime does not use the {driver} cgroup driver")
        if NVIDIA in settings.runtimes and settings.default != NVIDIA and _needs_plain(settings, declared, driver):
            found.append(f"the default runtime, {settings.default}, is not defined with the {driver} cgroup driver")
        return found

    def claims(self, files: Files, target: str, settings: EngineSettings, declared: DeclaredRuntime) -> Iterable[Claim]:
        file, plugin, keys = files[target], self._plugin(files), self.key_paths(files, target)
        driver = self._cgroup_driver(settings, declared)
        if not file.data:
            yield Claim(target, ("version",), NEW_FILE_VERSION, Purpose.GROUNDWORK)
        # In containerd 1, naming any runtime removes the built-in runc.
        loses_runc = not file.table(keys.runtimes) and not plugin.is_split
        if loses_runc:
            yield Claim(target, (*keys.runtimes, RUNC), cri.BUILT_IN_RUNC, Purpose.GROUNDWORK)
        yield from super().claims(files, target, settings, declared)
        if settings.has_nvidia and settings.runtimes[NVIDIA].cgroup_driver != driver:
            yield from self._driver_claims(files, target, NVIDIA, driver, Purpose.RUNTIME)
        if declared.default and "default" in plugin.old_runtimes:
            key = self._key(files, target, "containerd", cri.OLD_TABLES["default"], "runtime_type")
            yield Claim(target, key, "", Purpose.DEFAULT)
        if _needs_plain(settings, declared, driver) and not (loses_runc and settings.default == RUNC):
            yield from self._plain_default_claims(files, target, settings, driver)

    def nvidia_table(
        self, files: Files, target: str, settings: EngineSettings, declared: DeclaredRuntime
    ) -> dict[str, Any]:
        """nvidia-ctk would copy the default runtime, even kata, so it is shown only the one to copy."""
        plugin, version = self._plugin(files), min(self._files.version(files, target), cri.SPLIT_VERSION)
        driver, runtimes = self._cgroup_driver(settings, declared), (*cri.plugin_key(version), *cri.RUNTIMES)
        model = nested((*runtimes, RUNC), plugin.running(settings.model.table, "", driver))
        made = self.ctk_table(TomlFile.holding(target, {"version": version, **model}), runtimes)
        own = files[target].table((*self.key_paths(files, target).runtimes, NVIDIA))
        usable = own and plugin.type_of(own) in ("", *cri.PROGRAM_OPTIONS)
        present = settings.runtimes.get(NVIDIA, Runtime())
        program = present.program if present.runs_nvidia else setting(made, *self.program_key)
        return plugin.running(own if usable else made, program, driver)

    def plain_runtime(self, settings: EngineSettings) -> str:
        return settings.plain_name or RUNC

    def warnings(self, settings: EngineSettings) -> Iterable[str]:
        name = settings.plain_name
        driver = settings.runtimes[name].cgroup_driver if name else None
        if driver and (stated := self._kubelet_driver) and driver != stated.value:
            yield f"kubelet uses the {stated.value} cgroup driver and containerd's {name} runtime does not."

    def unverified(self, settings: EngineSettings, daemon: Daemon | None, declared: DeclaredRuntime) -> Iterable[str]:
        if self._files.predicted:
            yield f"`{DUMP}` is not available on the node, so the settings are worked out from the files alone."
        if daemon and not self._ctr:
            yield "`ctr` is not on the node, so farfleet cannot tell whether containerd's CRI plugin runs. Install it."
        if declared.cdi and settings.cdi is None:
            yield "containerd supports CDI devices only from version 1.7 on."
        default = settings.runtimes.get(settings.default)
        # kata and gVisor have no such driver, and are meant to be of another type.
        if default and default.cgroup_driver and default.flaw:
            yield f"The default runtime, {settings.default}, {default.flaw}. Make its type {cri.RUNC_V2}."
        # Under containerd 2, a recent kubelet takes the default runtime's driver, whatever its own file says.
        elif default and default.is_plain and default.cgroup_driver != self._cgroup_driver(settings, declared):
            yield (
                f"The nvidia and {settings.default} runtimes have different cgroup drivers, so pods crash under one"
                f" of them. Set {cri.DRIVER_OPTION} in both to agree with kubelet."
            )

    def _plain_default_claims(
        self, files: Files, target: str, settings: EngineSettings, driver: str
    ) -> Iterable[Claim]:
        """Define the runtime that takes nvidia's place as the default, with the driver that pods have had."""
        keys, name = self.key_paths(files, target), self.plain_runtime(settings)
        if settings.default not in (NVIDIA, name):
            yield Claim(target, keys.default, name, Purpose.NOT_DEFAULT)
        runtime = settings.runtimes.get(name)
        if runtime is None or runtime.built_in or runtime.flaw:
            own = files[target].table((*keys.runtimes, name))
            table = self._plugin(files).running(own or settings.runtimes.get(NVIDIA, Runtime()).table, "", driver)
            yield from claims_to_reach(files[target], (*keys.runtimes, name), table, Purpose.NOT_DEFAULT)
        elif runtime.cgroup_driver != driver:
            yield from self._driver_claims(files, target, name, driver, Purpose.NOT_DEFAULT)

    def _driver_claims(self, files: Files, target: str, name: str, driver: str, purpose: Purpose) -> Iterable[Claim]:
        """Every spelling is set, so that they go on agreeing."""
        runtime = (*self.key_paths(files, target).runtimes, name)
        options = (*runtime, *spelt(files[target].table(runtime), ("options",), self._plugin(files).spelling))
        table = files[target].table(options)
        for key in dict.fromkeys([self._plugin(files).spelling(table, cri.DRIVER_OPTION), *table]):
            if key.lower() == cri.DRIVER_OPTION.lower():
                yield Claim(target, (*options, key), driver == "systemd", purpose)

    def _cgroup_driver(self, settings: EngineSettings, declared: DeclaredRuntime) -> str:
        stated = self._kubelet_driver.value if self._kubelet_driver else declared.cgroup_driver
        nvidia = settings.runtimes.get(NVIDIA)
        # An nvidia runtime that has served no GPU pod shows least about the driver that pods need.
        in_use = nvidia if settings.has_nvidia or settings.default == NVIDIA else None
        followed = in_use, settings.model, settings.runtimes.get(settings.default), nvidia
        return stated or next((each.cgroup_driver for each in followed if each and each.cgroup_driver), "cgroupfs")

    def _failures(self, socket: str) -> tuple[str, ...]:
        """containerd stays up when a plugin fails, even the one that serves kubelet."""
        listing = self.host.query([str(self._ctr), "--address", str(self.host.path(socket)), "plugins", "ls"]).stdout
        statuses = {".".join(row[:2]): row[-1] for row in map(str.split, listing.splitlines()) if row}
        statuses.setdefault(cri.PLUGINS[2], "disabled")
        return tuple(f"plugin {name}" for name, status in statuses.items() if name in cri.PARTS and status != "ok")

    def _plugin(self, files: Files) -> cri.CriPlugin:
        return cri.CriPlugin(self._files.merged(files))

    def _key(self, files: Files, path: str, *key: str) -> Key:
        """Return a key of the CRI plugin's, as the file at `path` spells it."""
        plugin = cri.plugin_key(self._files.version(files, path))
        return spelt(files[path].data, (*plugin, *key), self._plugin(files).spelling)

    def _program(self, name: str) -> str | None:
        """A node may have two releases installed. The one that the service runs comes before the one on PATH."""
        started = self.service.program(self.name)
        beside = self.host.path(started).with_name(name) if started else None
        if beside and beside.is_file():
            return str(beside)
        return name if self.host.has_program(name) else None

    @cached_property
    def _ctr(self) -> str | None:
        return self._program("ctr")

    @cached_property
    def _files(self) -> ContainerdFiles:
        return ContainerdFiles(self.host, self.config_path, self._program(self.name))

    @cached_property
    def _kubelet_driver(self) -> kubelet.Stated | None:
        return kubelet.cgroup_driver(self.host)


def _needs_plain(settings: EngineSettings, declared: DeclaredRuntime, driver: str) -> bool:
    """Whether `default: false` has yet to provide a default runtime that pods can use."""
    default = settings.runtimes.get(settings.default)
    unfit = default is None or settings.default == NVIDIA or (default.built_in and default.cgroup_driver != driver)
    return declared.default is False and unfit
