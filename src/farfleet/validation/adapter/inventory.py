"""Has Ansible read the static part of an inventory, with all that could reach out turned off."""

from __future__ import annotations

import codecs
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ansible import constants
from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import init_plugin_loader, inventory_loader, lookup_loader, vars_loader
from ansible.utils.collection_loader import AnsibleCollectionConfig  # type: ignore[attr-defined]
from ansible.utils.display import Display
from ansible.vars import plugins as vars_plugins
from ansible.vars.hostvars import HostVars
from ansible.vars.manager import VariableManager

import ansible_collections
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput

from ..findings import Findings, Level
from ..kinds import Kind, kind_of
from .files import INCOMPLETE, Files, Settings, as_fault, line_with
from .variables import HostVariables, LookupWanted, plain

# The settings of an ansible.cfg that decide what a host's variables are.
SETTINGS = (
    "DEFAULT_HASH_BEHAVIOUR",
    "VARIABLE_PRECEDENCE",
    "YAML_FILENAME_EXTENSIONS",
    "TRANSFORM_INVALID_GROUP_CHARS",
)


@dataclass(frozen=True)
class Inventory:
    hosts: list[HostVariables]
    groups: Mapping[str, Sequence[str]]
    # False where a source that was not read may add hosts and groups.
    is_complete: bool


@contextmanager
def open_inventory(sources: Sequence[Path], settings: Settings, findings: Findings) -> Iterator[Inventory]:
    with _offline(settings, findings):
        files = Files(findings)
        inventory = _StaticInventory(files, sources, settings)
        manager = VariableManager(files, inventory)
        # site.yml's plays are the collection's, so variable folders count only beside the inventory.
        manager.safe_basedir = False
        HostVars(inventory, manager, files)  # Makes itself the manager's `hostvars`.
        hosts = []
        for name, host in inventory.hosts.items():
            raw = manager.get_vars(host=host)
            raw.pop("ansible_facts", None)
            raw.pop("ansible_local", None)
            hosts.append(HostVariables(plain(name), raw, files, inventory.is_complete and INCOMPLETE not in raw))
        groups = inventory.get_groups_dict()  # type: ignore[no-untyped-call]
        yield Inventory(hosts, plain(groups), inventory.is_complete)


@contextmanager
def open_variables(paths: Sequence[Path], settings: Settings, findings: Findings) -> Iterator[HostVariables]:
    """Read variable files apart from any inventory, as those of one host without a name."""
    with _offline(settings, findings):
        files = Files(findings)
        raw = {
            key: value for path in paths for key, value in (files.load_from_file(str(path.absolute())) or {}).items()
        }
        yield HostVariables("", raw, files, is_complete=False)


class _StaticInventory(InventoryManager):
    def __init__(self, files: Files, sources: Sequence[Path], settings: Settings) -> None:
        names = [os.path.abspath(source) for source in sources]
        super().__init__(files, names, parse=False)  # type: ignore[no-untyped-call]
        self.is_complete = True
        for source in self._sources:
            self._add(Path(source), files.findings, settings)
        self.reconcile_inventory()  # type: ignore[no-untyped-call]

    def _add(self, path: Path, findings: Findings, settings: Settings) -> None:
        if path.is_dir():
            for entry in sorted(path.iterdir()):
                if not settings.ignores(entry.name):
                    self._add(entry, findings, settings)
            return
        try:
            self._parse(path, findings)
        except FarfleetError as error:
            self.is_complete = False
            findings.add(Level.ERROR, error)

    def _parse(self, path: Path, findings: Findings) -> None:
        findings.files.add(path)
        kind = kind_of(path)
        if kind in (Kind.DYNAMIC_INVENTORY, Kind.VAULT):
            self.is_complete = False
            findings.unchecked(kind.value, path)
            return
        if kind is Kind.EMPTY:
            return

        if kind is Kind.TEXT_INVENTORY and path.read_bytes().startswith(codecs.BOM_UTF8):
            cause = "Ansible cannot read such an inventory with a byte order mark"
            raise InvalidInput(cause, where=f"{path}:1", remedy="Save it as UTF-8 without one.")

        def warn(msg: str, *_: Any, **__: Any) -> None:
            skipped = re.match(r"Skipping (?:unexpected )?key \((.+?)\)|Skipping '(.+?)'", msg)
            if not skipped:
                findings.warning(msg, "", path)
                return
            key = skipped[1] or skipped[2]
            line = line_with(key, path)
            report = findings.error if key.startswith("farfleet_") else findings.warning
            report(f"Ansible ignores {key} here", "A group has only `hosts`, `vars` and `children`.", f"{path}:{line}")

        name = "toml" if path.suffix == ".toml" else "ini" if kind is Kind.TEXT_INVENTORY else "yaml"
        plugin = inventory_loader.get(name)
        self._inventory.current_source = str(path)
        try:
            with patch.object(Display(), "warning", warn), _noting_line(plugin) if name == "ini" else nullcontext():
                plugin.parse(self._inventory, self._loader, str(path))
        except AnsibleError as error:
            raise as_fault(error, str(path)) from error


@contextmanager
def _noting_line(ini_plugin: Any) -> Iterator[None]:
    """The plugin forgets its line before it raises."""
    parse = ini_plugin._parse

    def parse_noting(lines: list[str]) -> None:
        try:
            parse(lines)
        except (AnsibleError, ValueError) as error:
            raise AnsibleError(obj=ini_plugin._origin, message=str(error)) from None

    with patch.object(ini_plugin, "_parse", parse_noting):
        yield


@contextmanager
def _offline(settings: Settings, findings: Findings) -> Iterator[None]:
    for name in settings["VARIABLE_PLUGINS_ENABLED"]:
        if not name.endswith("host_group_vars"):
            findings.unchecked("this vars plugin is not run", name)

    read: dict[object, Any] = {}

    def read_folders(loader: DataLoader, path: str, entities: Any, stage: str) -> Any:
        key = path, *((type(entity), entity.name) for entity in entities)
        if key not in read:
            # The plugin's own cache lasts as long as the process.
            read[key] = beside_inventory.get_vars(loader, path, entities, cache=False)
        return read[key]

    def refuse_lookup(*_: Any, **__: Any) -> None:
        raise LookupWanted

    with ExitStack() as stack:
        _load_plugins(stack, settings["COLLECTIONS_PATHS"])
        beside_inventory = vars_loader.get("host_group_vars")
        own = {name: settings[name] for name in SETTINGS}
        stack.enter_context(patch.multiple(constants, CACHE_PLUGIN="memory", **own))
        stack.enter_context(patch.object(vars_plugins, "get_vars_from_path", read_folders))
        stack.enter_context(patch.object(lookup_loader, "get", refuse_lookup))
        yield


def _load_plugins(stack: ExitStack, collection_paths: Sequence[str]) -> None:
    """Python has imported `ansible_collections` before Ansible could, so add what Ansible's importer would have."""
    if AnsibleCollectionConfig.collection_finder:
        return
    others = [
        os.path.join(path.removesuffix("ansible_collections"), "ansible_collections") for path in collection_paths
    ]
    stack.enter_context(patch.object(ansible_collections, "__path__", [*ansible_collections.__path__, *others]))
    init_plugin_loader()
    stack.callback(AnsibleCollectionConfig.collection_finder._remove)
    stack.enter_context(patch.object(sys, "meta_path", [_OwnModules(), *sys.meta_path]))


class _OwnModules:
    """Ansible's importer cannot go on with a collection that Python's has begun."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not (path and name.startswith("ansible_collections.farfleet.")):
            return None
        return FileFinder(next(iter(path)), (SourceFileLoader, [".py"])).find_spec(name)
