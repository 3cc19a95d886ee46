"""Reads `farfleet_mlu` for the whole inventory, since a DaemonSet is shared between hosts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..plugin_utils import schemas
from ..plugin_utils.concerns import CONCERNS, Context
from ..plugin_utils.declarations import scheduler
from ..plugin_utils.documents import Document
from ..plugin_utils.mlu.pools import Member
from ._base import FarfleetAction, plain

CONCERN = CONCERNS["mlu"]
CONTROLLER_NAMES = ("localhost", "127.0.0.1", "::1")


def context_of(action: FarfleetAction, host: str) -> Context:
    variables = action.variables["hostvars"][host]

    def lookup(name: str) -> Any:
        return plain(variables[name]) if name in variables else None

    return Context(host, lookup, action.find_file, Document(None, f"{host}: {CONCERN.variable}").locate)


def declaring_hosts(action: FarfleetAction) -> list[str]:
    hostvars = action.variables["hostvars"]
    return [str(host) for host in action.variables["groups"]["all"] if CONCERN.variable in hostvars[host]]


def member_of(action: FarfleetAction, options: Mapping[str, Any], context: Context) -> Member:
    schemas.require_none(CONCERN.faults(options, context))
    declared = scheduler.declared(context)
    node = declared.node_name if declared else context.host
    resolved: dict[str, Any] = {} if node in CONTROLLER_NAMES or "nodes" in options else {"nodes": [node]}
    if "render_to" in options:
        resolved["render_to"] = str(action.project_folders()[0] / Path(options["render_to"]).expanduser())
    else:
        resolved |= asdict(scheduler.cluster_for(options, context))
    return Member(context.host, {**options, **resolved})
