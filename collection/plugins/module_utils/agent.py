"""The node program: every module, the boot unit and the runner enter here.

`python3 -I /var/lib/farfleet/agent/current ENTRY ARGS...` runs one of ENTRY_POINTS.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from . import bundle
from .converge import AnyResource, converge
from .errors import FarfleetError, from_os_error
from .host import Host
from .steps import Policy

# Named, not imported, so that a run loads only what it uses.
# resources(options, host, policy) -> the resources to converge, in order.
CONCERNS = {
    "mig": ".mig.concern",
    "reconcile": ".workload.concern",
    "container_runtime": ".runtime.concern",
    "cpuset": ".cpuset.concern",
    "mlu_cards": ".mlu.concern",
    "feature_file": ".feature_file",
    "scheduler_config": ".schedulers.concern",
    "pull": ".pull.concern",
}
# answer(options, host, policy) -> a module's result, for what is no converging.
REQUESTS = {
    "node_info": ".node_info",
    "survey": ".survey",
    "drain": ".drain.request",
    "derived_labels": ".derived_labels",
    "pool_member": ".workload.member",
    "batch": ".runner.requests",
}
# main(arguments) -> an exit status.
ENTRY_POINTS = {
    "boot": ".boot.restore",
    "resume": ".pause",
    "pull": ".pull.run",
    "runner": ".runner.service",
}


def resources_for(concern: str, options: Mapping[str, Any], host: Host, policy: Policy) -> Sequence[AnyResource]:
    resources: Sequence[AnyResource] = _load(CONCERNS[concern], "resources")(options, host, policy)
    return resources


def handle(name: str, options: Mapping[str, Any], policy: Policy, *, check_mode: bool) -> dict[str, Any]:
    """Return a module's result. A failure is a result too."""
    host = Host.local(read_only=check_mode)
    try:
        if name in REQUESTS:
            return {"changed": False, **_load(REQUESTS[name], "answer")(options, host, policy)}
        return converge(resources_for(name, options, host, policy), policy, check_mode=check_mode, host=host)
    except FarfleetError as error:
        return error.as_result()
    except OSError as error:
        return from_os_error(error).as_result()


def serve(request: Mapping[str, Any], *, check_mode: bool) -> dict[str, Any]:
    """Handle what the controller sent, and keep the agent on a node that farfleet manages."""
    result = handle(request["name"], request["options"], Policy.parse(request["policy"]), check_mode=check_mode)
    manages_node = request["name"] in CONCERNS or result.get("converged")
    if manages_node and not (check_mode or result.get("failed")):
        # The copy only saves sending it again; whatever depends on it installs it itself.
        with suppress(OSError):
            bundle.install(Host.local(read_only=False))
    return result


def main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] not in ENTRY_POINTS:
        print(f"usage: agent {{{','.join(ENTRY_POINTS)}}} ...", file=sys.stderr)
        return 2
    try:
        return int(_load(ENTRY_POINTS[arguments[0]], "main")(arguments[1:]))
    except FarfleetError as error:
        print(error, file=sys.stderr)
        return 1


def _load(module: str, function: str) -> Callable[..., Any]:
    loaded: Callable[..., Any] = getattr(import_module(module, __package__), function)
    return loaded
