"""The node's record of how long tasks took when they ran for real. Losing it costs only the quality of later plans."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ....core.errors import Damaged, FarfleetError
from ....core.host import Host
from ....core.store import STATE_DIR, StateFile
from ....hardware.gpu.catalogue import current_key
from ..member_answer import FinishedRun
from ..plans.estimates import Estimates
from .batch import BATCHES, Batch
from .events import Attempt
from .progress import DONE

FILE = StateFile("run-times")
LOCK = f"{STATE_DIR}/{BATCHES}/.run-times.lock"
MOST_RUNS = 5000
MOST_RUNS_OF_A_TASK = 5
SHORTEST = 0.001


def known(store: Host, batches: Iterable[Batch] = ()) -> list[FinishedRun]:
    """Return the runs on record and those of the batches that are still under way, oldest first."""
    return _latest([*_stored(store), *(run for batch in batches if batch.progress.is_open for run in _runs(batch))])


def remember(batch: Batch) -> None:
    """A full disk, or a file from a later release, must not keep the batch from ending."""
    if runs := list(_runs(batch)):
        with suppress(FarfleetError, OSError), batch.store.lock(float("inf"), LOCK):
            kept = _latest([*_stored(batch.store), *runs])
            FILE.save(batch.store, {"runs": [run._asdict() for run in kept]})


def corrected_estimates(batch: Batch) -> Estimates:
    """Scale each guess so that it gives the time that its task took in this batch."""
    estimates = batch.estimates()
    tasks = dict(estimates.tasks)
    for run in _runs(batch):
        own = tasks.get(run.name)
        if own and own.is_guess and (expected := own.seconds.get(current_key(run.model), {}).get(run.profile)):
            seconds = {
                model: {profile: max(each * run.seconds / expected, SHORTEST) for profile, each in times.items()}
                for model, times in own.seconds.items()
            }
            tasks[run.name] = own._replace(seconds=seconds)
    return Estimates(tasks, estimates.sizes)


def seconds_of(attempt: Attempt) -> float:
    return max(round((attempt.ended or 0.0) - attempt.started, 3), SHORTEST)


def _stored(store: Host) -> list[FinishedRun]:
    """A damaged file counts as empty, and the next batch replaces it."""
    try:
        with FILE.parsing("the run times", "Run a batch, which replaces the file."):
            return list(map(FinishedRun.parse, FILE.load(store).get("runs", ())))
    except Damaged:
        return []


def _runs(batch: Batch) -> Iterator[FinishedRun]:
    """An attempt that follows a failure or an interruption is left out, as it may have resumed from a checkpoint."""
    progress = batch.progress
    if progress.assignment.settings.profiling:
        return
    models, estimates = {gpu.uuid: gpu.model for gpu in progress.assignment.gpus}, batch.estimates().tasks
    for name, record in progress.records.items():
        attempt, is_fresh = record.last, not record.failures and not record.interruptions
        if record.status == DONE and is_fresh and attempt and attempt.ended and attempt.place.gpu in models:
            sweep = estimates[name].sweep if name in estimates else None
            place = models[attempt.place.gpu], attempt.place.profile
            yield FinishedRun(round(attempt.ended, 3), name, record.content, sweep, *place, seconds_of(attempt))


def _latest(runs: Iterable[FinishedRun]) -> list[FinishedRun]:
    """A journal keeps its finished tasks, so a run may be listed twice. The first entry counts."""
    distinct: dict[tuple[float, str], FinishedRun] = {}
    for run in runs:
        distinct.setdefault((run.ended, run.name), run._replace(model=current_key(run.model)))
    kept, counts = [], Counter[tuple[str, str, str]]()
    for _, run in sorted(distinct.items(), reverse=True):
        task = run.name, run.content, run.model
        counts[task] += 1
        if counts[task] <= MOST_RUNS_OF_A_TASK:
            kept.append(run)
    return kept[:MOST_RUNS][::-1]
