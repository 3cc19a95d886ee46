"""The runner: works through a batch event by event, and picks up wherever an earlier runner stopped."""

from __future__ import annotations

import gc
import os
import queue
import secrets
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path

from ....core.converge import AnyResource, Pending, converge
from ....core.errors import FarfleetError, Locked
from ....core.steps import Policy, Step
from ....hardware.gpu.model import WHOLE
from ....hardware.gpu.nvml import InUse
from ...runtime import cdi
from ..plans.estimates import NO_ESTIMATES
from ..plans.plan import Place
from . import events, processes, schedule
from .batch import Batch
from .cards import FOR_EVER, GpuWorker, NodeLock
from .cores import Cores
from .events import CREATE, DESTROY, Attempt
from .launch import Launcher, Supervisor, removal_command
from .processes import ProcessId
from .progress import CANCELLED, DONE, QUEUED, RUNNING, Progress
from .schedule import Operation, TaskSlot
from .specs import TaskSpec
from .steering import Steering
from .supervisor import run_cleanup

# How soon a new plan, a cancellation or another batch's free cores are noticed. A task's end is noticed at once.
POLL = 0.2
# For an earlier runner's supervisors, which are not this process's children.
ADOPTED_POLL = 0.05
TRIES = 3
# How long to wait for another process to leave an instance that must be destroyed.
IN_USE_PATIENCE = 300.0
RETRY_PAUSE = 0.5
PUBLISH = "publish"


def publishing(batch: Batch) -> list[AnyResource]:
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
        self._cards: dict[str, GpuWorker] = {}
        self._steering = Steering(Progress(batch.workload), NO_ESTIMATES, self._note)
        self._specs: dict[str, TaskSpec] = {}
        self._left_behind: set[Place] = set()
        self._watched: set[str] = set()
        # Deleted once the journal's copy is on disk.
        self._spent_outcomes: list[Path] = []
        # The progress that the slots were made from. A new plan replaces `batch.progress`.
        self._loaded: Progress | None = None
        self._is_cancelled = False
        # Threads put callbacks here, and the loop runs them under the batch's lock.
        self._finished: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def cancel(self) -> None:
        """End every task and clear up. This may be called from a signal handler."""
        self._is_cancelled = True
        self._finished.put(self._cancel_all)

    def leave(self, error: Exception) -> None:
        """Make `run` raise the error, and let the tasks go on. This may be called from a signal handler."""

        def stop() -> None:
            raise error

        self._finished.put(stop)

    def run(self) -> None:
        batch, own = self._batch, ProcessId.of(os.getpid(), self._batch.boot)
        with batch.locked() as progress:
            if batch.has_runner and progress.runner != own:
                remedy = "Follow it with `farfleet status`, or end it with `farfleet cancel`."
                raise Locked(
                    "another process is already running its tasks", where=f"workload {batch.workload}", remedy=remedy
                )
            if not progress.is_open:
                return
            self._launcher.spare()
            batch.record(events.RunnerChanged(time.time(), own))
        batch.listeners.append(self._on_event)
        # A search for garbage among all that the process has loaded would take longer than a decision.
        gc.freeze()
        try:
            with self._handles:
                self._follow()
        finally:
            gc.unfreeze()
            batch.listeners.remove(self._on_event)
            self._launcher.close()

    def abandon(self) -> None:
        """End the tasks without writing to the journal, which has failed. The next runner finds their outcomes."""
        for attempt in self._batch.progress.running.values():
            self._stop(attempt)
        while self._batch.live_attempts():
            time.sleep(ADOPTED_POLL)

    def _follow(self) -> None:
        callback: Callable[[], None] | None = None
        while True:
            with self._batch.locked():
                if callback:
                    callback()
                # All that has happened is taken in first, so that one decision answers it all.
                while not self._finished.empty():
                    self._finished.get()()
                has_work = self._advance()
            while self._spent_outcomes:
                self._spent_outcomes.pop().unlink(missing_ok=True)
            if not has_work and self._finish():
                return
            try:
                callback = self._finished.get(timeout=POLL)
            except queue.Empty:
                callback = None

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.TasksRetried):
            self._loaded = None
        elif isinstance(event, events.TaskStarted):
            self._steering.note_start(event.attempt)
        elif isinstance(event, events.TaskEnded):
            self._steering.note_end(event.name)
        elif isinstance(event, (events.TasksCancelled, events.TasksNotStarted)):
            self._steering.reconsider()

    def _advance(self) -> bool:
        """Start whatever can be started, and return whether anything is left to do."""
        if self._loaded is not self._batch.progress:
            self._load()
        progress = self._batch.progress
        for attempt in progress.running.values():
            if attempt.token not in self._watched:
                self._watch(attempt, None)
            if progress.records[attempt.name].status == CANCELLED:
                self._stop(attempt)
        if self._steering.is_due:
            self._steer()
        busy = [self._advance_card(card) for card in self._cards.values()]
        return any(busy) or bool(progress.running)

    def _load(self) -> None:
        progress = self._batch.progress
        self._loaded, self._specs = progress, self._batch.specs()
        cpus = [*(spec.cpus for spec in self._specs.values()), *(each.cpus for each in progress.running.values())]
        self._cores = Cores(self._batch, is_pinning=any(cpus))
        steering = self._steering = Steering(progress, self._batch.estimates(), self._note)
        held = self._batch.held_gpus()
        for names, error in steering.open(self._card, held):
            self._fail(names, f"has no instance: {error}")
        for place in (each for each in progress.made if each.gpu in held):
            # Open the GPU, so that an earlier runner's instances get destroyed. Skip one that does not answer.
            with suppress(FarfleetError):
                self._card(place.gpu).canonical(place)

    def _steer(self) -> None:
        specs = ((name, self._specs.get(record.spec)) for name, record in self._batch.progress.records.items())
        cpus = {name: spec.cpus for name, spec in specs if spec and spec.cpus}
        for reason, names in self._steering.steer(self._cards.values(), self._cores.count if cpus else 0, cpus).items():
            self._fail(names, f"has no instance: {reason}")

    def _card(self, uuid: str) -> GpuWorker:
        if uuid not in self._cards:
            self._cards[uuid] = GpuWorker(self._batch.host, uuid, self._handles)
        return self._cards[uuid]

    def _waiting(self, card: GpuWorker) -> list[TaskSlot]:
        return self._steering.waiting(card.uuid)

    def _busy(self, card: GpuWorker) -> list[Place]:
        changing = [card.operation.place] if card.operation else []
        return [*changing, *(attempt.place for attempt in self._batch.progress.running.values())]

    def _advance_card(self, card: GpuWorker) -> bool:
        # A GPU does one operation at a time, so begin the next one before spending time on tasks.
        self._perform(card, self._next_operation(card, self._waiting(card)))
        for slot in list(schedule.due(self._waiting(card), self._busy(card))):
            device, spec = card.device(slot.place), self._specs[self._batch.progress.records[slot.queue[0]].spec]
            if device and spec.image and device not in card.published and slot.place.profile != WHOLE:
                self._perform(card, Operation(PUBLISH, slot.place))
            elif device and not self._is_cancelled:
                self._start(slot.queue[0], spec, slot.place, device)
        waiting = self._waiting(card)
        return bool(waiting or card.operation or self._next_operation(card, waiting))

    def _next_operation(self, card: GpuWorker, waiting: Sequence[TaskSlot]) -> Operation | None:
        busy = self._busy(card)
        if waiting:
            partitioned = [slot for slot in waiting if slot.place.profile != WHOLE]
            destroy_at = {slot.place: slot.destroy_at for slot in self._steering.slots}
            return schedule.next_operation(partitioned, card.instances, busy, destroy_at)
        spent = (self._batch.progress.made & card.instances.keys()).difference(busy, self._left_behind)
        spent = {place for place in spent if not any(map(place.overlaps, self._steering.reserved))}
        return Operation(DESTROY, min(spent)) if spent else None

    def _start(self, name: str, spec: TaskSpec, place: Place, device: str) -> None:
        batch, record = self._batch, self._batch.progress.records[name]
        try:
            partition = self._cores.partition if spec.cpus else None
            slice_name = partition.slice if partition else None
            supervisor = ProcessId.of(self._launcher.spare(slice_name).pid, batch.boot)
            cpus = self._cores.claim(spec.cpus, place.gpu, supervisor) if spec.cpus else []
            if cpus is None:
                return
            token, details = secrets.token_hex(8), (cpus, bool(spec.image), self._steering.seconds(name, place))
            attempt = Attempt(name, token, record.content, place, device, supervisor, time.time(), *details)
            self._cores.keep_others_off([*batch.progress.running.values(), attempt])
            allowed = cpus or (self._cores.left_over if spec.image else ())
            order = self._launcher.order(spec, attempt, allowed, slice_name)
        except FarfleetError as error:
            self._fail([name], f"could not start: {error}")
            self._finished.put(lambda: None)
            return
        batch.reserve_outcome(token)
        batch.record(events.TaskStarted(attempt))
        self._watch(attempt, self._launcher.hand_over(order, slice_name))

    def _watch(self, attempt: Attempt, child: Supervisor | None) -> None:
        def wait() -> Callable[[], None]:
            while child is None and attempt.supervisor.is_alive(self._batch.boot):
                time.sleep(ADOPTED_POLL)
            if child is None or child.wait():
                # The supervisor may have been killed, and then nothing else would end what is left of the task.
                processes.end_all(partial(processes.marked, attempt.token))
                run_cleanup(removal_command(attempt))
            # A dead card fails every task at once, so it would be given all that are queued.
            end, card = self._batch.recorded_end(attempt), self._cards.get(attempt.place.gpu)
            is_suspect = card and self._steering.is_free and not (end and end.outcome == DONE)
            return partial(self._end, attempt, card.fault() if card and is_suspect else None)

        self._watched.add(attempt.token)
        self._in_background(wait)

    def _end(self, attempt: Attempt, card_fault: FarfleetError | None) -> None:
        if card_fault:
            self._steering.lose(attempt.place.gpu, card_fault)
        self._batch.record(self._batch.recorded_end(attempt) or events.TaskEnded(time.time(), attempt.name))
        self._spent_outcomes.append(self._batch.outcome_path(attempt.token))
        self._watched.remove(attempt.token)
        self._cores.keep_others_off(self._batch.progress.running.values())

    def _stop(self, attempt: Attempt) -> None:
        if attempt.supervisor.is_alive(self._batch.boot):
            processes.send(attempt.supervisor.pid, signal.SIGTERM)

    def _cancel_all(self) -> None:
        self._batch.record(events.TasksCancelled(self._batch.progress.with_status(QUEUED, RUNNING)))

    def _fail(self, names: Sequence[str], reason: str) -> None:
        if startable := list(dict.fromkeys(filter(self._batch.progress.is_startable, names))):
            self._batch.record(events.TasksNotStarted(startable, reason))

    def _perform(self, card: GpuWorker, operation: Operation | None) -> None:
        if operation is None or card.operation or time.monotonic() < card.retry_at:
            return
        pause_services = self._batch.progress.assignment.settings.pause_services
        journal_id = self._batch.journal_id

        def perform() -> Callable[[], None]:
            try:
                if operation.action != PUBLISH:
                    with self._lock.shared():
                        # The run that held the lock may have given these slices to a service.
                        if self._batch.has_new_plan(journal_id):
                            return partial(setattr, card, "operation", None)
                        return partial(self._performed, card, operation, card.perform(operation, pause_services))
                if resources := publishing(self._batch):
                    converge(resources, Policy(lock_timeout=FOR_EVER), check_mode=False, host=self._batch.host)
                return partial(self._performed, card, operation, None)
            except FarfleetError as error:
                is_last_try = self._steering.is_free and len(card.failures.get(operation, ())) + 1 >= TRIES
                return partial(self._not_performed, card, operation, error, card.fault() if is_last_try else None)

        if operation.action == CREATE:
            self._batch.record(events.CreationBegan(operation.place))
        card.operation = operation
        self._in_background(perform)

    def _performed(self, card: GpuWorker, operation: Operation, times: tuple[float, float] | None) -> None:
        card.operation = None
        card.failures.pop(operation, None)
        if times:
            self._batch.record(events.InstanceChanged(operation.action, operation.place, *times))
            # The card was read again, and may show an instance that someone else has made.
            if card.instances.keys() - self._batch.progress.made - set(self._steering.reserved):
                self._steering.reconsider()
        else:
            card.published = set(card.instances.values())

    def _not_performed(
        self, card: GpuWorker, operation: Operation, error: FarfleetError, card_fault: FarfleetError | None
    ) -> None:
        now = time.monotonic()
        card.operation, card.retry_at = None, now + RETRY_PAUSE
        failures = card.failures.setdefault(operation, [])
        failures.append(now)
        blocked = [slot for slot in self._waiting(card) if slot.place.overlaps(operation.place)]
        if len(failures) == 1:
            self._note(error)
        self._steering.reconsider()
        is_patient = blocked and isinstance(error, InUse) and now - failures[0] < IN_USE_PATIENCE
        if is_patient or len(failures) < TRIES:
            return
        del card.failures[operation]
        if operation.action == DESTROY:
            self._left_behind.add(operation.place)
            problem = f"{operation.place} could not be destroyed, and is left on {card.uuid}"
            self._batch.record(events.ProblemFound(problem))
        if card_fault:
            self._steering.lose(card.uuid, card_fault)
        elif not self._steering.is_free or operation.action == PUBLISH:
            for slot in blocked if operation.action == DESTROY else blocked[:1]:
                self._fail(slot.queue, f"has no instance: {error}")
        elif operation.action == DESTROY:
            self._steering.leave_standing(operation.place, str(error))
        else:
            self._steering.rule_out(operation.place, str(error))

    def _note(self, problem: FarfleetError) -> None:
        if str(problem) not in self._batch.progress.problems:
            self._batch.record(events.ProblemFound(str(problem)))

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
            if self._loaded is not batch.progress:
                return False
            self._handles.close()
            if self._release:
                self._release()
            for leftover in batch.folder.glob("attempt-*"):
                leftover.unlink()
            batch.record(events.BatchFinished())
            return True
