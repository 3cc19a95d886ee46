"""What earlier commands left on this machine, and which of their batches a new command carries on.

A batch is named after its GPUs' indices, for people. Those change, so it is found by the UUIDs.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import chain, count

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import (
    borrowing,
    damage,
    requests,
    specs,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import (
    BATCHES,
    Batch,
    batches,
    own_store,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import CANCELLED, FAILED
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import Locked, Refused
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.store import STATE_DIR
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Gpu

from .cards import name_of

# `farfleet cancel`, or what a cut-off command left to give its GPUs back, may be at work on the batch.
_CLEARING_UP_SECONDS = 60.0


@dataclass(frozen=True)
class Invocation:
    """How `farfleet run` was called. No `env` value is kept, so a retry reads the task file again."""

    # Both are absolute.
    file: str
    directory: str
    no_mig: bool
    # False until the command has shown its result, or was stopped on purpose.
    is_over: bool = False

    @classmethod
    def of(cls, batch: Batch) -> Invocation | None:
        """Return None if the batch's journal is not that of a run, or is from a release that kept no such file."""
        if not batch.progress.assignment.gpus or batch.progress.assignment.settings.profiling:
            return None
        file = batch.file("command")
        with file.parsing("the record of the command", "Move the file aside. The next run then starts afresh."):
            fields = file.load(batch.store)
            return cls(**fields) if fields else None


def note(batch: Batch, invocation: Invocation | None) -> None:
    batch.file("command").save(batch.store, asdict(invocation) if invocation else {})


def give_up(workload: str | None) -> None:
    """After `farfleet cancel`, the next command starts afresh."""
    for batch in batches(Host.local(read_only=True), own_store()):
        if is_by_hand(batch) and workload in (None, batch.workload) and not batch.progress.is_open:
            note_over(batch)


def note_over(batch: Batch) -> None:
    if called := Invocation.of(batch):
        note(batch, replace(called, is_over=True))


def is_by_hand(batch: Batch) -> bool:
    assignment = batch.progress.assignment
    return specs.is_by_hand(batch.workload) and not (assignment.gpus and assignment.settings.detached)


def is_cut_off(batch: Batch, file: str | None) -> bool:
    """True if a run has tasks left, or if it was one of `file` and nobody saw how it ended."""
    progress = batch.progress
    if progress.is_open:
        return not progress.assignment.settings.profiling
    called = Invocation.of(batch)
    return bool(called and called.file == file and not called.is_over and not progress.with_status(CANCELLED))


def gpus_of(batch: Batch) -> set[str]:
    return {*borrowing.loans(batch), *(str(gpu.uuid) for gpu in batch.progress.assignment.gpus)}


def on_gpus(host: Host, store: Host, uuids: Collection[str]) -> list[Batch]:
    """A damaged batch is passed over. The node's own records still keep others off the GPUs that it holds."""
    found = list(filter(is_by_hand, batches(host, store)))
    damage.for_each(found, borrowing.loans)
    return [each for each in found if not each.damage and not gpus_of(each).isdisjoint(uuids)]


@contextmanager
def claimed(host: Host, store: Host, gpus: Sequence[Gpu], file: str | None, name: str | None) -> Iterator[Batch]:
    """Keep other commands off the GPUs, and yield the batch to use: the one called `name`, if that is given."""
    with ExitStack() as stack:
        try:
            for gpu in gpus:
                where = str(gpu)
                stack.enter_context(store.lock(0, f"{STATE_DIR}/{BATCHES}/.{gpu.uuid}.lock"))
            batch, where = _choose(host, store, gpus, file, name), name_of(gpus)
            stack.enter_context(
                store.lock(0 if batch.has_runner else _CLEARING_UP_SECONDS, requests.session_lock(batch))
            )
        except Locked as error:
            remedy = "Wait for that command, which `farfleet status` shows, or end it with `farfleet cancel`."
            raise Locked("another farfleet command is using it", where=where, remedy=remedy) from error
        batch.refresh()
        _require_whole_run(batch, gpus)
        yield batch


def _choose(host: Host, store: Host, gpus: Sequence[Gpu], file: str | None, name: str | None) -> Batch:
    found = on_gpus(host, store, [gpu.uuid for gpu in gpus])
    unfinished = [each for each in found if each.progress.is_open]
    if len({each.workload for each in unfinished}.union([name] if name else [])) > 1:
        raise Refused(
            f"{' and '.join(repr(each.workload) for each in unfinished)} did not finish",
            where=name_of(gpus),
            remedy="Resume each run on its own GPUs first, or end one with `farfleet cancel --workload NAME`.",
        )
    if name:
        return _opened(host, store, name)
    if cut_off := unfinished or [each for each in found if is_cut_off(each, file)]:
        return cut_off[0]
    usual = f"run on {name_of(gpus)}"
    candidates = (_opened(host, store, each) for each in chain([usual], (f"{usual} ({at})" for at in count(2))))
    return next(each for each in candidates if _is_available(each, gpus, file))


def _opened(host: Host, store: Host, name: str) -> Batch:
    batch = Batch(host, name, store)
    batch.refresh()
    return batch


def _is_available(batch: Batch, gpus: Sequence[Gpu], file: str | None) -> bool:
    """The name may be that of a run on other cards. The same command, typed again, moves that run to today's."""
    if file is None and batch.progress.with_status(FAILED, CANCELLED) and Invocation.of(batch):
        # Trials would replace the journal from which `farfleet retry` learns what failed.
        return False
    if not batch.progress.is_open and borrowing.loans(batch).keys() <= {gpu.uuid for gpu in gpus}:
        return True
    called = Invocation.of(batch)
    return bool(called and called.file == file and not batch.has_runner and not batch.live_attempts())


def _require_whole_run(batch: Batch, gpus: Sequence[Gpu]) -> None:
    elsewhere = {each.place.gpu for each in batch.live_attempts()} - {gpu.uuid for gpu in gpus}
    if elsewhere:
        raise Refused(
            f"{batch.workload!r} was cut off, and still has tasks running on {', '.join(sorted(elsewhere))}",
            where=name_of(gpus),
            remedy="Name those GPUs too, wait for the tasks, or end them with `farfleet cancel`.",
        )
