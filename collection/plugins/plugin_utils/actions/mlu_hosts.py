"""Reads `farfleet_mlu` for the whole inventory, since a DaemonSet is shared between hosts."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils.core.errors import CHECK_VARIABLES, FarfleetError, InvalidInput
from ...module_utils.core.outcome import Preview
from ..ansible_adapter.action import plain
from ..ansible_adapter.conversion import converted_variable
from ..concerns.declarations import faults_in
from ..concerns.mlu import groups
from ..concerns.mlu.declaration import warnings
from ..concerns.mlu.groups import PluginHost
from ..concerns.scheduler import declaration as scheduler
from ..inputs import schemas
from ..inputs.context import Context
from ..inputs.documents import Document
from ..inputs.variables import repair_reason
from ..rollout.turns import TurnState
from . import run_notes
from .base import FarfleetAction

VARIABLE = "farfleet_mlu"
CONTROLLER_NAMES = ("localhost", "127.0.0.1", "::1")


def context_of(action: FarfleetAction, host: str) -> Context:
    variables = action.variables["hostvars"][host]

    def lookup(name: str) -> Any:
        return converted_variable(name, plain(variables[name])) if name in variables else None

    return Context(host, lookup, action.find_file, Document(None, f"{host}: {VARIABLE}").locate)


def declaring_hosts(action: FarfleetAction) -> list[Context]:
    hostvars = action.variables["hostvars"]
    return [context_of(action, str(host)) for host in action.variables["groups"]["all"] if VARIABLE in hostvars[host]]


def plugin_host(action: FarfleetAction, options: Mapping[str, Any], context: Context) -> PluginHost:
    schemas.require_none(faults_in("mlu", options, context))
    declared = scheduler.declared(context)
    node = declared.node_name if declared else context.host
    resolved: dict[str, Any] = {} if node in CONTROLLER_NAMES or "nodes" in options else {"nodes": [node]}
    if "render_to" in options:
        resolved["render_to"] = str(action.project_folders()[0] / Path(options["render_to"]).expanduser())
    else:
        resolved |= asdict(scheduler.cluster_for(options, context))
    return PluginHost(context.host, {**options, **resolved})


def skipped_hosts(action: FarfleetAction) -> set[str]:
    """Return the hosts that site.yml has passed over so far; none in a play of the user's own."""
    if "farfleet_change" not in action.variables:
        return set()
    passed_over = (host for host, turn in run_notes.turns().items() if turn.state is TurnState.SKIPPED)
    rollout = run_notes.rollout()
    return {*rollout.problems, *passed_over, *rollout.lost}


def is_spared(context: Context, skipped: Collection[str]) -> bool:
    return context.host in skipped or bool(repair_reason(context.variable))


def preview_plugins(action: FarfleetAction, skipped: Collection[str] = ()) -> dict[str, Preview]:
    """Preview the device plugin for the play's hosts. Any host of the inventory whose declaration is wrong fails."""
    in_play = set(action.hosts_in("ansible_play_hosts"))
    hosts, policies, failed = [], {}, {}
    spared: list[str] = []
    for context in declaring_hosts(action):
        try:
            if (options := context.variable(VARIABLE)) is not None:
                hosts.append(plugin_host(action, options, context))
                if is_spared(context, skipped):
                    spared += hosts[-1].nodes
                elif context.host in in_play:
                    policies[context.host] = context.survey_policy(options)
        except FarfleetError as error:
            failed[context.host] = Preview(failure=error.failure)
        except AnsibleError as error:
            failed[context.host] = Preview(failure=InvalidInput(str(error), remedy=CHECK_VARIABLES).failure)
    assigned = groups.assign(hosts)
    previews = groups.preview(assigned, policies, spared)
    # Hosts with the same declaration have the same warnings. Show each once.
    shown: set[str] = set()
    for host, preview in previews.items():
        own = [*warnings(assigned[host].options), *preview.warnings]
        previews[host] = replace(preview, warnings=tuple(warning for warning in own if warning not in shown))
        shown.update(own)
    return previews | failed
