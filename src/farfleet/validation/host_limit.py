"""Refuses an inventory whose ranges of hosts would fill Ansible's memory, before Ansible is started."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, Relayed
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.host_ranges import (
    MAX_HOSTS,
    OVER_THE_LIMIT,
    names_in,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none

from .findings import Findings


def require_few_hosts(sources: Sequence[str]) -> None:
    """With no `sources`, those of ansible.cfg count. Every other fault of an inventory is left to Ansible."""
    from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.config import AnsibleConfig

    config, count = AnsibleConfig(), 0
    paths = list(map(Path, sources)) or config.inventory()
    for path in paths:
        # A source may be a list of hosts, and no file.
        with suppress(OSError):
            texts = (file.read_text(errors="replace") for file in config.inventory_files(path) if file.is_file())
            count += sum(names_in(word) for text in texts for word in text.split() if "[" in word)
    if count <= MAX_HOSTS:
        return
    # Only reading the inventory, which is slow, tells hosts from comments and variables.
    from .adapter.inventory import open_inventory

    findings = Findings()
    with open_inventory([path for path in paths if path.exists()], config, findings):
        require_none(Relayed(text, kind=InvalidInput.kind) for _, text in findings.found if OVER_THE_LIMIT in text)
