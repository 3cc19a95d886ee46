"""Ansible's settings and data files, and its errors about them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from ansible import constants
from ansible._internal._datatag._tags import Origin
from ansible.config.manager import ConfigManager
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import (
    Document,
    Place,
    VariablesLoader,
    read_document,
    read_text,
)

from ..findings import Findings

VARIABLE_FOLDERS = ("group_vars", "host_vars")
# Set for a host that has variables which could not be read.
INCOMPLETE = "_farfleet_incomplete"


class Settings:
    """An ansible.cfg; by default the one that Ansible itself would find."""

    def __init__(self, file: Path | None = None) -> None:
        try:
            self._config = ConfigManager(str(file.absolute())) if file else constants.config
        except AnsibleError as error:
            raise InvalidInput(first_line(error), where=str(file), remedy="Correct the file.") from error

    def __getitem__(self, name: str) -> Any:
        return self._config.get_config_value(name)

    @property
    def file(self) -> Path | None:
        name = self["CONFIG_FILE"]
        return Path(name) if name else None

    def paths(self) -> dict[tuple[str, str], str]:
        """Return the paths that the file sets, by section and key, so that they hold from any folder."""
        separators = {"path": "", "pathspec": os.pathsep, "pathlist": ","}
        found = {}
        for name, definition in self._config.get_configuration_definitions().items():
            if definition.get("type") not in separators:
                continue
            value, origin = self._config.get_config_value_and_origin(name)
            if value and origin == self["CONFIG_FILE"]:
                text = separators[definition["type"]].join(map(str, value if isinstance(value, list) else [value]))
                found[definition["ini"][-1]["section"], definition["ini"][-1]["key"]] = text
        return found

    def inventory(self) -> list[Path]:
        sources, origin = self._config.get_config_value_and_origin("DEFAULT_HOST_LIST")
        return [] if origin == "default" else [Path(source) for source in sources]

    def ignores(self, name: str) -> bool:
        """True for an entry of an inventory folder that Ansible takes for no inventory."""
        return (
            name in (*VARIABLE_FOLDERS, "vars_plugins")
            or name.startswith(".")
            or name.endswith(tuple(self["INVENTORY_IGNORE_EXTS"]))
            or any(re.search(pattern, name) for pattern in self["INVENTORY_IGNORE_PATTERNS"])
        )


class Files(DataLoader):
    """Gives Ansible only the files that are within farfleet's limits, and reports the rest."""

    def __init__(self, findings: Findings) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.findings = findings
        self.documents: dict[str, Document] = {}
        self._loaded: dict[str, Any] = {}
        self.templar = Templar(self)
        # Ansible would compile a group's template again for each host.
        environment: Any = self.templar._engine.environment
        environment.compile = cache(environment.compile)

    def load_from_file(self, file_name: str, *args: Any, **kwargs: Any) -> Any:
        if file_name not in self._loaded:
            self._loaded[file_name] = {INCOMPLETE: True}
            with self.findings.catching():
                self._load(file_name)
        return self._loaded[file_name]

    def _load(self, name: str) -> None:
        self.findings.files.add(Path(name))
        document = self.documents[name] = read_document(Path(name), VariablesLoader)
        if isinstance(document.data, str) and document.data.startswith("$ANSIBLE_VAULT"):
            self.findings.unchecked("this file needs a vault password", name)
        elif not isinstance(document.data, dict | None):
            raise InvalidInput("this is not a mapping", where=document.locate([]), remedy="Write `name: value` lines.")
        else:
            try:
                self._loaded[name] = super().load_from_file(name, cache="none", unsafe=True, trusted_as_template=True)
            except AnsibleError as error:
                raise as_fault(error, name) from error

    def line_of(self, origin: Origin, variable: str, place: Place) -> int:
        document = self.documents.get(str(origin.path))
        if not origin.line_num:  # Ansible keeps no lines for JSON.
            return document.line([variable, *place]) if document else 1
        if place or not document:
            return origin.line_num
        # A value may start below its name.
        above = document.text.split("\n", origin.line_num)[: origin.line_num]
        named = (number for number in range(len(above), 0, -1) if f"{variable}:" in above[number - 1])
        return next(named, origin.line_num)


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def line_with(key: str, path: Path) -> int:
    return next((at for at, text in enumerate(read_text(path).split("\n"), 1) if f"{key}:" in text), 1)


def as_fault(error: AnsibleError, path: str) -> InvalidInput:
    """Where Ansible gives no line, it may name the group."""
    message = re.sub(r"<class '[\w.]*?(?:_AnsibleTagged)?(\w+)'>", r"\1", " ".join(str(error).split()))[:300]
    origins = [getattr(cause, "obj", None) for cause in causes_of(error)]
    lines = [origin.line_num for origin in origins if isinstance(origin, Origin) and origin.line_num]
    group = re.search(r'"([^"]+)" group', message)
    line = lines[-1] if lines else line_with(group[1], Path(path)) if group else 1
    return InvalidInput(message, where=f"{path}:{line}", remedy="Correct the file there.")
