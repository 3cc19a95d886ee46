"""containerd: a TOML file and its imports, which each release merges differently, so `config dump` is asked."""

from __future__ import annotations

import posixpath
import re
import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core.errors import InvalidInput, Unsupported
from .config_file import ConfigFile, Key, TomlFile, merged
from .declaration import DeclaredRuntime
from .engine import NVIDIA, Daemon, Engine, EngineSettings, KeyPaths
from .ledger import Claim, Files, Purpose

# The plugin that holds the runtimes, by the file's version.
CRI_PLUGINS = {1: "cri", 2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}
# Every supported release reads this one.
NEW_FILE_VERSION = 2
RUNC = {"runtime_type": "io.containerd.runc.v2"}
SYSTEMD_CGROUP = ("options", "SystemdCgroup")
# In order of precedence: kubeadm's flags, then kubeadm's and Kubespray's configuration.
KUBELET_FILES = (
    "/var/lib/kubelet/kubeadm-flags.env",
    "/var/lib/kubelet/config.yaml",
    "/etc/kubernetes/kubelet-config.yaml",
)
KUBELET_DRIVER = re.compile(r"""^[^#\n]*?(?:--cgroup-driver[= ]|cgroupDriver"?: *)["']?(systemd|cgroupfs)""", re.M)
DUMP = "containerd config dump"
DISTRIBUTIONS = {"k3s": "k3s", "rke2": "RKE2"}


class Containerd(Engine):
    name = "containerd"
    usual_config = "/etc/containerd/config.toml"
    config_flag = "--config|-c"
    file_type = TomlFile

    def sources(self) -> Files:
        found = {self.config_path: self.read(self.config_path)}
        pending = list(found.values())
        while pending:
            for path in self._imported_by(pending.pop(0)):
                if path not in found:
                    found[path] = self.read(path)
                    pending.append(found[path])
        return found

    def targets(self, files: Files) -> Sequence[str]:
        """Before 2.1, the last file with a table for the plugin replaces all the earlier ones' settings for it."""
        return list(dict.fromkeys([self.config_path, *reversed(self._configuring_cri(files))]))

    def key_paths(self, files: Files, target: str) -> KeyPaths:
        return _key_paths(self._version(files, target))

    def effective(self, files: Files) -> EngineSettings:
        dump = self._merged(files)
        keys = _key_paths(dump.data.get("version", 1))
        runtimes = {name: (*keys.runtimes, name) for name in dump.table(keys.runtimes)}
        return EngineSettings(
            {name: str(dump.get((*key, *keys.program)) or "") for name, key in runtimes.items()},
            dump.get(keys.default) or "runc",
            dump.get(keys.cdi),
            {name: "systemd" if dump.get((*key, *SYSTEMD_CGROUP)) else "cgroupfs" for name, key in runtimes.items()},
        )

    def ask(self) -> Daemon:
        main = self.read(self.config_path)
        state = self.host.path(main.get(("state",)) or "/run/containerd")
        containers = len(list(state.glob("io.containerd.runtime.*/*/*")))
        if not self.host.has_program("ctr"):
            return Daemon(None, containers)
        # containerd stays up when a plugin fails, even the one that serves kubelet.
        socket = self.host.path(main.get(("grpc", "address")) or "/run/containerd/containerd.sock")
        listing = self.host.query(["ctr", "--address", str(socket), "plugins", "ls"]).stdout
        failed = [".".join(line.split()[:2]) for line in listing.splitlines() if line.rstrip().endswith(" error")]
        return Daemon(None, containers, tuple(f"plugin {name}" for name in failed if "cri" in name.split(".")))

    def ctk_source(self, files: Files, target: str) -> ConfigFile:
        """Merge the files: the runtime that nvidia-ctk clones may be in any, and a copy must not import real files."""
        version = self._version(files, target)
        tables = [files[path].table(_plugin(self._version(files, path))) for path in (*files, target)]
        return TomlFile.holding(target, {"version": version, "plugins": {_plugin(version)[1]: merged(tables)}})

    def require_supported(self, files: Files, declared: DeclaredRuntime) -> None:
        for folder, distribution in DISTRIBUTIONS.items():
            generated = f"/var/lib/rancher/{folder}/agent/etc/containerd/config.toml"
            if self.host.path(generated).exists():
                raise Unsupported(
                    f"{distribution} writes this file afresh at each start, so farfleet does not edit it",
                    where=generated,
                    remedy=f"{distribution} finds the nvidia runtime by itself: declare `engine: none` to keep the "
                    f"toolkit and CDI, restart {distribution}, and give pods `runtimeClassName: nvidia` or set its "
                    "`default-runtime`. Other settings belong in config-v3.toml.tmpl or config.toml.tmpl there.",
                )
        for file in files.values():
            if set(_texts(file, "disabled_plugins")) & set(CRI_PLUGINS.values()):
                raise Unsupported(
                    "disabled_plugins turns off the CRI plugin, the only part of containerd that has runtimes",
                    where=file.path,
                    remedy="Take it off that list. If this containerd only serves Docker, declare `engine: docker`.",
                )
        if self._kubelet and declared.cgroup_driver not in (None, self._kubelet[1]):
            raise InvalidInput(
                f"kubelet uses the {self._kubelet[1]} cgroup driver, and pods crash under a runtime that differs",
                where=self._kubelet[0],
                remedy="Leave `cgroup_driver` out, or change kubelet first.",
            )

    def shortfalls(self, settings: EngineSettings, declared: DeclaredRuntime) -> list[str]:
        found, driver = super().shortfalls(settings, declared), self._cgroup_driver(settings, declared)
        if driver and settings.cgroup_drivers.get(NVIDIA, driver) != driver:
            found.append(f"the nvidia runtime does not use the {driver} cgroup driver")
        return found

    def claims(self, files: Files, target: str, settings: EngineSettings, declared: DeclaredRuntime) -> Iterable[Claim]:
        keys = self.key_paths(files, target)
        if not files[target].data:
            yield Claim(target, ("version",), NEW_FILE_VERSION, Purpose.GROUNDWORK)
        # In containerd 1, naming any runtime removes the built-in runc.
        if not files[target].table(keys.runtimes) and self._merged(files).data.get("version", 1) < 3:
            yield Claim(target, (*keys.runtimes, "runc"), RUNC, Purpose.GROUNDWORK)
        yield from super().claims(files, target, settings, declared)
        driver = self._cgroup_driver(settings, declared)
        if driver and (not settings.has_nvidia or settings.cgroup_drivers[NVIDIA] != driver):
            yield Claim(target, (*keys.runtimes, NVIDIA, *SYSTEMD_CGROUP), driver == "systemd", Purpose.RUNTIME)

    def warnings(self, settings: EngineSettings, daemon: Daemon | None, declared: DeclaredRuntime) -> Iterable[str]:
        if any(dump.path != DUMP for dump in self._dumps.values()):
            yield f"`{DUMP}` is not available on the node, so the settings are worked out from the files alone."
        if declared.cdi and settings.cdi is None:
            yield "containerd takes CDI devices from version 1.7 on."
        if self._kubelet and settings.cgroup_drivers.get("runc", self._kubelet[1]) != self._kubelet[1]:
            yield f"kubelet uses the {self._kubelet[1]} cgroup driver and containerd's runc runtime does not."

    def _cgroup_driver(self, settings: EngineSettings, declared: DeclaredRuntime) -> str | None:
        if declared.cgroup_driver or self._kubelet:
            return self._kubelet[1] if self._kubelet else declared.cgroup_driver
        return None if NVIDIA in settings.runtimes else settings.cgroup_drivers.get(settings.default)

    @cached_property
    def _kubelet(self) -> tuple[str, str] | None:
        """The file that states kubelet's cgroup driver, and the driver."""
        stated = ((path, KUBELET_DRIVER.search(self.host.read(path) or "")) for path in KUBELET_FILES)
        return next(((path, found[1]) for path, found in stated if found), None)

    def _imported_by(self, file: ConfigFile) -> Iterable[str]:
        for entry in _texts(file, "imports"):
            pattern = posixpath.normpath(posixpath.join(posixpath.dirname(file.path), entry))
            if "*" in pattern:
                matches = sorted(self.host.root.glob(pattern.lstrip("/")))
                yield from (f"/{path.relative_to(self.host.root)}" for path in matches)
            elif self.host.path(pattern).exists():
                yield pattern
            else:
                raise InvalidInput(
                    f"it imports {pattern}, which is missing, so containerd would not start",
                    where=file.path,
                    remedy="Restore that file, or take it out of `imports`.",
                )

    def _version(self, files: Files, path: str) -> int:
        main = files[self.config_path].data
        version = files[path].data.get("version", main.get("version", 1 if main else NEW_FILE_VERSION))
        if not isinstance(version, int) or version < 1:
            raise InvalidInput(f"version {version!r} is not one of containerd's", where=path, remedy="Use 2 or 3.")
        return version

    def _configuring_cri(self, files: Files) -> list[str]:
        return [path for path, file in files.items() if file.get(_plugin(self._version(files, path))) is not None]

    @cached_property
    def _dumps(self) -> dict[tuple[ConfigFile, ...], ConfigFile]:
        return {}

    def _merged(self, files: Files) -> ConfigFile:
        content = tuple(files.values())
        if content not in self._dumps:
            # Parse the files first, so that an error names the real path and not the copy's.
            configuring = self._configuring_cri(files)
            dump = self._dump(files) if self.host.has_program("containerd") else None
            self._dumps[content] = dump if dump and dump.data else self._predict(files, configuring)
        return self._dumps[content]

    def _dump(self, files: Files) -> ConfigFile:
        with tempfile.TemporaryDirectory(prefix="farfleet-") as scratch:
            for path, file in files.items():
                imports = [scratch + entry if entry.startswith("/") else entry for entry in _texts(file, "imports")]
                copy = Path(scratch + path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(file.with_value(("imports",), imports or None).text or "", "utf-8")
            argv = ["containerd", "--config", scratch + self.config_path, "config", "dump"]
            done = self.host.query(argv, check=False)
        if done.returncode:
            raise InvalidInput(
                f"containerd rejects its configuration: {done.stderr.strip().replace(scratch, '')}",
                where=self.config_path,
                remedy="Correct it and run again.",
            )
        return TomlFile(DUMP, done.stdout)

    def _predict(self, files: Files, configuring: Sequence[str]) -> ConfigFile:
        """containerd is not installed yet, or prints nothing: assume the stricter way of merging."""
        last = configuring[-1] if configuring else self.config_path
        version = self._version(files, last)
        built_in: dict[str, Any] = {"enable_cdi": False, "containerd": {"runtimes": {"runc": RUNC}}}
        table = merged([built_in, files[last].table(_plugin(version))])
        return TomlFile.holding(last, {"version": version, "plugins": {_plugin(version)[1]: table}})


def _plugin(version: int) -> Key:
    return "plugins", CRI_PLUGINS[min(version, max(CRI_PLUGINS))]


def _key_paths(version: int) -> KeyPaths:
    plugin = _plugin(version)
    return KeyPaths(
        runtimes=(*plugin, "containerd", "runtimes"),
        default=(*plugin, "containerd", "default_runtime_name"),
        program=("options", "BinaryName"),
        cdi=(*plugin, "enable_cdi"),
    )


def _texts(file: ConfigFile, name: str) -> list[str]:
    values = file.data.get(name, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise InvalidInput(f"{name} is not a list of strings", where=file.path, remedy="Correct it and run again.")
    return values
