"""The runner: follows a batch's plan event by event, and picks up wherever an earlier runner stopped."""

from __future__ import annotations

import queue
import secrets
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from ....core.converge import converge
from ....core.errors import FarfleetError, Locked, Refused
from ....core.steps import Policy, Step
from ....hardware.gpu.model import WHOLE
from ....hardware.gpu.nvml import InUse, NoDriver
from ...runtime import cdi
from ..plans.plan import Place
from . import processes, schedule
from .batch import Batch
from .cards import FOR_EVER, Card, NodeLock
from .cores import Cores
from .journal import Event
from .launch import Launcher, Supervisor, removal_command
from .pending import Pending
from .processes import Process
from .progress import CANCELLED, QUEUED, RUNNING, Attempt
from .schedule import CREATE, DESTROY, Operation, Slot
from .specs import Spec
from .supervisor import run_cleanup

# How soon a new plan, a cancellation or another batch's free cores are noticed. Own events wake the loop at once.
POLL = 0.2
ADOPTED_POLL = 0.05
TRIES = 3
# How long a process that is not the batch's may keep an instance that has to go.
IN_USE_PATIENCE = 300.0
RETRY_PAUSE = 0.5
PUBLISH = "publish"


def publishing(batch: Batch) -> list[Any]:
    """Return the resources that bring the CDI specification up to date, where farfleet keeps one."""
    followers = cdi.followers(batch.host)
    changed = Step("repartition", batch.workload, "note the new devices", changes_devices=True)
    return [Pending(changed, lambda: None), *followers] if followers else []


class Runner:
    """`release` gives the GPUs up. It runs under the node's lock, so that no new plan can slip in before it."""

    def __init__(self, batch: Batch, release: Callable[[], None] | None = None) -> None:
        self._batch, self._release = batch, release
        self._launcher, self._cores, self._lock = Launcher(batch), Cores(batch), NodeLock(batch.host)
        self._handles = ExitStack()
        self._cards: dict[str, Card] = {}
        self._slots: list[Slot] = []
        self._slot_of: dict[str, Slot] = {}
        self._specs: dict[str, Spec] = {}
        self._seconds: dict[str, float] = {}
        self._published: set[str | None] = set()
        self._left_behind: set[Place] = set()
        self._watched: set[str] = set()
        # Deleted once the journal's copy is on disk.
        self._spent_outcomes: list[Path] = []
        self._is_stale, self._is_cancelled = True, False
        # What threads have finished, for the loop to take note of.
        self._finished: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def cancel(self) -> None:
        """End every task and clear up. This may be called from a signal handler."""
        self._is_cancelled = True
        self._finished.put(self._cancel_all)

    def run(self) -> None:
        batch = self._batch
        with batch.locked() as progress:
            if batch.has_runner and progress.runner != batch.own_process():
                raise Locked("its runner is at work already", where=f"workload {batch.workload}")
            if not progress.is_open:
                return
            self._launcher.spare()
            batch.record("runner", process=batch.own_process())
        batch.listeners.append(self._on_event)
        try:
            with self._handles:
                self._follow()
        finally:
            batch.listeners.remove(self._on_event)
            self._launcher.close()

    def abandon(self) -> None:
        """End what runs without writing to the journal, which has failed. The next runner finds the outcomes."""
        for attempt in self._batch.progress.running.values():
            self._stop(attempt)
        while any(each.supervisor.is_alive(self._batch.boot) for each in self._batch.progress.running.values()):
            time.sleep(ADOPTED_POLL)

    def _follow(self) -> None:
        note: Callable[[], None] | None = None
        while True:
            with self._batch.locked():
                if note:
                    note()
                has_work = self._advance()
            while self._spent_outcomes:
                self._spent_outcomes.pop().unlink(missing_ok=True)
            if not has_work and self._finish():
                return
            try:
                note = self._finished.get(timeout=POLL)
            except queue.Empty:
                note = None

    def _on_event(self, event: Event) -> None:
        if event["event"] in ("plan", "retry"):
            self._is_stale = True
        elif event["event"] == "end" and event["name"] in self._slot_of:
            # It is dropped again unless it has another attempt coming.
            self._slot_of[event["name"]].queue.appendleft(event["name"])

    def _advance(self) -> bool:
        """Start whatever can be started, and return whether anything is left to do."""
        if self._is_stale:
            self._load()
        progress = self._batch.progress
        for attempt in progress.running.values():
            if attempt.token not in self._watched:
                self._watch(attempt, None)
            if progress.records[attempt.name].status == CANCELLED:
                self._stop(attempt)
        busy = [self._advance_card(card) for card in self._cards.values()]
        return any(busy) or bool(progress.running)

    def _load(self) -> None:
        progress = self._batch.progress
        self._is_stale, self._specs = False, self._batch.specs()
        is_pinning = any(each.cpus for each in self._specs.values()) or any(each.cpus for each in self._running())
        self._cores = Cores(self._batch, is_pinning=is_pinning)
        self._slots, self._slot_of, self._seconds = [], {}, progress.assignment.seconds()
        held = self._batch.held_gpus()
        for slot in schedule.slots_of(progress.assignment):
            if any(progress.status(name) in (QUEUED, RUNNING) for name in slot.queue):
                try:
                    if slot.place.profile != WHOLE and slot.place.gpu not in held:
                        raise Refused("the batch no longer holds its GPU")
                    slot.place = self._card(slot.place.gpu).canonical(slot.place)
                except NoDriver:
                    # It may load late at boot. The tasks stay queued for the next runner.
                    raise
                except FarfleetError as error:
                    self._fail(slot.queue, f"has no instance: {error}")
                    continue
                self._slots.append(slot)
                self._slot_of.update(dict.fromkeys(slot.queue, slot))
        for place in (each for each in progress.made if each.gpu in held):
            # A GPU that does not answer has nothing that could be cleared up.
            with suppress(FarfleetError):
                self._card(place.gpu).canonical(place)

    def _card(self, uuid: str) -> Card:
        if uuid not in self._cards:
            self._cards[uuid] = Card(self._batch.host, uuid, self._lock, self._handles)
        return self._cards[uuid]

    def _waiting(self, card: Card) -> list[Slot]:
        slots = [slot for slot in self._slots if slot.place.gpu == card.uuid]
        return schedule.waiting(slots, self._batch.progress.is_startable)

    def _busy(self, card: Card) -> list[Place]:
        changing = [card.operation.place] if card.operation else []
        return [*changing, *(attempt.place for attempt in self._batch.progress.running.values())]

    def _advance_card(self, card: Card) -> bool:
        # A GPU does one operation at a time, so the next one goes first.
        self._perform(card, self._next_operation(card, self._waiting(card)))
        for slot in list(schedule.due(self._waiting(card), self._busy(card))):
            device, spec = card.device(slot.place), self._specs[self._batch.progress.records[slot.queue[0]].spec]
            if device and spec.image and device not in self._published and slot.place.profile != WHOLE:
                self._perform(card, Operation(PUBLISH, slot.place))
            elif device and not self._is_cancelled:
                self._start(slot.queue[0], spec, slot.place, device)
        waiting = self._waiting(card)
        return bool(waiting or card.operation or self._next_operation(card, waiting))

    def _next_operation(self, card: Card, waiting: Sequence[Slot]) -> Operation | None:
        busy = self._busy(card)
        if waiting:
            partitioned = [slot for slot in waiting if slot.place.profile != WHOLE]
            destroy_at = {slot.place: slot.destroy_at for slot in self._slots}
            return schedule.next_operation(partitioned, card.standing, busy, destroy_at)
        spent = (self._batch.progress.made & card.standing.keys()).difference(busy, self._left_behind)
        return Operation(DESTROY, min(spent)) if spent else None

    def _start(self, name: str, spec: Spec, place: Place, device: str) -> None:
        batch, record = self._batch, self._batch.progress.records[name]
        try:
            partition = self._cores.partition if spec.cpus else None
            slice_name = partition.slice if partition else None
            supervisor = Process.of(self._launcher.spare(slice_name).pid, batch.boot)
            cpus = self._cores.claim(spec.cpus, place.gpu, supervisor) if spec.cpus else []
            if cpus is None:
                return
            token, how = secrets.token_hex(8), (cpus, bool(spec.image), self._seconds.get(name, 0.0))
            attempt = Attempt(name, token, record.content, place, device, supervisor, time.time(), *how)
            self._cores.keep_others_off([*self._running(), attempt])
            order = self._launcher.order(
                spec, attempt, cpus or (self._cores.left_over if spec.image else ()), slice_name
            )
        except FarfleetError as error:
            self._fail([name], f"could not start: {error}")
            self._finished.put(lambda: None)
            return
        batch.reserve_outcome(token)
        batch.record("start", attempt=asdict(attempt))
        self._watch(attempt, self._launcher.hand_over(order, slice_name))

    def _running(self) -> list[Attempt]:
        return list(self._batch.progress.running.values())

    def _watch(self, attempt: Attempt, child: Supervisor | None) -> None:
        def wait() -> Callable[[], None]:
            while child is None and attempt.supervisor.is_alive(self._batch.boot):
                time.sleep(ADOPTED_POLL)
            if child is None or child.wait():
                # The supervisor may have been killed, and then nothing else would end what is left of the task.
                processes.end_all(partial(processes.marked, attempt.token))
                run_cleanup(removal_command(attempt))
            return partial(self._end, attempt)

        self._watched.add(attempt.token)
        self._in_background(wait)

    def _end(self, attempt: Attempt) -> None:
        outcome = self._batch.outcome(attempt) or {"outcome": "interrupted", "reason": "was interrupted"}
        self._batch.record("end", name=attempt.name, **outcome)
        self._spent_outcomes.append(self._batch.outcome_path(attempt.token))
        self._watched.remove(attempt.token)
        self._cores.keep_others_off(self._running())

    def _stop(self, attempt: Attempt) -> None:
        if attempt.supervisor.is_alive(self._batch.boot):
            processes.send(attempt.supervisor.pid, signal.SIGTERM)

    def _cancel_all(self) -> None:
        self._batch.record("cancel", names=self._batch.progress.with_status(QUEUED, RUNNING))

    def _fail(self, names: Sequence[str], reason: str) -> None:
        if startable := list(dict.fromkeys(filter(self._batch.progress.is_startable, names))):
            self._batch.record("fail", names=startable, reason=reason)

    def _perform(self, card: Card, operation: Operation | None) -> None:
        if operation is None or card.operation or time.monotonic() < card.resting_until:
            return
        pause_services = self._batch.progress.assignment.settings.pause_services

        def perform() -> Callable[[], None]:
            try:
                if operation.action != PUBLISH:
                    return partial(self._performed, card, operation, card.perform(operation, pause_services))
                if resources := publishing(self._batch):
                    converge(resources, Policy(lock_timeout=FOR_EVER), check_mode=False, host=self._batch.host)
                return partial(self._performed, card, operation, None)
            except FarfleetError as error:
                return partial(self._not_performed, card, operation, error)

        if operation.action == CREATE:
            self._batch.record("create", place=operation.place)
        card.operation = operation
        self._in_background(perform)

    def _performed(self, card: Card, operation: Operation, times: tuple[float, float] | None) -> None:
        card.operation = None
        card.failures.pop(operation, None)
        if times:
            self._batch.record("changed", action=operation.action, place=operation.place, began=times[0], at=times[1])
        else:
            self._published.update(card.standing.values())

    def _not_performed(self, card: Card, operation: Operation, error: FarfleetError) -> None:
        now = time.monotonic()
        card.operation, card.resting_until = None, now + RETRY_PAUSE
        failures = card.failures.setdefault(operation, [])
        failures.append(now)
        blocked = [slot for slot in self._waiting(card) if slot.place.overlaps(operation.place)]
        if len(failures) == 1 and str(error) not in self._batch.progress.problems:
            self._batch.record("problem", text=str(error))
        is_patient = blocked and isinstance(error, InUse) and now - failures[0] < IN_USE_PATIENCE
        if is_patient or len(failures) < TRIES:
            return
        del card.failures[operation]
        if operation.action == DESTROY:
            self._left_behind.add(operation.place)
            self._batch.record("problem", text=f"{operation.place} could not be destroyed, and is left on {card.uuid}")
        for slot in blocked if operation.action == DESTROY else blocked[:1]:
            self._fail(slot.queue, f"has no instance: {error}")

    def _in_background(self, work: Callable[[], Callable[[], None]]) -> None:
        """`work` returns what the loop should then do. What it raises is raised in the loop."""

        def reraise(error: Exception) -> None:
            raise error

        def run() -> None:
            try:
                self._finished.put(work())
            except Exception as error:
                self._finished.put(partial(reraise, error))

        threading.Thread(target=run, daemon=True).start()

    def _finish(self) -> bool:
        batch = self._batch
        with batch.host.lock(FOR_EVER) if self._release else nullcontext(), batch.locked():
            if self._is_stale:
                return False
            self._handles.close()
            if self._release:
                self._release()
            for leftover in batch.folder.glob("attempt-*"):
                leftover.unlink()
            batch.record("finish")
            return True
