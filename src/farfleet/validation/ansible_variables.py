"""The one adapter to Ansible's inventory, variable and template machinery.

Nothing that it does runs a lookup, an inventory script or a plugin that could reach a network, or opens a vault.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ansible import constants
from ansible._internal._datatag._tags import Origin
from ansible.config.manager import ConfigManager
from ansible.errors import AnsibleError, AnsibleUndefinedVariable, AnsibleValueOmittedError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.vault import EncryptedString
from ansible.plugins.loader import init_plugin_loader, inventory_loader, lookup_loader, vars_loader
from ansible.template import Templar, is_trusted_as_template
from ansible.utils.collection_loader import AnsibleCollectionConfig
from ansible.utils.display import Display
from ansible.vars import plugins as vars_plugins
from ansible.vars.hostvars import HostVars
from ansible.vars.manager import VariableManager

import ansible_collections
from ansible_collections.farfleet.node.plugins.module_utils.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.documents import (
    MAX_DEPTH,
    Document,
    Place,
    VariablesLoader,
    dotted,
    read_document,
    read_text,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.schemas import suggest

from .findings import Findings, Level
from .kinds import Kind, kind_of
from .values import UNKNOWN, Value

# The settings of an ansible.cfg that decide what a host's variables are.
SETTINGS = (
    "DEFAULT_HASH_BEHAVIOUR",
    "VARIABLE_PRECEDENCE",
    "YAML_FILENAME_EXTENSIONS",
    "TRANSFORM_INVALID_GROUP_CHARS",
)
VARIABLE_FOLDERS = ("group_vars", "host_vars")
# Set for a host that has variables which could not be read.
INCOMPLETE = "_farfleet_incomplete"
PLAIN_REFERENCE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
FACT = re.compile(r"'(ansible|facter|ohai|discovered_interpreter)_\w+'")


class Settings:
    """An ansible.cfg; by default the one that Ansible itself would find."""

    def __init__(self, file: Path | None = None) -> None:
        try:
            self._config = ConfigManager(str(file.absolute())) if file else constants.config
        except AnsibleError as error:
            raise InvalidInput(_first_line(error), where=str(file), remedy="Correct the file.") from error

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


class _Files(DataLoader):
    """Gives Ansible only the files that are within farfleet's limits, and reports the rest."""

    def __init__(self, findings: Findings) -> None:
        super().__init__()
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
                raise _as_fault(error, name) from error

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


class _StaticInventory(InventoryManager):
    def __init__(self, files: _Files, sources: Sequence[Path], settings: Settings) -> None:
        super().__init__(files, [os.path.abspath(source) for source in sources], parse=False)
        self.is_complete = True
        for source in self._sources:
            self._add(Path(source), files.findings, settings)
        self.reconcile_inventory()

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

        def warn(msg: str, *_: Any, **__: Any) -> None:
            skipped = re.match(r"Skipping (?:unexpected )?key \((.+?)\)|Skipping '(.+?)'", msg)
            if not skipped:
                findings.warning(msg, "", path)
                return
            key = skipped[1] or skipped[2]
            line = next((at for at, text in enumerate(read_text(path).split("\n"), 1) if f"{key}:" in text), 1)
            report = findings.error if key.startswith("farfleet_") else findings.warning
            report(f"Ansible ignores {key} here", "A group has only `hosts`, `vars` and `children`.", f"{path}:{line}")

        name = "toml" if path.suffix == ".toml" else "ini" if kind is Kind.TEXT_INVENTORY else "yaml"
        plugin = inventory_loader.get(name)
        self._inventory.current_source = str(path)
        try:
            with patch.object(Display(), "warning", warn), _noting_line(plugin) if name == "ini" else nullcontext():
                plugin.parse(self._inventory, self._loader, str(path))
        except AnsibleError as error:
            raise _as_fault(error, str(path)) from error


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


@dataclass
class HostVariables:
    name: str
    raw: dict[str, Any]
    files: _Files
    # False where a variable that is missing here may be defined in something that was not read.
    is_complete: bool

    def resolve(self, variable: str) -> Value:
        """Fill in the templates one by one, so that one which cannot be leaves the rest of the value known."""
        unknown: list[tuple[Place, Level, str, str]] = []
        tagged = self._fill(self.raw[variable], (), unknown, 0)
        value = Value(_plain(tagged), tuple(each[0] for each in unknown), lambda at: self.locate(variable, at, tagged))
        for place, level, cause, remedy in unknown:
            where = self.locate(variable, place, tagged)
            self.files.findings.add(level, FarfleetError(cause, where=where, remedy=remedy), self.name)
        return value

    def locate(self, variable: str, place: Place = (), tagged: Any = None) -> str:
        """Describe a place by the file and line that as much of it as exists came from."""
        value = self.raw[variable] if tagged is None or not place else tagged
        origin = _origin(self.raw[variable]) or self._origin_of_name(variable)
        for part in place:
            if isinstance(value, Mapping):
                key = next((key for key in value if str(key) == str(part)), None)
                if key is None:
                    break
                origin, value = _origin(key) or _origin(value[key]) or origin, value[key]
            elif isinstance(value, list) and isinstance(part, int) and part < len(value):
                origin, value = _origin(value[part]) or origin, value[part]
        name = dotted([variable, *place])
        return f"{origin.path}:{self.files.line_of(origin, variable, place)}: {name}" if origin else name

    def _origin_of_name(self, variable: str) -> Origin | None:
        """True, false and whatever is in JSON may carry no origin."""
        value = self.raw[variable]
        for path, document in self.files.documents.items():
            if isinstance(document.data, dict) and document.data.get(variable, UNKNOWN) == value:
                return Origin(path=path)
        return next((_origin(key) for key in self.raw if key == variable), None)

    def _fill(self, value: Any, place: Place, unknown: list[tuple[Place, Level, str, str]], depth: int) -> Any:
        if isinstance(value, Mapping | list):
            filled = {}
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                try:
                    at = _plain(key) if isinstance(value, Mapping) else len(filled)
                    filled[key] = self._fill(item, (*place, at), unknown, depth)
                except AnsibleValueOmittedError:
                    continue
            return _like(value, filled if isinstance(value, Mapping) else list(filled.values()))
        if isinstance(value, EncryptedString):
            unknown.append((place, Level.UNCHECKED, "this needs a vault password.", ""))
            return UNKNOWN
        if not (isinstance(value, str) and "{" in value and is_trusted_as_template(value)):
            return value
        reference = PLAIN_REFERENCE.fullmatch(value)
        if reference and reference[1] in self.raw and reference[1] != "hostvars" and depth < MAX_DEPTH:
            return self._fill(self.raw[reference[1]], place, unknown, depth + 1)
        self.files.templar.available_variables = self.raw
        try:
            filled = self.files.templar.template(value)
            _plain(filled)  # Meets any vaulted value inside.
        except AnsibleValueOmittedError:
            if place:
                raise
            return None
        except (AnsibleError, _Vaulted) as error:
            unknown.append((place, *self._explain(error, value)))
            return UNKNOWN
        return filled

    def _explain(self, error: Exception, template: str) -> tuple[Level, str, str]:
        causes = list(_causes(error))
        message = _first_line(error)
        if any(isinstance(cause, _LookupWanted) for cause in causes):
            return Level.UNCHECKED, "this needs a lookup.", ""
        if isinstance(error, _Vaulted) or re.search(r"undecryptable|VaultSecrets|vault secrets", str(error)):
            return Level.UNCHECKED, "this needs a vault password.", ""
        if not any(isinstance(cause, AnsibleUndefinedVariable) for cause in causes):
            return Level.ERROR, message, "Correct the template."
        if FACT.search(message) or "ansible_facts" in template:
            return Level.UNCHECKED, "this needs facts from the host.", ""
        if not self.is_complete:
            return Level.UNCHECKED, f"{message} in what was read.", ""
        missing = re.search(r"'(\w+)' is undefined", message)
        advice = suggest(missing[1], self.raw) if missing else ""
        return Level.ERROR, message, advice if advice.startswith("Did") else "Define it, or give it a `default`."


@dataclass(frozen=True)
class Inventory:
    hosts: list[HostVariables]
    groups: Mapping[str, Sequence[str]]
    # False where a source that was not read may add hosts and groups.
    is_complete: bool


@contextmanager
def open_inventory(sources: Sequence[Path], settings: Settings, findings: Findings) -> Iterator[Inventory]:
    with _offline(settings, findings):
        files = _Files(findings)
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
            hosts.append(HostVariables(_plain(name), raw, files, inventory.is_complete and INCOMPLETE not in raw))
        yield Inventory(hosts, _plain(inventory.get_groups_dict()), inventory.is_complete)


@contextmanager
def open_variables(paths: Sequence[Path], settings: Settings, findings: Findings) -> Iterator[HostVariables]:
    """Read variable files apart from any inventory, as those of one host without a name."""
    with _offline(settings, findings):
        files = _Files(findings)
        raw = {
            key: value for path in paths for key, value in (files.load_from_file(str(path.absolute())) or {}).items()
        }
        yield HostVariables("", raw, files, is_complete=False)


class _LookupWanted(Exception):
    pass


class _Vaulted(Exception):
    pass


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
        raise _LookupWanted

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


def _origin(value: Any) -> Origin | None:
    origin = Origin.get_tag(value)
    return origin if origin and origin.path else None


def _like(original: Any, copy: Any) -> Any:
    origin = _origin(original)
    return origin.tag(copy) if origin else copy


def _plain(value: Any) -> Any:
    if isinstance(value, EncryptedString):
        raise _Vaulted
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or value is UNKNOWN or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return "".join(str(value))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def _as_fault(error: AnsibleError, path: str) -> InvalidInput:
    origins = [getattr(cause, "obj", None) for cause in _causes(error)]
    lines = [origin.line_num for origin in origins if isinstance(origin, Origin) and origin.line_num]
    return InvalidInput(
        _first_line(error), where=f"{path}:{lines[-1] if lines else 1}", remedy="Correct the file there."
    )
