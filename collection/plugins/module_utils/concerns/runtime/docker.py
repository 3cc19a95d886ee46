"""Docker: one JSON file, reloaded without touching containers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence

from ...core.errors import FarfleetError, Unsupported
from .config_file import ConfigFile, JsonFile
from .declaration import DeclaredRuntime
from .engine import NVIDIA, Daemon, Engine, EngineSettings, KeyPaths
from .ledger import Claim, Files, Purpose

KEYS = KeyPaths(runtimes=("runtimes",), default=("default-runtime",), program=("path",), cdi=("features", "cdi"))
CDI_SINCE = 25


class Docker(Engine):
    name = "docker"
    usual_config = "/etc/docker/daemon.json"
    config_flag = "--config-file"
    file_type = JsonFile
    keys = KEYS

    def effective(self, files: Files) -> EngineSettings:
        file = files[self.config_path]
        runtimes = {name: str(file.get(("runtimes", name, "path")) or "") for name in file.table(KEYS.runtimes)}
        return EngineSettings({"runc": "", **runtimes}, file.get(KEYS.default) or "runc", file.get(KEYS.cdi) is True)

    def ask(self) -> Daemon:
        done = self.host.query(["docker", "info", "--format", "{{json .}}"], check=False)
        try:
            info = json.loads(done.stdout)
        except ValueError:
            info = {}
        # Some clients exit with 0 when the daemon does not answer.
        if done.returncode or not info.get("Runtimes"):
            raise FarfleetError(
                f"`docker info` got no answer: {' '.join(info.get('ServerErrors') or ()) or done.stderr.strip()}",
                where=self.unit(),
                remedy="See `journalctl -u docker` on the node.",
            )
        major = re.match(r"\d+", info.get("ServerVersion", ""))
        knows_cdi = major is not None and int(major[0]) >= CDI_SINCE and "CDISpecDirs" in info
        settings = EngineSettings(
            {name: runtime.get("path", "") for name, runtime in info["Runtimes"].items()},
            info["DefaultRuntime"],
            bool(info["CDISpecDirs"]) if knows_cdi else None,
        )
        return Daemon(settings, 0 if info.get("LiveRestoreEnabled") else info.get("ContainersRunning", 0))

    def ctk_source(self, files: Files, target: str) -> ConfigFile:
        # Docker accepts a blank file and null values; nvidia-ctk does not.
        return JsonFile(target, json.dumps({key: value for key, value in files[target].data.items() if value}))

    def require_supported(self, files: Files, declared: DeclaredRuntime) -> None:
        for flag, needed in (("--add-runtime", True), ("--default-runtime", declared.default is not None)):
            if needed and self.service.has_flag(flag):
                raise Unsupported(
                    f"dockerd is started with {flag}, and would not start again with that setting in its file too",
                    where=self.unit(),
                    remedy=f"Move the setting from the unit into {self.config_path}, and restart Docker.",
                )

    def reload_claims(self, files: Files, running: EngineSettings) -> Sequence[Claim]:
        """A reload leaves alone any setting that the file does not mention."""
        file, claims = files[self.config_path], []
        if NVIDIA in running.runtimes and file.get(KEYS.runtimes) is None:
            claims.append(Claim(file.path, KEYS.runtimes, {}, Purpose.RELOAD))
        if running.default == NVIDIA and not file.get(KEYS.default):
            claims.append(Claim(file.path, KEYS.default, "runc", Purpose.RELOAD))
        return claims

    def warnings(self, settings: EngineSettings, daemon: Daemon | None, declared: DeclaredRuntime) -> Iterable[str]:
        if declared.cdi and daemon and daemon.settings and daemon.settings.cdi is None:
            yield f"Docker takes CDI devices from version {CDI_SINCE} on. Until then, use `--runtime nvidia`."
