"""Compares the working tree with a revision, host by host, and says what that could not see."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter import offline
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.nodes import NodeSummary
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, host_list, some

from ..validation.findings import Level
from ..validation.paths import root_of, settings_of
from . import sides
from .hosts import Host
from .nodes import REFUSED, SAME, UNDER_REPAIR, Comparer, HostDiff
from .revision import Revision, copied
from .sides import Selection, Side

NAMED = 5
MISSING_PLUGIN = re.compile(r"(?i)no (filter|test) named|could not load")


class InvalidWorkingTree(Exception):
    """Its arguments are the lines that `validate` prints."""


@dataclass(frozen=True)
class DiffReport:
    revision: str
    commit: str
    hosts: list[HostDiff]
    # What holds for the comparison as a whole.
    remarks: list[str]
    # What `validate` could not check either.
    unchecked: list[str]

    @property
    def nodes(self) -> list[NodeSummary]:
        return [host.summary for host in self.hosts]

    def closing(self, *, verbose: bool) -> list[str]:
        shown = self.unchecked if verbose else self.unchecked[:NAMED]
        rest = len(self.unchecked) - len(shown)
        return [*self.remarks, *shown, *([f"unchecked: {rest:,} more (-v lists them)."] if rest else [])]


def compare(name: str, selection: Selection) -> DiffReport:
    start = next(each for path in (*selection.sources, Path.cwd()) for each in (path, *path.parents) if each.is_dir())
    with (
        copied(name, start) as revision,
        offline.without_plugins_in(revision.top, settings_of(root_of(start))) as has_plugins,
    ):
        after = sides.working_tree(selection, revision)
        if errors := _errors(after, has_plugins):
            raise InvalidWorkingTree(*errors)
        before = sides.at_revision(selection, revision)
        remarks = [*_source_remarks(before, after, revision), *_fault_remarks(_errors(before, has_plugins), revision)]
    old, new = (_by_name(side, prefixed=max(len(before.hosts), len(after.hosts)) > 1) for side in (before, after))
    chosen, comparer = before.chosen | after.chosen, Comparer()
    names = [each for each, host in (new | old).items() if host.name in chosen]
    if (limit := selection.flags.limit) and not names:
        raise InvalidInput(
            "no host was selected",
            where=limit,
            remedy="Check that the inventory has hosts, and that --limit matches one.",
        )
    hosts = [comparer.compare(old.get(each), new.get(each), each) for each in names]
    # A host without hardware has been marked already.
    unchecked = [line for line in after.findings.lines(Level.UNCHECKED) if "whether the layouts fit" not in line]
    unchecked += ["unchecked: the repository's own plugins are not run."] if has_plugins else []
    return DiffReport(name, revision.commit, hosts, [*_fleet_remarks(hosts, revision), *remarks], unchecked)


def _errors(side: Side, has_plugins: bool) -> list[str]:
    """A filter that is missing may be one of the repository's, which is no fault."""
    return [line for line in side.findings.lines(Level.ERROR) if not (has_plugins and MISSING_PLUGIN.search(line))]


def _by_name(side: Side, *, prefixed: bool) -> dict[str, Host]:
    """Two inventories may each have a host of one name."""
    return {
        f"{inventory}/{name}" if prefixed else name: host
        for inventory, hosts in side.hosts.items()
        for name, host in hosts.items()
    }


def _source_remarks(before: Side, after: Side, revision: Revision) -> Iterator[str]:
    shared = [path for path in before.sources if not path.resolve().is_relative_to(revision.copy)]
    names = ", ".join(str(path.resolve()) for path in shared)
    if shared and len(shared) == len(before.sources) == len(after.sources):
        cause, remedy = (
            "Git does not track this inventory, so it has no revision to compare with",
            "Commit it, and do not ignore it.",
        )
        raise InvalidInput(cause, where=names, remedy=remedy)
    if shared:
        yield f"Git does not track {names}, so it is the same on both sides."
    if not before.sources:
        yield f"{revision.name} has no inventory, so every host is new."
    files = sorted(before.vaulted.keys() | after.vaulted.keys())
    if changed := [str(path) for path in files if before.vaulted.get(path) != after.vaulted.get(path)]:
        yield f"Vaulted values have changed, and were not read: {some(changed, NAMED)}."


def _fault_remarks(errors: list[str], revision: Revision) -> Iterator[str]:
    """Only the places are given. A cause may quote a secret that has been taken out since."""
    found = (re.match(r"error: (\S+?):(\d+:)? ", line.replace(f"{revision.copy}/", "")) for line in errors)
    places = list(dict.fromkeys(f"{each[1]}:{each[2] or ''}".rstrip(":") for each in found if each))
    if errors:
        yield (
            f"{revision.name} has {counted(len(errors), 'error')}{f' ({some(places, NAMED)})' if places else ''}. "
            "No run accepted it, so the nodes may not match it, and what could not be read there counts as unknown."
        )


def _fleet_remarks(hosts: list[HostDiff], revision: Revision) -> Iterator[str]:
    states = {host.summary.state for host in hosts}
    against = revision.name if revision.commit.startswith(revision.name) else f"{revision.name} ({revision.commit[:7]})"
    if states <= {SAME, UNDER_REPAIR}:
        yield f"Compared with {against}. No node was read."
        return
    yield (
        f"Compared with {against}. No node was read: this holds for nodes that match that revision, and cannot tell "
        "what is busy. A run with --check asks the nodes."
    )
    uncounted = [host.summary.host for host in hosts if not host.is_counted]
    if uncounted and any(host.summary.changing_gpus for host in hosts):
        yield f"The capacity leaves out the GPUs whose layout is unknown, on {host_list(uncounted)}."
    if REFUSED in states:
        yield "Refused nodes count in the totals. A refusal stops the run, unless farfleet_on_fault is skip."
