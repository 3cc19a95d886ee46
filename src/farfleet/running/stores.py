"""Where the command line keeps its journals and measurements."""

from __future__ import annotations

import os
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.store import STATE_DIR


def own_store() -> Host:
    """Return the node or, for a user who may not write its state, a folder of theirs."""
    node = Host.local(read_only=False)
    state = node.path(STATE_DIR)
    if os.access(next(path for path in (state, *state.parents) if path.exists()), os.W_OK):
        return node
    return Host(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "farfleet"), read_only=False)
