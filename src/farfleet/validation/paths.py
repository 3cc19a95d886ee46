"""Works out what each path is, and runs the checks for that kind of file."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.config import (
    VARIABLE_FOLDERS,
    AnsibleConfig,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import project_folders
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.other_files import TABLE
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import suggest

from . import files, pools
from .adapter.inventory import NO_FLAGS, CommandLine, Inventory, open_inventory, open_variables
from .findings import Findings
from .hardware import Gpus
from .hosts import CheckedHost, HostChecker
from .kinds import DATA_SUFFIXES, Kind, kind_of
from .overrides import check_overrides

CONFIG = "ansible.cfg"
INVENTORY_KINDS = (Kind.INVENTORY, Kind.TEXT_INVENTORY, Kind.DYNAMIC_INVENTORY)
LOOSE_KINDS = (Kind.MANIFEST, Kind.PLAN, Kind.MIG_PARTED, Kind.KUBERNETES)
VARIABLE_SUFFIXES = ("", *DATA_SUFFIXES)
# Variable folders are checked with their inventory. The others hold third-party code.
SKIPPED_FOLDERS = (*VARIABLE_FOLDERS, "roles", "ansible_collections", "site-packages", "node_modules")


def validate(paths: Sequence[Path], gpus: Gpus | None = None, flags: CommandLine = NO_FLAGS) -> Findings:
    """`gpus` are assumed for each host that has no `farfleet_hardware`, and for files that no host names."""
    validation = _Validation(gpus, flags)
    for path in paths:
        with validation.findings.catching():
            validation.add(path.parent.resolve() / path.name if path.is_file() else path.resolve())
    validation.check_loose_files()
    if flags.limit and not validation.findings.hosts:
        if validation.has_unread_hosts:
            validation.findings.unchecked("it selects none of the hosts that could be read", "--limit")
        else:
            validation.findings.error("it selects no host", "Check the pattern and the inventory.", "--limit")
    return validation.findings


@dataclass
class _Validation:
    gpus: Gpus | None
    flags: CommandLine
    findings: Findings = field(default_factory=Findings)
    has_unread_hosts: bool = False
    # Files other than inventories and variables. They come last: a host may name one, or declare what it must match.
    loose: dict[Path, Kind] = field(default_factory=dict)
    mlu_declarations: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, path: Path) -> None:
        if path.exists() and any(part in VARIABLE_FOLDERS for part in path.parts[-3:]):
            self._add_variables(path)
        elif path.is_dir():
            self._add_folder(path)
        elif (kind := kind_of(path)) in INVENTORY_KINDS:
            self._check_inventory([path], root_of(path))
        elif kind is Kind.VARIABLES:
            self._check_variables([path], path.parent)
        elif kind in LOOSE_KINDS:
            self.loose[path] = kind
        elif kind is Kind.TASK_LIST:
            files.check_task_list(path, self.findings)
        elif kind is Kind.TABLE:
            raise InvalidInput(TABLE[0], where=str(path), remedy=TABLE[1])
        elif kind in (Kind.VAULT, Kind.PLAYBOOK):
            self.findings.unchecked(kind.value, path)
        else:
            remedy = (
                "An inventory has `hosts`, a manifest has `tasks` or `services`, and variables start with farfleet_."
            )
            raise InvalidInput("there is nothing here that farfleet knows", where=f"{path}:1", remedy=remedy)

    def check_loose_files(self) -> None:
        for path, kind in self.loose.items():
            if path in self.findings.files and not (self.gpus and kind is Kind.MANIFEST):
                continue
            self.findings.files.add(path)
            with self.findings.catching():
                if kind is Kind.MANIFEST:
                    files.check_manifest(path, self.gpus, self.findings)
                elif kind is Kind.PLAN:
                    files.check_plan(path, self.findings)
                elif kind is Kind.MIG_PARTED:
                    files.check_mig_parted(path, self.gpus, self.findings)
                else:
                    files.check_pods(path, list(self.mlu_declarations.values()), self.findings)

    def _add_variables(self, path: Path) -> None:
        home = next(each for each in (path, *path.parents) if each.name in VARIABLE_FOLDERS)
        for entry in _visible(path) if path == home else [path]:
            self._check_variables(list(_data_files(entry, VARIABLE_SUFFIXES)), home.parent)

    def _add_folder(self, folder: Path) -> None:
        inventories = inventories_in(folder)
        for sources in inventories:
            self._check_inventory(sources, folder if sources != [folder] else root_of(folder))
        homes = {source if source.is_dir() else source.parent for sources in inventories for source in sources}
        for stray in (folder / name for name in VARIABLE_FOLDERS if (folder / name).is_dir() and folder not in homes):
            if inventories:
                self.findings.warning("site.yml does not read this folder", "Move it beside the inventory.", stray)
            else:
                self._add_variables(stray)
        before = len(self.findings.files) + len(self.loose)
        for path in _data_files(folder, DATA_SUFFIXES):
            if path not in self.findings.files:
                self._add_found(path, has_inventory=bool(inventories))
        if not (before or self.findings.files or self.loose or self.findings.found):
            remedy = "Name a repository, an inventory, or a folder of manifests."
            raise InvalidInput("there is nothing here that farfleet knows", where=str(folder), remedy=remedy)

    def _add_found(self, path: Path, has_inventory: bool) -> None:
        """An unreadable file beside an inventory is no error: a repository may hold Helm's templates, for example."""
        try:
            kind = kind_of(path)
        except FarfleetError as error:
            if has_inventory:
                self.findings.unchecked(error.cause, error.where)
            else:
                self.findings.errors([error])
            return
        if kind in LOOSE_KINDS:
            self.loose[path] = kind
        elif kind is Kind.VARIABLES and not has_inventory:
            self._check_variables([path], path.parent)

    def _check_inventory(self, sources: Sequence[Path], root: Path) -> None:
        with open_inventory(sources, settings_of(root), self.findings, self.flags) as inventory:
            self.findings.left_out = {host.name for host in inventory.hosts} - inventory.selected
            hosts = check_hosts(inventory, root, HostChecker(self.findings, self.gpus))
            self._check_together(hosts, inventory)
            check_overrides(inventory, self.findings)
        self.findings.hosts += len(inventory.selected)
        self.has_unread_hosts |= not inventory.is_complete
        if inventory.is_complete and not hosts:
            self.findings.warning("there are no hosts yet", "Add your nodes to the inventory's groups.", sources[0])
        for source in sources:
            home = source if source.is_dir() else source.parent
            self._check_unused(home.resolve(), inventory, warn=source.is_dir())

    def _check_unused(self, home: Path, inventory: Inventory, warn: bool) -> None:
        """Check the variable files that no host reads. Beside an inventory file, they may serve another inventory."""
        names = {"group_vars": list(inventory.groups), "host_vars": [host.name for host in inventory.hosts]}
        for folder in (home / name for name in VARIABLE_FOLDERS if (home / name).is_dir()):
            known = set(names[folder.name])
            for entry in _visible(folder):
                name = entry.stem if entry.suffix in DATA_SUFFIXES else entry.name
                unread = [path for path in _data_files(entry, VARIABLE_SUFFIXES) if path not in self.findings.files]
                if unread and name not in known and inventory.is_complete:
                    advice = suggest(name, known)
                    if warn or advice.startswith("Did"):
                        cause = f"there is no {folder.name.removesuffix('_vars')} {name}, so Ansible ignores this"
                        self.findings.warning(cause, advice if advice.startswith("Did") else "Rename it.", entry)
                elif unread and entry.is_file() and entry.name != name and (folder / name).is_dir():
                    cause = f"Ansible ignores this file, because there is a folder {name} beside it"
                    self.findings.warning(cause, "Move it into that folder.", entry)
                elif unread:
                    self._check_variables(unread, home)

    def _check_variables(self, paths: Sequence[Path], home: Path) -> None:
        root = root_of(home)
        with open_variables(paths, settings_of(root), self.findings, self.flags) as variables:
            host = HostChecker(self.findings, self.gpus).check(variables, project_folders(home, [root / "site.yml"]))
            self._check_together([host], None)

    def _check_together(self, hosts: Sequence[CheckedHost], inventory: Inventory | None) -> None:
        pools.check_workloads(hosts, inventory, self.findings)
        pools.check_mlu_groups(hosts, self.findings)
        self.mlu_declarations |= {
            repr(options): options for host in hosts if (options := host.valid_declaration("mlu"))
        }


def check_hosts(inventory: Inventory, root: Path, checker: HostChecker) -> list[CheckedHost]:
    folders: dict[object, list[Path]] = {}
    hosts = []
    for variables in inventory.hosts:
        own = variables.raw.get("inventory_dir")
        if own not in folders:
            folders[own] = project_folders(Path(str(own)) if own else None, [root / "site.yml"])
        hosts.append(checker.check(variables, folders[own]))
    return hosts


def root_of(path: Path) -> Path:
    """Return the repository that an inventory is part of."""
    return next((folder for folder in (path, *path.parents[:3]) if (folder / CONFIG).is_file()), Path.cwd())


def settings_of(root: Path) -> AnsibleConfig:
    return AnsibleConfig(root / CONFIG if (root / CONFIG).is_file() and "ANSIBLE_CONFIG" not in os.environ else None)


def inventories_in(folder: Path) -> list[list[Path]]:
    """Return each inventory's sources: a repository's, or the folder itself if it is one."""
    if (folder / CONFIG).is_file() and (configured := AnsibleConfig(folder / CONFIG).inventory()):
        return [configured]
    if (folder / "inventories").is_dir():
        return [[entry] for entry in _visible(folder / "inventories") if entry.is_dir()]
    if (folder / "inventory").exists():
        return [[folder / "inventory"]]
    return _inventories_among_files(folder)


def _inventories_among_files(folder: Path) -> list[list[Path]]:
    """A folder is one inventory, unless it also holds playbooks or the like: then each inventory file stands alone."""
    settings = settings_of(root_of(folder))
    kinds = {entry: _kind_if_readable(entry) for entry in _visible(folder) if not settings.ignores(entry.name)}
    certain = [entry for entry, kind in kinds.items() if entry.stem in ("hosts", "inventory") or kind is Kind.INVENTORY]
    has_variables = any((folder / name).is_dir() for name in VARIABLE_FOLDERS)
    if not (certain or (has_variables and any(kind in INVENTORY_KINDS for kind in kinds.values()))):
        return []
    has_other_files = any(kind in (*LOOSE_KINDS, Kind.PLAYBOOK, Kind.TASK_LIST, Kind.TABLE) for kind in kinds.values())
    return [[entry] for entry in certain] if has_other_files else [[folder]]


def _kind_if_readable(path: Path) -> Kind | None:
    try:
        return kind_of(path)
    except FarfleetError:
        return None


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".") and entry.name[-1] != "~")


def _data_files(path: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    if not path.is_dir():
        yield from [path] if path.suffix in suffixes and path.is_file() else []
        return
    for entry in _visible(path):
        if entry.name not in SKIPPED_FOLDERS and not (entry.is_symlink() and entry.is_dir()):
            yield from _data_files(entry, suffixes)
