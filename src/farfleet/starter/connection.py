"""Copies a user's inventory and Ansible settings into a new repository, so that its hosts are reached as before."""

import configparser
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.config import (
    VARIABLE_FOLDERS,
    AnsibleConfig,
)

from ..validation.adapter.inventory import open_inventory
from ..validation.adapter.variables import HostVariables
from ..validation.findings import Findings
from ..validation.kinds import DATA_SUFFIXES
from .repository import write

SECRET = re.compile(r"ansible_\w*(pass|password|passphrase|private_key)")


@dataclass(frozen=True)
class CopiedHost:
    """What `init` must know about a host in the copied inventory."""

    # Connection variables whose value depends on the inventory's folder, with their original values.
    pinned: dict[str, Any]
    concerns: list[str]
    has_plain_secret: bool


def copy_inventory(sources: Sequence[str], draft: Path) -> dict[str, CopiedHost]:
    inventory, settings = draft / "inventory", AnsibleConfig()
    inventory.mkdir()
    _merge_settings(settings, draft / "ansible.cfg")
    for position, source in enumerate(sources):
        # Ansible reads a folder's files in the order of their names, so a prefix keeps the order of the sources.
        _copy(source, inventory, f"{position}-" if len(sources) > 1 else "", settings)
    paths = [Path(source) for source in sources if Path(source).exists()]
    with open_inventory(paths, settings, Findings()) as original:
        before = {host.name: _connection_variables(host) for host in original.hosts}
    with open_inventory([inventory], settings, Findings()) as copy:
        return {host.name: _copied_host(host, before.get(host.name, {})) for host in copy.hosts}


def variables_folder(draft: Path, host: str) -> Path:
    """Return a host's folder in host_vars, and move its file there: Ansible would ignore a file beside it."""
    folder = draft / "inventory/host_vars" / host
    for file in (Path(f"{folder}{suffix}") for suffix in ("", *DATA_SUFFIXES)):
        if file.is_file() and not folder.is_dir():
            aside = file.rename(draft / ".moved")
            folder.mkdir()
            aside.rename(folder / f"connection{file.name.removeprefix(host) or '.yml'}")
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
        remedy = "Merge the two, or capture one inventory at a time."
        raise InvalidInput("another of the inventories has a file of this name", where=source, remedy=remedy)
    shutil.copy(source, target)


def _merge_settings(settings: AnsibleConfig, target: Path) -> None:
    if settings.file is None:
        return
    merged = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";",))
    merged.read(target)
    own = {("defaults", "inventory"): merged["defaults"]["inventory"]}
    merged.read(settings.file, encoding="utf-8")
    for (section, key), value in (settings.paths() | own).items():
        merged.read_dict({section: {key: value}})
    with target.open("w", encoding="utf-8") as file:
        merged.write(file)


def _connection_variables(host: HostVariables) -> dict[str, Any]:
    names = (str(name) for name in host.raw if name.startswith("ansible_") and not SECRET.fullmatch(name))
    values = {name: host.resolve(name) for name in names}
    return {name: value.data for name, value in values.items() if not value.unknown}


def _copied_host(host: HostVariables, before: dict[str, Any]) -> CopiedHost:
    now = _connection_variables(host)
    wanted = {
        name: str(Path(value).absolute()) if name.endswith("_file") and value and Path(str(value)).is_file() else value
        for name, value in before.items()
    }
    secrets = [host.resolve(name) for name in host.raw if SECRET.fullmatch(name)]
    return CopiedHost(
        {name: value for name, value in wanted.items() if now.get(name) != value and name != "ansible_config_file"},
        [concern.name for concern in CONCERNS.values() if host.raw.get(concern.variable) is not None],
        any(secret.data and not secret.unknown for secret in secrets),
    )
