"""One command's use of some GPUs. However the command ends, they are left as they were found."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from types import FrameType

import click

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import (
    aftercare,
    borrowing,
    cores,
    progress,
    timings,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch, own_store
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.loop import Runner
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.specs import TaskSpec
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, Refused, explained
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.origin import Origin
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import nvml, records
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Gpu
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.nvml_session import SESSION
from ansible_collections.farfleet.node.plugins.module_utils.history.recording import Recorder
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import OFFLINE
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import Delays, PoolGpu

from . import earlier
from .cards import Card, name_of
from .machine import Machine
from .narration import Narrator

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RESUME = "The same command resumes the run, and repeats no finished task."
NOT_KEPT = "The GPUs were simulated, so these times say nothing about a real GPU, and are not kept"


class Interrupted(FarfleetError):
    kind = "interrupted"

    def __init__(self) -> None:
        super().__init__("interrupted", remedy="Any running tasks were ended. To run them, give the command again.")


class HungUp(FarfleetError):
    kind = "interrupted"

    def __init__(self) -> None:
        super().__init__("the terminal was closed", remedy=_RESUME)


class Session:
    """If every card is used whole the node is opened read-only, so that nothing can make a mutating NVML call."""

    # Known once the GPUs are held.
    batch: Batch

    def __init__(
        self,
        gpus: Sequence[Gpu],
        narrator: Narrator,
        *,
        no_mig: bool,
        allow: Sequence[str],
        login: str,
        step: bool = False,
        is_simulated: bool = False,
    ) -> None:
        self.cards, self.no_mig = [Card(gpu, no_mig or not gpu.mig_capable) for gpu in gpus], no_mig
        self.is_whole = all(card.is_whole for card in self.cards)
        self.host, self.store, self.narrator = Host.local(read_only=self.is_whole), own_store(), narrator
        self.login, self.is_simulated = login, is_simulated
        self._policy, self._step = Policy.from_json({"allow": allow}), step
        self.settings = progress.BatchSettings(
            logs=os.path.abspath(f"logs-{date.today().isoformat()}{'-simulated' * is_simulated}"),
            log_user=self.login,
            detached=False,
            # Only root can put a task into a partition.
            partition=None if os.geteuid() == 0 else False,
        )
        # Whether this command carries on a run that was cut off.
        self.is_resuming = False
        self._runner: Runner | None = None
        self._stopped_by: Interrupted | HungUp | None = None
        self._is_interruptible = False

    @classmethod
    def on(
        cls, machine: Machine, gpus: str, narrator: Narrator, *, no_mig: bool, allow: Sequence[str], step: bool
    ) -> Session:
        found, login, is_simulated = machine.gpus(gpus), machine.login, machine.is_simulated
        return cls(found, narrator, no_mig=no_mig, allow=allow, login=login, step=step, is_simulated=is_simulated)

    def __str__(self) -> str:
        return self.labelled(name_of(self._gpus))

    def labelled(self, subject: object) -> str:
        return f"simulated {subject}" if self.is_simulated else str(subject)

    @property
    def _gpus(self) -> list[Gpu]:
        return [card.gpu for card in self.cards]

    def pool_gpus(self) -> list[PoolGpu]:
        def pooled(card: Card) -> PoolGpu:
            delays = {name: Delays(*pair) for name, pair in self.delays(card).items()}
            gpu = PoolGpu(OFFLINE, card.gpu.index, card.gpu.model, card.gpu.uuid, count, delays=delays)
            return replace(gpu, strategy="none") if card.is_whole else gpu

        count = self._core_limit()
        return list(map(pooled, self.cards))

    def _core_limit(self) -> int | None:
        """Outside a partition, tasks get only the cores that this command may use."""
        partitions = cores.partitions(self.host)
        if partitions and self.settings.partition is None:
            return cores.core_limit(self.host, partitions, None, self._gpus)
        return len(cores.cores_of(self.host, frozenset(os.sched_getaffinity(0))))

    def delays(self, card: Card) -> dict[str, list[float]]:
        return dict(timings.load(self.store).delays.get(card.model.key, {}))

    @contextmanager
    def holding_gpus(self, file: str | None = None, batch_name: str | None = None) -> Iterator[None]:
        """`file` is the absolute path of the tasks to run, by which a run that was cut off is recognised."""
        with ExitStack() as stack:
            self.batch = stack.enter_context(earlier.claimed(self.host, self.store, self._gpus, file, batch_name))
            self.is_resuming = earlier.is_cut_off(self.batch, file)
            related = earlier.on_gpus(self.host, self.store, [gpu.uuid for gpu in self._gpus])
            others = [each for each in related if each.workload != self.batch.workload]
            self._require_free([self.batch, *others])
            for number in _STOP_SIGNALS:
                # Under nohup SIGHUP is ignored, and stays so.
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            if not self.is_whole:
                stack.enter_context(SESSION.kept_open())
                stack.enter_context(self._borrowed(others))
            stack.callback(self._stop_tasks)
            if self.batch.progress.is_open and self.batch.progress.assignment.settings.profiling:
                self._follow(cancelled=True)
            yield

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Outside this block a signal is only noted, so that it cannot leave a GPU half changed."""
        self._is_interruptible = True
        try:
            self._require_uninterrupted()
            yield
        finally:
            self._is_interruptible = False

    def pause(self, next_stage: str) -> None:
        with self.interruptible():
            if self._step:
                click.echo(f"Press Enter to {next_stage}.", err=True)
                sys.stdin.readline()

    def execute(self, assignment: progress.Assignment, specs: Mapping[str, TaskSpec]) -> None:
        """Run a batch that owes nothing to the one before, such as one of trials."""
        self.batch.submit(assignment, specs, afresh=True)
        self.follow()

    def follow(self) -> None:
        """Return when the batch has ended."""
        self._follow()
        self._require_uninterrupted()

    def forget_other_runs(self) -> None:
        """`status` and `retry` know only the latest run on each GPU."""
        for other in earlier.on_gpus(self.host, self.store, [gpu.uuid for gpu in self._gpus]):
            if other.workload != self.batch.workload and not borrowing.has_borrowed_gpu(other):
                shutil.rmtree(other.folder)

    @property
    def is_cut_off(self) -> bool:
        return isinstance(self._stopped_by, HungUp) or self.narrator.is_unheard

    def _follow(self, *, cancelled: bool = False) -> None:
        listener = partial(self.narrator.tell, self.batch)
        self._runner = Runner(self.batch)
        if cancelled:
            self._runner.cancel()
        self._tell_runner()
        self.batch.listeners.append(listener)
        try:
            self._runner.run()
        except BaseException as error:
            if cancelled or self._is_cancelled or not self._can_resume:
                self._runner.abandon()
            elif isinstance(error, OSError):
                # As on a full disk. The tasks go on, and their supervisors can still record how they end.
                failure = explained(error)
                raise FarfleetError(failure.cause, where=failure.where, remedy=f"{failure.remedy} {_RESUME}") from error
            raise
        finally:
            self._runner = None
            self.batch.listeners.remove(listener)
        timings.cache_results(self.batch)

    def _stop_tasks(self) -> None:
        """After Ctrl-C, also end the tasks of a cut-off run that had not been resumed yet."""
        if self._is_cancelled and self.batch.progress.is_open:
            self._follow(cancelled=True)

    @contextmanager
    def _borrowed(self, others: Sequence[Batch]) -> Iterator[None]:
        gpus = [card.gpu for card in self.cards if not card.is_whole]
        uuids = [gpu.uuid for gpu in gpus]
        origin = Origin.by_hand(f"farfleet {click.get_current_context().info_name}")
        history = Recorder.on_node(self.host, origin, "mig")
        self.pause(f"enable MIG on {self.labelled(name_of(gpus))}")
        with self.host.lock(self._policy.lock_timeout), history.watching():
            for other in others:
                borrowing.give_back(other, uuids)
            borrowing.borrow(self.batch, uuids, self._policy)
        has_succeeded = False
        try:
            self._give_back(history, borrowing.loans(self.batch).keys() - uuids, must=False)
            # The driver may name the profiles differently now that MIG is on.
            reader = nvml.Reader(self.host)
            self.cards = [card if card.is_whole else Card(reader.gpu(card.gpu.uuid), False) for card in self.cards]
            for gpu in gpus:
                self.narrator.info(f"MIG is on for {self.labelled(gpu)} ({gpu.model.key})")
            yield
            has_succeeded = True
        finally:
            if self.batch.live_attempts():
                aftercare.start(self.batch)
                self.narrator.info("Running tasks go on, and the GPUs are given back when those have ended")
            else:
                self._give_back(history, uuids, must=has_succeeded)

    def _give_back(self, history: Recorder, uuids: Collection[str], *, must: bool) -> None:
        """Unless it `must` succeed, a failure is only told, so that it hides no other."""
        if not uuids:
            return
        try:
            with self.host.lock(float("inf")), history.watching():
                restored = borrowing.give_back(self.batch, uuids)
        except (FarfleetError, OSError) as error:
            if must:
                raise
            if not self.is_simulated:
                self.narrator.error(f"A GPU was not given back: {explained(error)} `farfleet cancel` tries again.")
            return
        for gpu in sorted(restored, key=lambda each: each.index):
            self.narrator.info(f"Given back: {self.labelled(gpu)} is as it was found")

    def _require_free(self, by_hand: Sequence[Batch]) -> None:
        stored, lent = records.load(self.host), {each.owner: borrowing.loans(each) for each in by_hand}
        for card in self.cards:
            gpu, record = card.gpu, stored.get(card.gpu.uuid)
            if card.is_whole and any(gpu.uuid in loans for loans in lent.values()):
                remedy = "Resume that run without --no-mig, or end it with `farfleet cancel`."
                raise Refused(
                    "an earlier run was cut off, and still has this GPU borrowed", where=str(gpu), remedy=remedy
                )
            if record and record.held and gpu.uuid not in lent.get(record.owner, ()):
                remedy = "Let that batch finish, or end it with `farfleet cancel`. Nothing was changed."
                raise Refused(f"the batch of {record.owner} is running on it", where=str(gpu), remedy=remedy)
            if card.is_whole and gpu.mig_enabled:
                raise Refused(
                    "MIG is on, so no task can have the whole card",
                    where=str(gpu),
                    remedy="Leave out --no-mig, or switch MIG off first. Nothing was changed.",
                )
        self._policy.require(borrowing.displacing(self.host, (card.gpu for card in self.cards if card.is_whole)))

    @property
    def _can_resume(self) -> bool:
        """Nobody would time a trial that went on alone, and a simulated node ends with its command."""
        return not (self.is_simulated or self.batch.progress.assignment.settings.profiling)

    @property
    def _is_cancelled(self) -> bool:
        return isinstance(self._stopped_by, Interrupted)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._is_cancelled:
            self._stopped_by = HungUp() if number == signal.SIGHUP and not self.is_simulated else Interrupted()
        if self._runner:
            self._tell_runner()
        elif self._is_interruptible:
            self._require_uninterrupted()

    def _tell_runner(self) -> None:
        """A dropped connection ends no task of a batch that can be resumed."""
        if self._runner and self._stopped_by:
            if self._is_cancelled or not self._can_resume:
                self._runner.cancel()
            else:
                self._runner.leave(self._stopped_by)

    def _require_uninterrupted(self) -> None:
        if self._stopped_by:
            raise self._stopped_by
