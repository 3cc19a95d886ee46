"""containerd's file and its imports. Each release merges them differently, so `containerd config dump` is asked."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import NodeFault
from ...core.host import Host, scratch_folder
from . import cri
from .config_file import ConfigFile, TomlFile, merged
from .ledger import Files
from .spelling import setting, spelt, without

# Every supported release reads this one.
NEW_FILE_VERSION = 2
DUMP = "containerd config dump"


@dataclass(frozen=True)
class ContainerdFiles:
    host: Host
    main: str
    # The containerd to ask, or None if the node has none.
    program: str | None
    _dumps: dict[tuple[ConfigFile, ...], ConfigFile] = field(default_factory=dict)

    def read(self) -> Files:
        found: dict[str, ConfigFile] = {}
        pending = [self.main]
        for path in pending:
            if path not in found:
                found[path] = TomlFile(path, self.host.read(path))
                pending += self._imported_by(found[path])
        return found

    def version(self, files: Files, path: str) -> int:
        main = files[self.main].data
        stated = (setting(data, "version") for data in (files[path].data, main))
        version = next((each for each in stated if each is not None), 1 if main else NEW_FILE_VERSION)
        if not isinstance(version, int) or version < 0:
            raise NodeFault(f"version {version!r} is not one of containerd's", where=path, remedy="Use 2 or 3.")
        return max(version, 1)

    def cri_tables(self, files: Files) -> dict[str, dict[str, Any]]:
        """Return the CRI plugin's table from each file that has one."""
        keys = {path: spelt(file.data, cri.plugin_key(self.version(files, path))) for path, file in files.items()}
        return {path: files[path].table(key) for path, key in keys.items() if files[path].get(key) is not None}

    def merged(self, files: Files) -> ConfigFile:
        content = tuple(files.values())
        if content not in self._dumps:
            # Parse the files first, so that an error names the real path and not the copy's.
            tables = self.cri_tables(files)
            dump = self._dump(self.program, files) if self.program else None
            self._dumps[content] = dump if dump and dump.data else self._predict(files, tables)
        return self._dumps[content]

    @property
    def predicted(self) -> bool:
        """Whether an answer had to be worked out without containerd."""
        return any(dump.path != DUMP for dump in self._dumps.values())

    def _imported_by(self, file: ConfigFile) -> Iterable[str]:
        for entry in _texts(file, "imports"):
            pattern = posixpath.normpath(posixpath.join(posixpath.dirname(file.path), entry))
            if "*" in pattern:
                # To containerd, several stars are one.
                matches = sorted(self.host.root.glob(re.sub(r"\*+", "*", pattern).lstrip("/")))
                yield from (f"/{path.relative_to(self.host.root)}" for path in matches)
            elif self.host.path(pattern).exists():
                yield pattern
            else:
                raise NodeFault(
                    f"it imports {pattern}, which is missing, so containerd would not start",
                    where=file.path,
                    remedy="Restore that file, or take it out of `imports`.",
                )

    def _dump(self, program: str, files: Files) -> ConfigFile:
        with scratch_folder() as scratch:
            for path, file in files.items():
                imports = [scratch + entry if entry.startswith("/") else entry for entry in _texts(file, "imports")]
                copy = Path(scratch + path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(file.with_value(spelt(file.data, ("imports",)), imports or None).text or "", "utf-8")
            done = self.host.query([program, "--config", scratch + self.main, "config", "dump"], check=False)
        if done.returncode:
            raise NodeFault(
                f"containerd rejects its configuration: {done.stderr.strip().replace(scratch, '')}",
                where=self.main,
                remedy=f"Edit the file until `{DUMP}` works on the node, and run again.",
            )
        return TomlFile(DUMP, done.stdout)

    def _predict(self, files: Files, tables: dict[str, dict[str, Any]]) -> ConfigFile:
        """containerd is not installed yet, or prints nothing: assume the stricter way of merging."""
        last = [self.main, *tables][-1]
        version, table = self.version(files, last), tables.get(last, {})
        if not setting(table, *cri.RUNTIMES) or version >= cri.SPLIT_VERSION:
            table = merged([{"containerd": {"runtimes": {"runc": cri.BUILT_IN_RUNC}}}, table])
        plugins = {} if disabling_cri(files) else {cri.plugin_key(version)[1]: {"enable_cdi": False, **table}}
        rest = without(merged(file.data for file in files.values()), "version", "plugins")
        return TomlFile.holding(last, {**rest, "version": version, "plugins": plugins})


def disabling_cri(files: Files) -> list[str]:
    return [path for path, file in files.items() if cri.PARTS.intersection(_texts(file, "disabled_plugins"))]


def _texts(file: ConfigFile, name: str) -> list[str]:
    values = setting(file.data, name)
    if values is not None and not (isinstance(values, list) and all(isinstance(value, str) for value in values)):
        raise NodeFault(
            f"{name} is not a list of strings",
            where=file.path,
            remedy=f'Write it as {name} = ["a", "b"], and run again.',
        )
    return values or []
