"""Ansible's settings."""

import os
import re
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.config.manager import ConfigManager
from ansible.errors import AnsibleError

from ...module_utils.core.errors import InvalidInput

VARIABLE_FOLDERS = ("group_vars", "host_vars")


class AnsibleConfig:
    """An ansible.cfg; by default the one that Ansible itself would find."""

    def __init__(self, file: Path | None = None) -> None:
        try:
            self._config = ConfigManager(str(file.absolute())) if file else constants.config
        except AnsibleError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InvalidInput(cause, where=str(file), remedy="Correct the file.") from error

    def __getitem__(self, name: str) -> Any:
        return self._value_and_origin(name)[0]

    def _value_and_origin(self, name: str) -> Any:
        # Some defaults are templates that name Ansible's other constants.
        return self._config.get_config_value_and_origin(name, variables=vars(constants))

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
            value, origin = self._value_and_origin(name)
            if value and origin == self["CONFIG_FILE"]:
                text = separators[definition["type"]].join(map(str, value if isinstance(value, list) else [value]))
                found[definition["ini"][-1]["section"], definition["ini"][-1]["key"]] = text
        return found

    def inventory(self) -> list[Path]:
        sources, origin = self._value_and_origin("DEFAULT_HOST_LIST")
        return [] if origin == "default" else [Path(source) for source in sources]

    def ignores(self, name: str) -> bool:
        """True for an entry of an inventory folder that Ansible takes for no inventory."""
        return (
            name in (*VARIABLE_FOLDERS, "vars_plugins")
            or name.startswith(".")
            or name.endswith(tuple(self["INVENTORY_IGNORE_EXTS"]))
            or any(re.search(pattern, name) for pattern in self["INVENTORY_IGNORE_PATTERNS"])
        )
