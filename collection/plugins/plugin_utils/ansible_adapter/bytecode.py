"""Ansible's loader compiles a collection's files again in every run. Python's own loader keeps the bytecode."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location

from ansible.utils.collection_loader import AnsibleCollectionConfig  # type: ignore[attr-defined]

_PLUGINS = __name__.partition(".plugin_utils.")[0]
# The plugins themselves are left to Ansible, and so are the folders.
_LIBRARIES = (f"{_PLUGINS}.module_utils.", f"{_PLUGINS}.plugin_utils.")


class _LibraryFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not path or not name.startswith(_LIBRARIES):
            return None
        file = os.path.join(next(iter(path)), f"{name.rpartition('.')[2]}.py")
        return spec_from_file_location(name, file) if os.path.isfile(file) else None


def import_libraries_from_bytecode() -> None:
    """From now on, Python's loader imports the collection's libraries. Outside Ansible, it already does."""
    finder = AnsibleCollectionConfig.collection_finder
    if finder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(finder), _LibraryFinder())
