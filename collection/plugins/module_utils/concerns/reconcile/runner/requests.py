"""What can be asked of a node's batches: by the `batch` module, and by the command line on the node itself."""

from __future__ import annotations

import signal
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from ....core.converge import converge
from ....core.errors import FarfleetError, InvalidInput, Locked
from ....core.host import Host
from ....core.request import Request
from ....core.steps import Policy
from ....core.store import STATE_DIR
from ....core.waiting import wait_for
from ....hardware.gpu import nvml, records
from ....hardware.gpu.selection import select
from .. import moves
from . import accounts, borrowing, damage, events, handover, patterns, processes, retrying, service, timings
from .batch import BATCHES, Batch, batches
from .progress import CANCELLED, QUEUED, RUNNING, STATUSES
from .specs import profiling_name

# The controller asks again, so that a long batch depends on no single connection.
LONGEST_WAIT = 50.0
CANCEL_TIMEOUT = 180.0
# For the process that gives back the GPUs of a command that was cut off.
HANDOVER_TIMEOUT = 5.0
POLL = 0.1


def answer(request: Request, host: Host) -> dict[str, Any]:
    options, policy = request.options, request.policy
    if options.get("action") == "profile":
        return _profile(options, host, policy)
    return act(host, batches(host, with_damaged=True), options, policy)


def act(host: Host, found: Sequence[Batch], options: Mapping[str, Any], policy: Policy) -> dict[str, Any]:
    """A workload or task that is not here is no error, as another node may hold it.

    Nor is a damaged one, which is reported as such, unless it is the one to change.
    """
    action = options.get("action", "status")
    chosen = [batch for batch in found if options.get("name") in (None, batch.workload)]
    changed, affected = False, list[list[str]]()
    names, again = _names(chosen, options), bool(options.get("again"))
    if action == "cancel":
        damage.abandon([batch for batch in chosen if names is None], policy)
        affected = damage.for_each(chosen, lambda batch: cancel(batch, names, policy))
        changed = names is None and damage.release_stray_holds(host, options.get("name"), policy)
    elif action == "retry":
        # Any refusal comes before the first change.
        damage.for_each(chosen, lambda batch: retrying.due(batch, names, again=again))
        affected = damage.for_each(chosen, lambda batch: retrying.retry(batch, names, policy, again=again))
    elif action == "start":
        changed = any(damage.for_each(chosen, lambda batch: _resume(batch, policy)))
    elif action == "wait":
        awaited = [batch for batch in chosen if not batch.store.read_only]
        wait_for(lambda: any(damage.for_each(awaited, _is_at_work)), LONGEST_WAIT, POLL)
    damage.for_each(chosen, damage.require_sound)
    if options.get("name") and action not in ("status", "wait") and chosen and chosen[0].damage:
        raise chosen[0].damage.as_error()
    described = [each.report(charts=bool(options.get("charts"))).to_json() for each in chosen]
    return {"changed": changed or any(affected), "affected": list(chain(*affected)), "batches": described}


def _names(chosen: Sequence[Batch], options: Mapping[str, Any]) -> set[str] | None:
    if options.get("tasks") is None:
        return None
    known = [name for batch in chosen for name in batch.progress.with_status(*STATUSES)]
    return patterns.meant(options["tasks"], known, options.get("literal", ()))


def _resume(batch: Batch, policy: Policy) -> bool:
    return bool(converge(handover.resuming(batch), policy, check_mode=batch.host.read_only, host=batch.host)["changed"])


def cancel(batch: Batch, names: Collection[str] | None, policy: Policy) -> list[str]:
    """Return once the tasks' processes are gone and, if that ends the batch, its instances too."""
    if batch.store.read_only or not (batch.progress.is_open or borrowing.has_borrowed_gpu(batch)):
        return _among(batch, names, QUEUED, RUNNING)
    with batch.locked():
        if cancelled := _among(batch, names, QUEUED, RUNNING):
            batch.record(events.TasksCancelled(cancelled))
    if batch.progress.assignment.settings.detached and batch.progress.is_open:
        _resume(batch, policy)
    elif not batch.has_runner and (cancelled or names is None):
        # A command that is still there holds this lock, and clears up itself.
        with suppress(Locked), batch.store.lock(HANDOVER_TIMEOUT, session_lock(batch)):
            _clear_up(batch, policy)
    if wait_for(partial(_ending, batch, cancelled), CANCEL_TIMEOUT, POLL):
        raise service.not_running(batch, "has not ended the cancelled tasks yet")
    return cancelled


def _clear_up(batch: Batch, policy: Policy) -> None:
    """End the cancelled tasks of a command that was cut off. If it has no others, give its GPUs back."""
    progress = batch.refresh()
    if all(progress.records[name].status == CANCELLED for name in progress.with_status(QUEUED, RUNNING)):
        service.run(batch)
        give_back(batch, policy)
        return
    ending = [each.supervisor for each in batch.live_attempts() if progress.records[each.name].status == CANCELLED]
    for supervisor in ending:
        processes.send(supervisor.pid, signal.SIGTERM)
    if wait_for(lambda: [each for each in ending if each.is_alive(batch.boot)], CANCEL_TIMEOUT, POLL):
        raise FarfleetError("the cancelled tasks have not ended yet", where=batch.workload, remedy="Cancel them again.")


def session_lock(batch: Batch) -> str:
    """Held by `farfleet run` and `farfleet profile` from start to end."""
    return f"{STATE_DIR}/{BATCHES}/{batch.folder.name}/session.lock"


def give_back(batch: Batch, policy: Policy) -> None:
    if borrowing.has_borrowed_gpu(batch):
        with batch.host.lock(policy.lock_timeout):
            borrowing.give_back(batch)


def _among(batch: Batch, names: Collection[str] | None, *statuses: str) -> list[str]:
    wanted = None if names is None else set(names)
    return [name for name in batch.progress.with_status(*statuses) if wanted is None or name in wanted]


def _ending(batch: Batch, cancelled: Collection[str]) -> list[str]:
    progress = batch.refresh()
    if not _is_at_work(batch):
        return []
    left = progress.with_status(QUEUED, RUNNING)
    return sorted(set(left).intersection(cancelled)) if left else [batch.workload]


def _is_at_work(batch: Batch) -> bool:
    return batch.refresh().is_open and batch.has_runner


def _profile(options: Mapping[str, Any], host: Host, policy: Policy) -> dict[str, Any]:
    """Start measuring `tasks` on the first of `gpus` that is free. If that is under way, let it go on."""
    batch = Batch(host, profiling_name(options["name"]))
    specs = handover.parse_specs(options, host)
    accounts.require_runnable(specs)
    with host.lock(policy.lock_timeout):
        if not batch.refresh().is_open:
            borrowing.give_back(batch)
            held = {uuid for uuid, record in records.load(host).items() if record.held}
            gpus = [gpu for gpu in select(nvml.observe(host), options["gpus"]) if gpu.uuid not in held]
            if not gpus:
                raise InvalidInput(
                    "profiling needs a GPU to itself, and a batch is running on each",
                    where=f"workload {options['name']}",
                    remedy="Give the new tasks `seconds`, or run again when the batch has ended.",
                )
            displaced = {each.uuid: borrowing.displacing(host, [each]) for each in gpus}
            gpu = min(gpus, key=lambda each: (len(displaced[each.uuid]), len(each.all_processes), len(each.instances)))
            policy.require(displaced[gpu.uuid])
            wanted = {name: (spec, options["profiles"][name]) for name, spec in specs.items()}
            settings = handover.settings_for(batch, options)
            if gpu.mig_capable:
                is_moved = gpu.uuid in moves.movable(options, host)
                lender = records.owners(host)[gpu.uuid] if is_moved else records.workload_owner(options["name"])
                borrowing.borrow(batch, [gpu.uuid], policy, lender=lender, pause=settings.pause_services)
            batch.submit(*timings.trials(gpu, wanted, (), settings), afresh=True)
        converge(handover.resuming(batch), policy, check_mode=False)
    return {"changed": True, "batches": [batch.report().to_json()]}
