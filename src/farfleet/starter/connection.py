"""Copies a user's inventory into a new repository, so that its hosts are reached as before."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.config import (
    VARIABLE_FOLDERS,
    AnsibleConfig,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.variables import ON_FAULT, VARIABLES

from ..validation.adapter.inventory import open_inventory
from ..validation.adapter.variables import HostVariables
from ..validation.findings import Findings
from ..validation.kinds import DATA_SUFFIXES
from .repository import write
from .settings import SSH_ARGUMENTS, copy_ssh_config, from_home

SECRET = re.compile(r"ansible_\w*(pass|password|passphrase|private_key)")


@dataclass(frozen=True)
class CopiedInventory:
    """What `init` must know about the copy. It is read offline, so it lacks the hosts of scripts and plugins."""

    settings: AnsibleConfig
    groups: Mapping[str, Sequence[str]]
    # By host: farfleet's variables as they are written.
    variables: Mapping[str, Mapping[str, Any]]
    # By host: connection variables whose value depends on the inventory's folder, with their original values.
    pinned: Mapping[str, Mapping[str, Any]]
    has_plain_secret: bool

    @property
    def sets_on_fault(self) -> bool:
        return bool(self.variables) and all(self.declares(host, ON_FAULT) for host in self.variables)

    def declares(self, host: str, name: str) -> bool:
        return self.variables.get(host, {}).get(name) is not None

    def has(self, host: str, name: str, value: Any) -> bool:
        return bool(self.variables.get(host, {}).get(name) == value)

    def concerns(self, host: str) -> list[str]:
        """Return the host's variables that a run would act on."""
        return [each.variable for each in CONCERNS.values() if each.role and self.declares(host, each.variable)]


def copy_inventory(sources: Sequence[str], draft: Path) -> CopiedInventory:
    inventory, settings = draft / "inventory", AnsibleConfig()
    inventory.mkdir()
    for position, source in enumerate(sources):
        # Ansible reads a folder's files in the order of their names, so a prefix keeps the order of the sources.
        _copy(source, inventory, f"{position}-" if len(sources) > 1 else "", settings)
    paths = [Path(source) for source in sources if Path(source).exists()]
    with open_inventory(paths, settings, Findings()) as original:
        before = {host.name: _connection_variables(host) for host in original.hosts}
    for arguments in {
        str(each) for own in before.values() for name, each in own.items() if SSH_ARGUMENTS.fullmatch(name)
    }:
        copy_ssh_config(arguments, Path.cwd(), draft)
    return read_copy(draft, settings, before)


def read_copy(
    draft: Path, settings: AnsibleConfig, before: Mapping[str, dict[str, Any]] | None = None
) -> CopiedInventory:
    """`before` has each host's connection variables in the original inventory."""
    with open_inventory([draft / "inventory"], settings, Findings()) as copy:
        secrets = [host.resolve(name) for host in copy.hosts for name in host.raw if SECRET.fullmatch(name)]
        return CopiedInventory(
            settings,
            copy.groups,
            {host.name: {name: host.raw[name] for name in VARIABLES if name in host.raw} for host in copy.hosts},
            {host.name: _pinned(host, before[host.name]) for host in copy.hosts if before and host.name in before},
            any(secret.data and not secret.unknown for secret in secrets),
        )


def variables_folder(draft: Path, kind: str, name: str) -> Path:
    """Return a folder in host_vars or group_vars, and move the file of that name there: Ansible would ignore it."""
    folder = draft / "inventory" / kind / name
    for file in (Path(f"{folder}{suffix}") for suffix in ("", *DATA_SUFFIXES)):
        if file.is_file() and not folder.is_dir():
            aside = file.rename(draft / ".moved")
            folder.mkdir()
            aside.rename(folder / f"copied{file.name.removeprefix(name) or '.yml'}")
    return folder


def _copy(source: str, inventory: Path, prefix: str, settings: AnsibleConfig) -> None:
    path = Path(source)
    if not path.exists():
        write(inventory / f"{prefix}hosts", "".join(f"{host.strip()}\n" for host in source.split(",") if host.strip()))
        return
    home = path if path.is_dir() else path.parent
    entries = [each for each in sorted(path.iterdir()) if not settings.ignores(each.name)] if path == home else [path]
    for entry in entries:
        name = entry.stem if settings.ignores(entry.name) else entry.name
        (shutil.copytree if entry.is_dir() else shutil.copy)(entry, inventory / f"{prefix}{name}")
    for name in VARIABLE_FOLDERS:
        if (home / name).is_dir():
            shutil.copytree(home / name, inventory / name, dirs_exist_ok=True, copy_function=_copy_without_loss)


def _copy_without_loss(source: str, target: str) -> None:
    if Path(target).exists() and Path(target).read_bytes() != Path(source).read_bytes():
        remedy = "Merge the two files, or give one inventory at a time."
        raise InvalidInput("another of the inventories has a file of this name", where=source, remedy=remedy)
    shutil.copy(source, target)


def _connection_variables(host: HostVariables) -> dict[str, Any]:
    names = (str(name) for name in host.raw if name.startswith("ansible_") and not SECRET.fullmatch(name))
    values = {name: host.resolve(name) for name in names}
    return {name: value.data for name, value in values.items() if not value.unknown}


def _pinned(host: HostVariables, before: dict[str, Any]) -> dict[str, Any]:
    now = _connection_variables(host)
    pinned = {}
    for name, value in before.items():
        is_file = name.endswith("_file") and value and Path(str(value)).is_file()
        wanted = str(Path(value).absolute()) if is_file else value
        if now.get(name) != wanted and name != "ansible_config_file":
            pinned[name] = from_home(wanted) if is_file else wanted
    return pinned
