"""The node program: every module, the boot unit and the runner enter here.

`python3 -I /var/lib/farfleet/agent/current ENTRY ARGS...` runs one of ENTRY_POINTS.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from .core.converge import AnyResource, converge, preview
from .core.declared_hardware import DeclaredHardware
from .core.errors import FarfleetError, RebootRequired, explained
from .core.host import Host
from .core.outcome import Preview
from .core.request import Request
from .hardware.gpu.nvml_session import SESSION
from .node import cards, leftovers, upkeep
from .registry import CONCERNS
from .system import driver_root, schedulers
from .transport import bundle
from .transport.series import SERIES, Series
from .transport.survey import SURVEY, SurveyAnswer, SurveyRequest

# Requests that read or command a node, without converging a concern. Each has answer(request, host).
# They are imported by name, so that a run loads only what it uses.
ANSWERERS = {
    "node_info": ".node.info",
    "scheduler": ".concerns.scheduler.drain",
    "derived_labels": ".concerns.labels.derived",
    "pool_member": ".concerns.reconcile.member",
    "reservation": ".concerns.reconcile.reservation",
    "batch": ".concerns.reconcile.runner.requests",
    "history": ".history.requests",
}
# Each has main(arguments). Installed units start them by these names, so none may be renamed.
ENTRY_POINTS = {
    "boot": ".node.boot",
    "watch-driver": ".node.driver_watcher",
    "driver-arrived": ".node.driver_arrival",
    "resume": ".system.pause",
    "pull": ".concerns.pull.run",
    "runner": ".concerns.reconcile.runner.service",
}


@bundle.checking_once()
def serve(sent: Mapping[str, Any], *, check_mode: bool) -> dict[str, Any]:
    """Handle what the controller sent, and keep the agent on a node that farfleet manages."""
    request = Request.from_json(sent)
    if request.name == SURVEY:
        asked = SurveyRequest.from_json(request.options)
        answer = survey(asked, request.driver_root, request.hardware)
        result, is_managed = {"changed": False, **answer.to_json()}, answer.is_converged
    elif request.name == SERIES:
        results = _handle_series(request, check_mode=check_mode)
        result, is_managed = {"concerns": results}, not all(each.get("failed") for each in results.values())
    else:
        result = handle(request, check_mode=check_mode)
        is_managed = request.name not in ANSWERERS and not result.get("failed")
    if is_managed and not check_mode:
        host = Host.local(read_only=False, driver_root=request.driver_root)
        # Whatever is restored at boot depends on these two, so the boot unit's own steps verify them.
        with suppress(OSError, FarfleetError):
            if request.name == SURVEY:
                upkeep.record_unchanged(host, asked, answer)
            bundle.install(host)
            driver_root.remember_named(host)
    return result


def _handle_series(series: Request, *, check_mode: bool) -> dict[str, dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {}
    for each in Series.from_json(series.options).requests:
        # The labels are derived from what the others have just read back, so the node is not asked twice.
        read_back = {name: Preview(values=result) for name, result in results.items()} if each.name == "labels" else {}
        request = replace(series, name=each.name, options=each.options, policy=each.policy, previews=read_back)
        results[each.name] = handle(request, check_mode=check_mode)
        if results[each.name].get("failed"):
            break
    return results


def handle(request: Request, *, check_mode: bool) -> dict[str, Any]:
    """Return a module's result. A failure is a result too."""
    from .history.requests import recorded  # A survey, which is all that an unchanged run asks for, does without it.

    host = Host.local(read_only=check_mode, driver_root=request.driver_root, hardware=request.hardware)
    return recorded(request, host, lambda: _handle(request, host))


def _handle(request: Request, host: Host) -> dict[str, Any]:
    try:
        if request.name in ANSWERERS:
            return {"changed": False, **_load(ANSWERERS[request.name]).answer(request, host)}
        resources = _resources(request, host)
        # NVML starts once under the lock, and is not open while the run waits for that.
        with SESSION.kept_open():
            return converge(resources, request.policy, check_mode=host.read_only, host=host)
    except RebootRequired as staged:
        # The run has stopped short of the boot unit, and after the reboot nothing else shows where the driver will be.
        with suppress(OSError, FarfleetError):
            driver_root.remember(host, driver_root.find(host))
        return staged.as_result()
    except (FarfleetError, OSError) as error:
        return explained(error).as_result()


def survey(
    asked: SurveyRequest, named_root: str | None = None, hardware: DeclaredHardware | None = None
) -> SurveyAnswer:
    """Preview each request, whatever the run's own mode, and give each the previews before it."""
    host = Host.local(read_only=True, driver_root=named_root, hardware=hardware)
    previews = dict(asked.known)
    left_out: dict[str, Preview] = {}
    for request in asked.requests:
        earlier = {**previews, **left_out} if request.name == "pool_member" else dict(previews)
        found = _preview(replace(request, previews=earlier), host)
        (left_out if request.name in asked.left_out else previews)[request.name] = found
    facts: dict[str, Any] = {}
    # If they cannot be read, the concerns that need them have failed with that error.
    with suppress(FarfleetError):
        facts = _load(ANSWERERS["node_info"]).describe_gpus(host) if asked.with_gpus else {}
    answer = SurveyAnswer(previews, facts.get("gpus", []), facts.get("gpu_error") or "")
    answer = replace(cards.inspect(host, asked, answer), leftovers=leftovers.describe(host, asked, previews))
    # The answer matters most before a change, and a run that changes nothing has to be cheap.
    is_first_change = not answer.is_converged and not any(each.steps for each in asked.known.values())
    scheduler = schedulers.running_scheduler(host, thorough=asked.is_audit or is_first_change)
    return replace(answer, running_scheduler=scheduler)


def _preview(request: Request, host: Host) -> Preview:
    try:
        if request.name in ANSWERERS:
            return Preview(values=_load(ANSWERERS[request.name]).answer(request, host))
        return preview(_resources(request, host), request.policy)
    except (FarfleetError, OSError) as error:
        return Preview(failure=explained(error).failure)


def _resources(request: Request, host: Host) -> list[AnyResource]:
    try:
        opening, concern = upkeep.resources(request, host), CONCERNS[request.name]
        return [*opening, *concern.resources(request, host), *upkeep.closing_resources(request, host)]
    except FarfleetError:
        # If the cards have changed, that is the cause to report.
        cards.Cards(host, request).observe()
        raise


def main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] not in ENTRY_POINTS:
        print(f"usage: agent {{{','.join(ENTRY_POINTS)}}} ...", file=sys.stderr)
        return 2
    try:
        return int(_load(ENTRY_POINTS[arguments[0]]).main(arguments[1:]))
    except (FarfleetError, OSError) as error:
        print(explained(error), file=sys.stderr)
        return 1


def _load(module: str) -> Any:
    return import_module(module, __package__)
