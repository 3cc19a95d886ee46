"""Reads the static part of an inventory, and reports the rest as unchecked."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter import offline, releases
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.action import plain
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.config import AnsibleConfig
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document, read_text
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.host_ranges import OVER_THE_LIMIT

from ..findings import Findings, Level
from ..kinds import DATA_SUFFIXES, Kind, kind_of
from .files import INCOMPLETE, Files, Origin
from .variables import HostVariables


@dataclass(frozen=True)
class CommandLine:
    """Those of Ansible's flags that mean something offline."""

    extra_vars: Sequence[str] = ()
    limit: str | None = None


NO_FLAGS = CommandLine()


@dataclass(frozen=True)
class Inventory:
    hosts: list[HostVariables]
    groups: Mapping[str, Sequence[str]]
    # False where a source that was not read may add hosts and groups.
    is_complete: bool
    # The hosts within the limit. The others are still read, as they may share a pool with these.
    selected: frozenset[str]
    # What each place sets for a group, less what `-e` sets. Empty where it is not certain which value a host takes.
    group_variables: Sequence[tuple[str, HostVariables]] = ()


@contextmanager
def open_inventory(
    sources: Sequence[Path], config: AnsibleConfig, findings: Findings, flags: CommandLine = NO_FLAGS
) -> Iterator[Inventory]:
    with _offline_files(config, findings) as files:
        inventory, is_complete = offline.StaticInventory(files.loader, sources), True
        for path in (path for source in sources for path in config.inventory_files(Path(os.path.abspath(source)))):
            try:
                is_complete &= _read(path, inventory, files)
            except FarfleetError as error:
                is_complete = False
                findings.add(Level.ERROR, error)
        hosts, extra = [], [files.extra_variables(each) for each in flags.extra_vars]
        for name, raw in inventory.variables_by_host(extra).items():
            raw.pop("ansible_facts", None)
            raw.pop("ansible_local", None)
            hosts.append(HostVariables(plain(name), raw, files, is_complete and INCOMPLETE not in raw))
        try:
            selected = inventory.selected_by(flags.limit) if flags.limit else [host.name for host in hosts]
        except offline.BadInventory as error:
            raise InvalidInput(str(error), where="--limit", remedy="Correct the pattern.") from error
        groups = plain(inventory.get_groups_dict())  # type: ignore[no-untyped-call]
        is_certain = is_complete and config["DEFAULT_HASH_BEHAVIOUR"] == "replace"
        by_group = [
            (group, HostVariables("", _without(raw, extra), files, is_complete=False))
            for group, raw in (inventory.group_variables() if is_certain else ())
        ]
        yield Inventory(hosts, groups, is_complete, frozenset(selected), by_group)


@contextmanager
def open_variables(
    paths: Sequence[Path], config: AnsibleConfig, findings: Findings, flags: CommandLine = NO_FLAGS
) -> Iterator[HostVariables]:
    """Read variable files apart from any inventory, as those of one host without a name."""
    with _offline_files(config, findings) as files:
        raw = {key: value for path in paths for key, value in (files.loader.read(str(path.absolute())) or {}).items()}
        for each in flags.extra_vars:
            raw |= files.extra_variables(each)
        yield HostVariables("", raw, files, is_complete=False)


@contextmanager
def _offline_files(config: AnsibleConfig, findings: Findings) -> Iterator[Files]:
    if warning := releases.untested_release_warning():
        findings.add_line(Level.WARNING, warning)
    for name in config["VARIABLE_PLUGINS_ENABLED"]:
        if not name.endswith("host_group_vars"):
            findings.unchecked("this vars plugin is not run", name)
    with offline.isolated(config):
        yield Files(findings)


def _without(variables: Mapping[str, Any], extra: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if not any(name in each for each in extra)}


def _read(path: Path, inventory: offline.StaticInventory, files: Files) -> bool:
    """Return False for a file whose hosts cannot be known offline."""
    files.findings.files.add(path)
    kind = kind_of(path)
    if kind in (Kind.DYNAMIC_INVENTORY, Kind.VAULT):
        files.findings.unchecked(kind.value, path)
        return False
    if kind is Kind.EMPTY:
        return True
    if kind in (Kind.TABLE, Kind.TASK_LIST):
        cause = f"this is {kind.value}, and Ansible would read it as hosts"
        raise InvalidInput(cause, where=f"{path}:1", remedy="Keep it outside the inventory.")
    is_text = kind is Kind.TEXT_INVENTORY or (kind is Kind.OTHER and path.suffix.lower() not in DATA_SUFFIXES)
    if is_text and path.read_bytes().startswith(codecs.BOM_UTF8):
        cause = "Ansible cannot read such an inventory with a byte order mark"
        raise InvalidInput(cause, where=f"{path}:1", remedy="Save it as UTF-8 without one.")
    document = Document(None, str(path))
    ini = offline.IniPlugin(lambda name, value, line: files.origins.note(value, Origin(document, line=line), name))
    plugin = "toml" if path.suffix == ".toml" else ini if is_text else "yaml"
    try:
        inventory.read(path, plugin, lambda warning: _report(warning, path, files.findings))
    except offline.BadInventory as error:
        message = re.sub(r"<class '[\w.]*?(?:_AnsibleTagged)?(\w+)'>", r"\1", " ".join(str(error).split()))[:300]
        # A password that has a blank in it, and no quotes, is the usual cause.
        message = re.sub(
            r"(Expected key=value[\w ]*), got: .*|(Error parsing host definition) .*(: [^:]+)", r"\1\2\3", message
        )
        # Where Ansible gives no line, it may name the group or the hosts.
        group = re.search(r'"([^"]+)" (?:group|takes)', message)
        line = error.line or (_line_with(group[1], path) if group else 1)
        remedy = (
            "Check the range for a wrong digit, or split the inventory."
            if OVER_THE_LIMIT in message
            else "Correct the file there, so that `ansible-inventory --list` can read it."
        )
        raise InvalidInput(message, where=f"{path}:{line}", remedy=remedy) from error
    return True


def _report(warning: str, path: Path, findings: Findings) -> None:
    skipped = re.match(r"Skipping (?:unexpected )?key \((.+?)\)|Skipping '(.+?)'", warning)
    if not skipped:
        findings.add_line(Level.WARNING, f"{path}: {warning}")
        return
    key = skipped[1] or skipped[2]
    report = findings.error if key.startswith("farfleet_") else findings.warning
    remedy = "A group has only `hosts`, `vars` and `children`."
    report(f"Ansible ignores {key} here", remedy, f"{path}:{_line_with(key, path)}")


def _line_with(key: str, path: Path) -> int:
    pattern = re.compile(f"{re.escape(key)}['\"]?:")
    return next((at for at, text in enumerate(read_text(path).split("\n"), 1) if pattern.search(text)), 1)
