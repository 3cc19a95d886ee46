"""Declares a live fleet as it is, so that the first run changes nothing. It only reads the nodes."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import chdir
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.registry import PREFIX

from ..audit.report import HostReport, HostState, audit
from ..inventory.ansible_runs import node_info
from ..inventory.options import AnsibleOptions
from . import connection
from .connection import CopiedInventory
from .found import FoundNode, found_on
from .settings import CarriedSettings, carry_settings
from .variables import Group, VariableFiles

WITHOUT_SCHEDULER = f"--extra-vars={json.dumps({f'{PREFIX}scheduler': None})}"
# A run acts on neither, and without them it would be less safe.
ALWAYS_KEPT = ("hardware", "scheduler")
# The states of a host that the audit could compare with its declarations.
COMPARED = (HostState.CLEAN, HostState.UNVERIFIED, HostState.DRIFTED, HostState.PENDING_REBOOT)


@dataclass(frozen=True)
class Adoption:
    nodes: Mapping[str, FoundNode]
    groups: Sequence[Group]
    copied: CopiedInventory
    settings: CarriedSettings


def capture(ansible: AnsibleOptions, draft: Path) -> Adoption:
    """Write the inventory and its settings into the draft of a repository."""
    outcomes = node_info(ansible)
    if not any(outcome.status == "ok" for outcome in outcomes.values()):
        causes = "\n".join(f"{host}: {outcome.message}" for host, outcome in sorted(outcomes.items()))
        raise FarfleetError(
            causes, remedy="No host answered, so nothing was written. Check that `ansible all --become -m ping` works."
        )
    copied = connection.copy_inventory(ansible.inventory, draft)
    settings = carry_settings(copied.settings, draft)
    nodes = {host: FoundNode(left=["it is outside --limit, so it was not read."]) for host in copied.groups["all"]}
    for host, outcome in outcomes.items():
        unread = FoundNode(left=[f"it could not be read, so nothing is declared: {outcome.message}"])
        nodes[host] = found_on(outcome.result) if outcome.status == "ok" else unread
    nodes = dict(sorted(nodes.items()))
    for host, node in nodes.items():
        # The user's own say more than a node can, such as a kubeconfig, or a card that has vanished.
        node.declared = {name: each for name, each in node.declared.items() if not _is_given(copied, host, name)}
    files = VariableFiles(draft, copied)
    groups, unchecked = files.write(nodes), deepcopy(nodes)
    environment = {**settings.environment, **ansible.environment, "ANSIBLE_CONFIG": str(draft / "ansible.cfg")}
    with chdir(draft):
        _keep_what_is_met(nodes, replace(ansible, inventory=("inventory",), environment=environment), copied)
    if any(node.declared != unchecked[host].declared for host, node in nodes.items()):
        groups = files.write(nodes)
    for host, node in nodes.items():
        if unset := [name for name in copied.concerns(host) if name.removeprefix(PREFIX) not in node.declared]:
            node.left.append(f"the inventory's own {', '.join(unset)} is switched off in inventory/host_vars/.")
    return Adoption(nodes, groups, copied, settings)


def _is_given(copied: CopiedInventory, host: str, name: str) -> bool:
    return name in ALWAYS_KEPT and copied.declares(host, f"{PREFIX}{name}")


def _keep_what_is_met(nodes: Mapping[str, FoundNode], ansible: AnsibleOptions, copied: CopiedInventory) -> None:
    """Audit the new repository, as only the modules can tell whether a node already meets a declaration."""
    reports = _audit(ansible, [host for host, node in nodes.items() if node.declared.keys() - ALWAYS_KEPT])
    # A scheduler that this machine cannot reach yet says nothing of the node, so such hosts are audited without it.
    scheduled = {
        host for host in reports if "scheduler" in nodes[host].declared or _is_given(copied, host, "scheduler")
    }
    alone = _audit(ansible.with_flags(WITHOUT_SCHEDULER), [host for host in scheduled if reports[host].errors])
    for host, report in reports.items():
        node, own = nodes[host], alone.get(host, report)
        node.obstacles += [error for error in report.errors if error not in own.errors]
        node.obstacles += [f"a run would {step.summary}." for name, step in report.steps if name == "scheduler"]
        node.obstacles += report.obstacles if not any(name != "scheduler" for name, _ in report.steps) else []
        _drop_unmet(own, node)


def _audit(ansible: AnsibleOptions, hosts: Collection[str]) -> dict[str, HostReport]:
    if not hosts:
        return {}
    # A large fleet's names would not fit in one argument.
    with NamedTemporaryFile("w", encoding="utf-8") as limit:
        print(*hosts, sep="\n", end="", file=limit, flush=True)
        return {report.name: report for report in audit(replace(ansible, limit=f"@{limit.name}")).hosts}


def _drop_unmet(report: HostReport, node: FoundNode) -> None:
    """Remove the declarations that a run would act on, or fail on."""
    if report.errors or report.state not in COMPARED:
        node.declared = {name: each for name, each in node.declared.items() if name in ALWAYS_KEPT}
        why = " ".join(report.errors or report.degraded) or f"the audit calls it {report.state.replace('_', ' ')}."
        node.left.append(f"no layout, runtime or CPU partition is declared: {why}")
        return
    for name, step in report.steps:
        if name not in ALWAYS_KEPT and node.declared.pop(name, None):
            change = f"{step.target}: {step.summary}"
            node.left.append(f"{PREFIX}{name} is not declared, as the first run would change the node ({change}).")
