"""Ansible's settings."""

import configparser
import os
import re
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.config.manager import ConfigManager
from ansible.errors import AnsibleError
from ansible.utils.path import unfrackpath

from ...module_utils.core.errors import InvalidInput

VARIABLE_FOLDERS = ("group_vars", "host_vars")


def read_settings(path: Path) -> configparser.ConfigParser:
    """Return an ansible.cfg as it is written."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";",))
    parser.read(path, encoding="utf-8")
    return parser


def is_builtin(kind: str, name: str) -> bool:
    """Whether a plugin, such as the callback `minimal`, comes with ansible-core."""
    short = re.sub(r"^ansible\.(builtin|legacy)\.", "", name)
    return (Path(constants.__file__).parent / "plugins" / kind / f"{short}.py").is_file()


class AnsibleConfig:
    """An ansible.cfg; by default the one that Ansible itself would find."""

    def __init__(self, file: Path | None = None) -> None:
        try:
            self._config = ConfigManager(str(file.absolute())) if file else constants.config
        except AnsibleError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InvalidInput(
                cause, where=str(file), remedy="Edit the file until `ansible-config dump` can read it."
            ) from error

    def __getitem__(self, name: str) -> Any:
        return self._value_and_origin(name)[0]

    def _value_and_origin(self, name: str) -> Any:
        # Some defaults are templates that name Ansible's other constants.
        return self._config.get_config_value_and_origin(name, variables=vars(constants))

    @property
    def file(self) -> Path | None:
        name = self["CONFIG_FILE"]
        return Path(name) if name else None

    def paths(self) -> dict[tuple[str, str], tuple[str, str]]:
        """Return, by section and key, the environment variable and the absolute value of each path in the file."""
        separators = {"path": "", "tmppath": "", "pathspec": os.pathsep, "pathlist": ","}
        found, file, home = {}, read_settings(Path(str(self.file))), str(self.file)
        for name, definition in self._config.get_configuration_definitions().items():
            if definition.get("type") not in separators:
                continue
            variable = definition["env"][-1]["name"] if definition.get("env") else name
            for place in ((entry["section"], entry["key"]) for entry in definition.get("ini") or ()):
                if written := file.get(*place, fallback="").strip("\"'"):
                    separator = separators[definition["type"]]
                    parts = written.split(separator) if separator else [written]
                    found[place] = variable, separator.join(unfrackpath(each.strip(), False, home) for each in parts)
        return found

    def inventory(self) -> list[Path]:
        sources, origin = self._value_and_origin("DEFAULT_HOST_LIST")
        return [] if origin == "default" else [Path(source) for source in sources]

    def inventory_files(self, source: Path) -> list[Path]:
        if not source.is_dir():
            return [source]
        entries = (entry for entry in sorted(source.iterdir()) if not self.ignores(entry.name))
        return [file for entry in entries for file in self.inventory_files(entry)]

    def ignores(self, name: str) -> bool:
        """True for an entry of an inventory folder that Ansible takes for no inventory."""
        return (
            name in (*VARIABLE_FOLDERS, "vars_plugins")
            or name.startswith(".")
            or name.endswith(tuple(self["INVENTORY_IGNORE_EXTS"]))
            or any(re.search(pattern, name) for pattern in self["INVENTORY_IGNORE_PATTERNS"])
        )
