"""The resources that hand a node its share of a batch, resume a batch, and forget one."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ....core.converge import AnyResource, Pending, Resource
from ....core.errors import Damaged, Failure, InvalidInput, Refused
from ....core.host import Host
from ....core.steps import Step
from ....hardware.cpu.facts import partition_named
from ....hardware.gpu import records
from ....hardware.gpu.model import WHOLE
from ...mig.geometry import GeometryAtBoot
from ..batch_goals import around_tasks
from ..plans.estimates import NO_ESTIMATES, Estimates
from ..plans.plan import GpuPlan
from . import accounts, borrowing, damage, service
from .batch import Batch, node_key
from .progress import QUEUED, RUNNING, Assignment, BatchSettings, Progress
from .specs import TaskSpec, file_name

LOG_DIR = "/var/log/farfleet"


def parse_specs(options: Mapping[str, Any], host: Host) -> dict[str, TaskSpec]:
    login = accounts.login_user(host, options.get("remote_user"))
    return {name: replace(TaskSpec.from_json(fields), login=login) for name, fields in options["tasks"].items()}


def settings_for(batch: Batch, options: Mapping[str, Any]) -> BatchSettings:
    return BatchSettings(
        logs=str(batch.host.path(f"{LOG_DIR}/{file_name(batch.workload)}")),
        partition=options.get("partition"),
        pause_services=tuple(options.get("pause_services", ())),
    )


class BatchState(NamedTuple):
    current: Progress
    handed_over: Progress
    is_current: bool
    held_gpus: frozenset[str]
    has_runner: bool
    # Where the batch is only resumed: its plan's GPUs that the workload no longer owns. Their tasks cannot run there.
    lost_gpus: frozenset[str]

    @property
    def taken_gpus(self) -> frozenset[str]:
        """Those whose instances are the runner's. The journal and the node's records can each outlive the other."""
        made = {place.gpu for place in self.current.made}
        return self.held_gpus | made if self.current.is_open else frozenset()

    @property
    def gpus_to_hold(self) -> frozenset[str]:
        used = {place.gpu for place in self.handed_over.assignment.places_in_use()}
        return self.held_gpus | (used - self.lost_gpus) if self.handed_over.is_open else frozenset()


class BatchShare(Resource[BatchState, Step]):
    """Without `specs`, the controller has found that the tasks on file are current.

    Without `start`, the runner is started by a later request. This resource goes last: a task cannot be undone.
    """

    name = "batch"

    def __init__(
        self,
        batch: Batch,
        assignment: Assignment | None,
        specs: Mapping[str, TaskSpec] | None,
        *,
        start: bool,
        estimates: Estimates = NO_ESTIMATES,
        has_new_work: bool = False,
    ) -> None:
        self._batch, self._assignment, self._specs, self._start = batch, assignment, specs, start
        self._estimates, self._has_new_work = estimates, has_new_work
        self._has_started = False

    def observe(self) -> BatchState:
        batch = self._batch
        now = then = batch.refresh()
        is_current = True
        if self._assignment and self._specs is not None:
            then = batch.preview(self._assignment, self._specs, node_key(batch.store))
            is_current = (now.assignment, _fingerprints(now)) == (then.assignment, _fingerprints(then))
            # An edit can rule a size out and yet give the same plan. Other changes of the estimates can wait.
            is_current &= not self._has_new_work or batch.estimates() == self._estimates
            if not is_current:
                accounts.require_runnable({name: self._specs[name] for name in then.with_status(QUEUED)})
        elif self._assignment:
            is_current = now.assignment == self._assignment
        is_current = is_current and (self._assignment is None or batch.has_every_spec())
        partition = then.assignment.settings.partition
        # In a preview, the partition may be about to be made.
        if not is_current and isinstance(partition, str) and not batch.host.read_only:
            partition_named(batch.host, partition)
        owners = records.owners(batch.host)
        planned = () if self._assignment else now.assignment.places_in_use()
        lost = frozenset(place.gpu for place in planned if owners.get(place.gpu) != batch.owner)
        return BatchState(now, then, is_current, batch.held_gpus(), batch.has_runner or self._has_started, lost)

    def plan(self, observed: BatchState, upstream: Sequence[Step]) -> Sequence[Step]:
        target, steps = f"workload {self._batch.workload}", []
        # A profiling batch holds its GPU by borrowing it.
        if observed.gpus_to_hold != observed.held_gpus and not observed.handed_over.assignment.settings.profiling:
            summary = "hold its GPUs for the batch" if observed.gpus_to_hold else "end the batch's hold on its GPUs"
            steps.append(Step("hold_gpus", target, summary))
        if not observed.is_current:
            queued = len(observed.handed_over.with_status(QUEUED))
            steps.append(Step("queue_tasks", target, f"hand over its tasks, {queued} of them yet to start"))
        if observed.handed_over.is_open and not observed.has_runner and self._start:
            verb = "resume" if observed.current.is_open and observed.current.origin else "start"
            steps.append(Step("start_batch", target, f"{verb} the batch"))
        return steps

    def apply(self, step: Step) -> None:
        batch = self._batch
        if step.action == "hold_gpus":
            state = self.observe()
            wanted = state.gpus_to_hold
            records.set_held(batch.host, batch.owner, wanted or state.held_gpus, held=bool(wanted))
        elif step.action == "queue_tasks":
            if self._assignment is None or self._specs is None:
                raise InvalidInput(
                    "the node was sent its part of the plan without the tasks' commands",
                    where=step.target,
                    remedy="Run again.",
                )
            batch.submit(self._assignment, self._specs, self._estimates)
        else:
            service.start(batch)
            self._has_started = True

    def restore(self, observed: BatchState) -> None:
        if not self._batch.refresh().is_open:
            self._batch.release_gpus()

    def view(self, observed: BatchState, steps: Sequence[Step]) -> Any:
        progress = observed.handed_over if steps else observed.current
        has_runner = observed.has_runner or any(step.action == "start_batch" for step in steps)
        return {"queued": sorted(progress.with_status(QUEUED)), "runner": has_runner}

    def report(self, observed: BatchState, steps: Sequence[Step]) -> dict[str, Any]:
        return {"batch": self._batch.report(observed.handed_over if steps else None).to_json()}


def resuming(batch: Batch) -> list[AnyResource]:
    return [BatchShare(batch, None, None, start=True)] if batch.progress.assignment.settings.detached else []


def forgetting(batch: Batch) -> list[AnyResource]:
    """This resource goes first, so that a batch that is under way stops the run before any change."""

    def is_due() -> bool:
        try:
            to_go = len(batch.refresh().with_status(QUEUED, RUNNING))
            under_way = f", with {to_go} tasks to go" if batch.has_runner or batch.live_attempts() else None
        except Damaged:
            under_way = "" if damage.stray_processes(batch) else None
        if under_way is not None:
            raise Refused(
                f"its batch is under way{under_way}",
                where=f"workload {batch.workload}",
                remedy="Let it finish, or end it with `farfleet cancel`. Nothing was changed.",
            )
        return batch.folder.exists()

    def forget() -> None:
        borrowing.give_back(batch)
        batch.release_gpus()
        batch.stop_note.unlink(missing_ok=True)
        shutil.rmtree(batch.folder)

    step = Step("forget_batch", f"workload {batch.workload}", "forget its tasks and which of them have run")
    return [Pending(step, forget, is_due)]


def boot_resources(host: Host) -> Sequence[AnyResource]:
    """Turn MIG on again, make the replicas, and resume each open batch. Its runner makes the other instances."""
    resources: list[AnyResource] = []
    for batch in damage.inspected(host):
        target, progress = f"workload {batch.workload}", batch.progress
        if failure := batch.damage:
            resources.append(Pending(Step("start_batch", target, "resume the batch"), partial(_raise, failure)))
        elif progress.is_open and progress.assignment.settings.detached:
            used = {place.gpu for place in progress.assignment.places_in_use() if place.profile != WHOLE}
            held = batch.held_gpus()
            planned = (
                gpu for gpu in progress.assignment.gpus if gpu.uuid in used or (gpu.replicas and gpu.uuid in held)
            )
            resources += [_at_boot(host, gpu) for gpu in planned]
            step = Step("start_batch", target, "resume the batch")
            resources.append(Pending(step, partial(service.start, batch, wait=False)))
        elif borrowing.has_borrowed_gpu(batch) and not batch.has_runner:
            step = Step("give_back", target, "give its GPU back")
            resources.append(Pending(step, partial(borrowing.give_back, batch)))
    return resources


def _raise(failure: Failure) -> None:
    raise failure.as_error()


def _at_boot(host: Host, planned: GpuPlan) -> GeometryAtBoot:
    uuid = str(planned.uuid)
    return GeometryAtBoot(host, uuid, lambda seen: {uuid: around_tasks(seen.snapshot.gpus[0], planned)})


def _fingerprints(progress: Progress) -> dict[str, str]:
    return {name: progress.records[name].spec for name in progress.assignment.places()}
