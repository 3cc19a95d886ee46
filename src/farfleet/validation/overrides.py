"""Finds group variables that reach no host. Editing one would change nothing, and no run would say so."""

from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.variables import VARIABLES

from .adapter.inventory import Inventory
from .findings import Findings
from .hosts import HOST_PATTERN


def check_overrides(inventory: Inventory, findings: Findings) -> None:
    hosts = {host.name: host for host in inventory.hosts}
    for group, given in inventory.group_variables:
        members = [hosts[name] for name in inventory.groups[group]]
        if HOST_PATTERN in given.raw:
            cause = "this has no effect in the inventory, because Ansible chooses a play's hosts first"
            remedy = "Give it with -e, or in the `vars` of the play that imports farfleet.node.site."
            findings.warning(cause, remedy, given.locate(HOST_PATTERN))
        for name in given.raw:
            if name not in VARIABLES or not any(host.name in inventory.selected for host in members):
                continue
            if all(host.raw.get(name) != given.raw[name] for host in members):
                example = members[0].locate(name).removesuffix(name).removesuffix(": ") or "its own variables"
                cause = f"every host of {group} overrides this, so it has no effect"
                remedy = f"{members[0].name} takes its value from {example}. Make the change there, or remove that."
                findings.warning(cause, remedy, given.locate(name))
