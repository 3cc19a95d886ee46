"""CRI-O: the settings go in a drop-in, and the site's files stay untouched."""

from __future__ import annotations

from collections.abc import Sequence

from .config_file import ConfigFile, TomlFile, merged
from .engine import Daemon, Engine, EngineSettings, KeyPaths
from .ledger import Files

DROP_IN_DIR = "/etc/crio/crio.conf.d"
DROP_IN = f"{DROP_IN_DIR}/99-nvidia.toml"
KEYS = KeyPaths(
    runtimes=("crio", "runtime", "runtimes"), default=("crio", "runtime", "default_runtime"), program=("runtime_path",)
)
# Stands for crun or runc, which depends on the release.
BUILT_IN = "built-in"
CONTAINERS_DIR = "/run/containers/storage/overlay-containers"


class Crio(Engine):
    name = "crio"
    usual_config = "/etc/crio/crio.conf"
    config_flag = "--config|-c"
    file_type = TomlFile
    keys = KEYS

    def sources(self) -> Files:
        found = {
            f"/{path.relative_to(self.host.root)}" for path in self.host.path(DROP_IN_DIR).rglob("*") if path.is_file()
        }
        return {path: self.read(path) for path in (self.config_path, *sorted(found | {DROP_IN}))}

    def targets(self, files: Files) -> Sequence[str]:
        return [DROP_IN]

    def effective(self, files: Files) -> EngineSettings:
        return _settings(list(files.values()))

    def ask(self) -> Daemon:
        # Releases before 1.28 lack this command, and are restarted.
        status = self.host.query(["crio", "status", "config"], check=False)
        settings = None if status.returncode else _settings([TomlFile("crio status config", status.stdout)])
        return Daemon(settings, len(list(self.host.path(CONTAINERS_DIR).glob("*/userdata/pidfile"))))

    def ctk_source(self, files: Files, target: str) -> ConfigFile:
        """Packages define the runtime to clone, with its monitor's path, in a drop-in."""
        return TomlFile.holding(self.config_path, merged(file.data for file in files.values()))

    def plain_runtime(self, settings: EngineSettings) -> str:
        return "crun" if "crun" in settings.runtimes else "runc"


def _settings(files: Sequence[ConfigFile]) -> EngineSettings:
    runtimes = {
        name: str(file.get((*KEYS.runtimes, name, *KEYS.program)) or "")
        for file in files
        for name in file.table(KEYS.runtimes)
    }
    return EngineSettings(runtimes, next(filter(None, (file.get(KEYS.default) for file in reversed(files))), BUILT_IN))
