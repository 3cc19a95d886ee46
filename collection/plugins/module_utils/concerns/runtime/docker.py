"""Docker: one JSON file, reloaded without touching containers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...core.errors import FarfleetError, NodeFault, Unsupported
from .config_file import JsonFile
from .declaration import DeclaredRuntime
from .engine import Daemon, Engine, KeyPaths
from .ledger import Claim, Files, Purpose
from .settings import NVIDIA, RUNC, EngineSettings, Runtime
from .spelling import setting, spellings, without

KEYS = KeyPaths(runtimes=("runtimes",), default=("default-runtime",), cdi=("features", "cdi"))
# dockerd does not start if a setting is both in its file and among its flags.
FLAGS = {"runtimes": "add-runtime", "default-runtime": "default-runtime", "features": "feature"}
CDI_SINCE = 25


class Docker(Engine):
    name = "docker"
    usual_config = "/etc/docker/daemon.json"
    config_flag = ("config-file",)
    file_type = JsonFile
    program_key = ("path",)

    def key_paths(self, files: Files, target: str) -> KeyPaths:
        return KEYS

    def effective(self, files: Files) -> EngineSettings:
        file = files[self.config_path]
        runtimes = {name: _runtime(file.table(("runtimes", name))) for name in file.table(KEYS.runtimes)}
        for name, _, program in (value.partition("=") for value in self._flagged("runtimes")):
            runtimes[name] = Runtime(program)
        folders = self.service.values("cdi-spec-dir") or file.get(("cdi-spec-dirs",))
        return EngineSettings(
            {RUNC: Runtime(built_in=True), **runtimes},
            [file.get(KEYS.default) or RUNC, *self._flagged("default-runtime")][-1],
            file.get(KEYS.cdi) is True or bool({"cdi", "cdi=true"}.intersection(self._flagged("features"))),
            None if folders is None else tuple(folders),
        )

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
            {name: _runtime(runtime) for name, runtime in info["Runtimes"].items()},
            info["DefaultRuntime"],
            bool(info["CDISpecDirs"]) if knows_cdi else None,
        )
        return Daemon(settings, 0 if info.get("LiveRestoreEnabled") else info.get("ContainersRunning", 0))

    def require_supported(self, files: Files, declared: DeclaredRuntime) -> None:
        file = files[self.config_path]
        for name in FLAGS:
            if misspelt := [key for key in spellings(file.data, name) if key != name]:
                raise NodeFault(
                    f"dockerd does not start or reload with the key {misspelt[0]!r}",
                    where=file.path,
                    remedy=f"Write it as {name!r}.",
                )

    def claims(self, files: Files, target: str, settings: EngineSettings, declared: DeclaredRuntime) -> Iterable[Claim]:
        for claim in super().claims(files, target, settings, declared):
            if self._flagged(claim.key[0]):
                raise Unsupported(
                    f"dockerd is started with --{FLAGS[claim.key[0]]}, and would not start again with that setting in"
                    " its file too",
                    where=self.unit(),
                    remedy=f"Move the setting from the unit into {self.config_path}, and restart Docker.",
                )
            yield claim

    def nvidia_table(
        self, files: Files, target: str, settings: EngineSettings, declared: DeclaredRuntime
    ) -> dict[str, Any]:
        """Docker refuses a path beside a runtimeType or its options."""
        made = self.ctk_table(JsonFile(target, "{}"), KEYS.runtimes)
        own = files[target].table((*KEYS.runtimes, NVIDIA))
        return {**without(own, "path", "runtimeType", "options"), "path": made["path"]} if own else made

    def reload_claims(self, files: Files, running: EngineSettings) -> Sequence[Claim]:
        """A reload leaves alone any setting that the file does not mention."""
        file, claims = files[self.config_path], []
        if NVIDIA in running.runtimes and file.get(KEYS.runtimes) is None:
            claims.append(Claim(file.path, KEYS.runtimes, {}, Purpose.RELOAD))
        if running.default == NVIDIA and not file.get(KEYS.default):
            claims.append(Claim(file.path, KEYS.default, RUNC, Purpose.RELOAD))
        return [claim for claim in claims if not self._flagged(claim.key[0])]

    def unverified(self, settings: EngineSettings, daemon: Daemon | None, declared: DeclaredRuntime) -> Iterable[str]:
        if declared.cdi and daemon and daemon.settings and daemon.settings.cdi is None:
            yield f"Docker supports CDI devices only from version {CDI_SINCE} on. Until then, use `--runtime nvidia`."

    def _flagged(self, key: str) -> list[str]:
        """Return what dockerd's flags give for a key of its file."""
        return self.service.values(FLAGS[key])


def _runtime(table: Mapping[str, Any]) -> Runtime:
    kind = setting(table, "runtimeType")
    return Runtime(str(setting(table, "path") or ""), f"is of type {kind}" if kind else "")
