"""Queues a batch's tasks again: those that did not succeed or, for a nightly run, the finished ones too."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ....core.converge import converge
from ....core.errors import FarfleetError, Refused
from ....core.steps import Policy
from ....hardware.gpu import nvml, records
from . import events, handover, learning
from .batch import Batch
from .progress import CANCELLED, DONE, FAILED


def under_way(workload: str) -> Refused:
    return Refused(
        "its last run has not ended",
        where=f"workload {workload}",
        remedy="Let it finish, resume it if it has stalled, or end it with `farfleet cancel`. Nothing was queued.",
    )


def due(batch: Batch, names: Collection[str] | None, *, again: bool) -> list[str]:
    """Return the tasks to queue, or refuse if they could not run."""
    progress = batch.refresh()
    settings = progress.assignment.settings
    statuses = (DONE, FAILED, CANCELLED) if again else (FAILED, CANCELLED)
    chosen = [name for name in progress.with_status(*statuses) if names is None or name in names]
    if settings.profiling:
        return []
    if not settings.detached:
        # Only the command itself has its tasks' `env`, and only for those that it planned.
        planned = {run.name for _, run in progress.assignment.runs()}
        return [name for name in chosen if name in planned] if batch.has_runner and not again else []
    if again and progress.is_open:
        raise under_way(batch.workload)
    if chosen:
        batch.specs(chosen)
        _require_gpus(batch, chosen)
    return chosen


def retry(batch: Batch, names: Collection[str] | None, policy: Policy, *, again: bool) -> list[str]:
    if not (chosen := due(batch, names, again=again)) or batch.store.read_only:
        return chosen
    if not batch.progress.assignment.settings.detached:
        return _queue(batch, names, again=again)
    with batch.host.lock(policy.lock_timeout):
        chosen = _queue(batch, names, again=again)
        try:
            converge(handover.resuming(batch), policy, check_mode=False)
        except FarfleetError as error:
            # The error may say that the earlier state was restored, which is not so for the queue.
            remedy = "The tasks stay queued. Run site.yml to start them; if it fails too, it says what to do."
            raise FarfleetError(error.cause, where=error.where, remedy=remedy) from error
    return chosen


def _queue(batch: Batch, names: Collection[str] | None, *, again: bool) -> list[str]:
    """Decide once more under the lock, so that of two requests at once only one starts a run."""
    with batch.locked():
        chosen = due(batch, names, again=again)
        if chosen and again:
            batch.begin_again(chosen, learning.corrected_estimates(batch))
        elif chosen:
            batch.record(events.TasksRetried(chosen))
    return chosen


def _require_gpus(batch: Batch, names: Sequence[str]) -> None:
    owners, places = records.owners(batch.host), batch.progress.assignment.places()
    present = {gpu.uuid: gpu for gpu in nvml.identify(batch.host).gpus}
    causes = [
        f"{present[uuid]} belongs to {owners.get(uuid, 'nobody')} now"
        if uuid in present
        else f"{uuid} has left the node, or does not answer"
        for uuid in sorted({places[name].gpu for name in names})
        if uuid not in present or owners.get(uuid) != batch.owner
    ]
    if causes:
        raise Refused(
            f"its tasks were planned on GPUs that it no longer has: {'; '.join(causes)}",
            where=f"workload {batch.workload}",
            remedy="Run site.yml, which plans for the GPUs that it has. Nothing was queued.",
        )
