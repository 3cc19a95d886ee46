"""Reads and checks the inventories of the working tree, or of the revision."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput

from ..validation import pools
from ..validation.adapter.inventory import CommandLine, open_inventory
from ..validation.findings import Findings
from ..validation.hardware import Gpus
from ..validation.hosts import HostChecker
from ..validation.paths import check_hosts, inventories_in, root_of, settings_of
from .hosts import Host, HostReader
from .revision import Revision

VAULTED = re.compile(rb"\$ANSIBLE_VAULT;\S+((?:\s+[0-9a-f]+(?=\s|$))+)")


@dataclass(frozen=True)
class Selection:
    """What the command line asks for. With no `sources`, the inventories are those that `validate` finds."""

    sources: Sequence[Path]
    flags: CommandLine
    gpus: Gpus | None


@dataclass(frozen=True)
class Side:
    sources: list[Path]
    # By the inventory's name, then the host's.
    hosts: Mapping[str, Mapping[str, Host]]
    # The hosts that the limit leaves.
    chosen: set[str]
    findings: Findings
    # By each file's path in the repository, the encrypted texts in it.
    vaulted: Mapping[Path, list[bytes]]


def working_tree(selection: Selection, revision: Revision) -> Side:
    project = root_of(Path.cwd())
    inventories = [list(selection.sources)] if selection.sources else inventories_in(project)
    if not inventories:
        remedy = "Run farfleet in the fleet's repository, or name an inventory with -i."
        raise InvalidInput("there is no inventory here", where=str(project), remedy=remedy)
    return _read(inventories, selection, Findings(), revision.top, lambda path: path, lambda text: text)


def at_revision(selection: Selection, revision: Revision) -> Side:
    """Relative paths are sought in the working folder, so that has to be the copy's."""
    folder, project = revision.place_of(Path.cwd()), revision.place_of(root_of(Path.cwd()))
    findings, inventories = Findings(), [list(selection.sources)]
    with chdir(next(each for each in (folder, *folder.parents) if each.is_dir())):
        if not selection.sources:
            inventories = []
            with findings.catching():
                inventories = inventories_in(project) if project.is_dir() else []
        placed = ([path for path in map(revision.place_of, sources) if path.exists()] for sources in inventories)

        def as_written(text: str) -> str:
            return text.replace(str(revision.copy), str(revision.top))

        return _read(list(filter(None, placed)), selection, findings, revision.copy, revision.place_of, as_written)


def _read(
    inventories: Sequence[Sequence[Path]],
    selection: Selection,
    findings: Findings,
    top: Path,
    place_of: Callable[[Path], Path],
    as_written: Callable[[str], str],
) -> Side:
    hosts, chosen = {}, set[str]()
    for sources in inventories:
        root = root_of(sources[0])
        with findings.catching(), open_inventory(sources, settings_of(root), findings, selection.flags) as inventory:
            checked = check_hosts(inventory, root, HostChecker(findings, selection.gpus))
            pools.check_workloads(checked, inventory, findings)
            pools.check_mlu_groups(checked, findings)
            hosts[sources[0].name] = HostReader(findings, place_of, as_written).read(checked)
            chosen |= inventory.selected
    sources = [source for each in inventories for source in each]
    return Side(sources, hosts, chosen, findings, dict(_vaulted(findings.files, top)))


def _vaulted(files: Iterable[Path], top: Path) -> Iterable[tuple[Path, list[bytes]]]:
    for path in files:
        if path.is_file() and path.is_relative_to(top) and (found := VAULTED.findall(path.read_bytes())):
            yield path.relative_to(top), [b"".join(each.split()) for each in found]
