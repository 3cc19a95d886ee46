"""Keeps one batch's damaged file from costing the node's other batches anything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TypeVar

from ....core.errors import Damaged, FarfleetError
from ....core.host import Host
from ....core.steps import Policy
from ....hardware.gpu import records
from . import borrowing, processes
from .batch import Batch, batches

Answer = TypeVar("Answer")


def require_sound(batch: Batch) -> None:
    """Read every file that the batch needs in order to go on."""
    batch.refresh()
    borrowing.loans(batch)
    if batch.progress.is_open and not batch.has_runner:
        batch.specs()


def inspected(host: Host) -> list[Batch]:
    """Return the node's batches, each with its `damage` set if any of its files has some."""
    found = batches(host, with_damaged=True)
    for_each(found, require_sound)
    return found


def for_each(found: Sequence[Batch], act: Callable[[Batch], Answer]) -> list[Answer]:
    """Act on every sound batch, whatever becomes of the others. Damage is noted; other errors are raised last."""
    answers, errors = [], list[Exception]()
    for batch in (each for each in found if not each.damage):
        try:
            answers.append(act(batch))
        except Damaged as error:
            batch.note_damage(error)
        except (FarfleetError, OSError) as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return answers


def stray_processes(batch: Batch) -> set[int]:
    """Find a batch's tasks without its journal: each attempt under way has a file for its outcome."""
    tokens = (path.name.partition("-")[2] for path in batch.folder.glob("attempt-*"))
    return {pid for token in tokens for pid in processes.marked(token)}


def release_stray_holds(host: Host, workload: str | None, policy: Policy) -> bool:
    """End each hold on a GPU whose batch, or record of a loan, was deleted. Nothing else would."""

    def stray() -> list[Batch]:
        holders = {record.owner for record in records.load(host).values() if record.held}
        names = (owner.removeprefix(records.workload_owner("")) for owner in holders)
        found = [Batch(host, name) for name in names if workload in (None, name)]
        return list(chain(*for_each(found, lambda batch: [] if _is_in_use(batch) else [batch])))

    if host.read_only or not stray():
        return False
    # A hand-over takes the hold before it writes the journal, under this lock.
    with host.lock(policy.lock_timeout):
        for batch in (found := stray()):
            batch.release_gpus()
    return bool(found)


def _is_in_use(batch: Batch) -> bool:
    return batch.refresh().is_open or borrowing.has_borrowed_gpu(batch)


def abandon(found: Sequence[Batch], policy: Policy) -> None:
    """End the tasks of those whose journal cannot be read, and give their GPUs up. Such a runner stops by itself."""
    for batch in (each for each in found if each.damage and not each.store.read_only):
        processes.end_all(partial(stray_processes, batch))
        # A user without root holds no GPU, and may not take the node's lock.
        with suppress(Damaged):
            if batch.held_gpus() or borrowing.has_borrowed_gpu(batch):
                with batch.host.lock(policy.lock_timeout):
                    borrowing.give_back(batch)
                    batch.release_gpus()
