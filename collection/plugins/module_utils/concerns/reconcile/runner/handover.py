"""The resources that hand a node its share of a batch, resume a batch, and forget one."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ....core.converge import AnyResource, Resource
from ....core.errors import Refused
from ....core.host import Host
from ....core.steps import Step
from ....hardware.cpu.facts import partition_named
from ....hardware.gpu import records
from ....hardware.gpu.model import WHOLE
from ...mig.concern import BOOT_POLICY
from ...mig.geometry import Geometry, GeometrySettings
from ...mig.goals import MODE_ON
from . import accounts, loan, report, service
from .batch import Batch, batches, node_key
from .pending import Pending
from .progress import QUEUED, RUNNING, Assignment, Progress, Settings
from .specs import Spec, file_name

LOG_DIR = "/var/log/farfleet"


def parse_specs(options: Mapping[str, Any], host: Host) -> dict[str, Spec]:
    login = accounts.login_user(host, options.get("remote_user"))
    return {name: replace(Spec.parse(fields), login=login) for name, fields in options["tasks"].items()}


def settings_for(batch: Batch, options: Mapping[str, Any]) -> Settings:
    return Settings(
        logs=str(batch.host.path(f"{LOG_DIR}/{file_name(batch.workload)}")),
        partition=options.get("partition"),
        pause_services=tuple(options.get("pause_services", ())),
    )


@dataclass(frozen=True)
class Outlook:
    now: Progress
    # Once the share is handed over.
    then: Progress
    is_current: bool
    held: frozenset[str]
    has_runner: bool

    @property
    def to_hold(self) -> frozenset[str]:
        used = {place.gpu for place in self.then.assignment.places().values()}
        return self.held | used if self.then.is_open else frozenset()


class BatchShare(Resource[Outlook, Step]):
    """With no `specs`, the tasks on file are taken to be current, as the controller has found them to be.

    Without `start`, the runner is left for later. It goes last, as nothing that it does can be undone.
    """

    def __init__(
        self,
        batch: Batch,
        assignment: Assignment | None = None,
        specs: Mapping[str, Spec] | None = None,
        *,
        start: bool = True,
    ) -> None:
        self.name = "batch"
        self._batch, self._assignment, self._specs, self._start = batch, assignment, specs, start
        self._owner = records.workload_owner(batch.workload)
        self._has_started = False

    def observe(self) -> Outlook:
        batch = self._batch
        now = then = batch.refresh()
        is_current = True
        if self._assignment and self._specs is not None:
            then = batch.foresee(self._assignment, self._specs, node_key(batch.store))
            is_current = batch.exists and (now.assignment, _marks(now)) == (then.assignment, _marks(then))
            if not is_current:
                accounts.require_runnable({name: self._specs[name] for name in then.with_status(QUEUED)})
        elif self._assignment:
            is_current = now.assignment == self._assignment
        partition = then.assignment.settings.partition
        # In a preview, the partition may be about to be made.
        if not is_current and isinstance(partition, str) and not batch.host.read_only:
            partition_named(batch.host, partition)
        return Outlook(now, then, is_current, batch.held_gpus(), batch.has_runner or self._has_started)

    def plan(self, observed: Outlook, upstream: Sequence[Step]) -> Sequence[Step]:
        target, steps = f"workload {self._batch.workload}", []
        # A loan has a hold of its own.
        if observed.to_hold != observed.held and not observed.then.assignment.settings.profiling:
            summary = "hold its GPUs for the batch" if observed.to_hold else "end the batch's hold on its GPUs"
            steps.append(Step("hold_gpus", target, summary))
        if not observed.is_current:
            queued = len(observed.then.with_status(QUEUED))
            steps.append(Step("queue_tasks", target, f"hand over its tasks, {queued} of them yet to start"))
        if observed.then.is_open and not observed.has_runner and self._start:
            verb = "resume" if observed.now.is_open and observed.now.origin else "start"
            steps.append(Step("start_batch", target, f"{verb} the batch"))
        return steps

    def apply(self, step: Step) -> None:
        batch = self._batch
        if step.action == "hold_gpus":
            outlook = self.observe()
            records.set_held(batch.host, self._owner, outlook.to_hold or outlook.held, held=bool(outlook.to_hold))
        elif step.action == "queue_tasks":
            assert self._assignment and self._specs is not None, "only a preview comes without the tasks"
            batch.submit(self._assignment, self._specs)
        else:
            service.start(batch)
            self._has_started = True

    def restore(self, observed: Outlook) -> None:
        if not self._batch.refresh().is_open:
            records.set_held(self._batch.host, self._owner, records.owners(self._batch.host), held=False)

    def view(self, observed: Outlook, steps: Sequence[Step]) -> Any:
        progress = observed.then if steps else observed.now
        has_runner = observed.has_runner or any(step.action == "start_batch" for step in steps)
        return {"queued": sorted(progress.with_status(QUEUED)), "runner": has_runner}

    def report(self, observed: Outlook, steps: Sequence[Step]) -> dict[str, Any]:
        return {"batch": report.describe(self._batch, observed.then if steps else None)}


def resuming(batch: Batch) -> list[AnyResource]:
    return [BatchShare(batch)] if batch.progress.assignment.settings.detached else []


def forgetting(batch: Batch) -> list[AnyResource]:
    """Goes first, so that a batch that is under way stops every change."""

    def is_due() -> bool:
        progress = batch.refresh()
        running = [each for each in progress.running.values() if each.supervisor.is_alive(batch.boot)]
        if batch.has_runner or running:
            raise Refused(
                f"its batch is under way, with {len(progress.with_status(QUEUED, RUNNING))} tasks to go",
                where=f"workload {batch.workload}",
                remedy="Let it finish, or end it with `farfleet cancel`. Nothing was changed.",
            )
        return batch.folder.exists()

    step = Step("forget_batch", f"workload {batch.workload}", "forget its tasks and which of them have run")
    return [Pending(step, partial(forget, batch), is_due)]


def forget(batch: Batch) -> None:
    loan.give_back(batch)
    records.set_held(batch.host, records.workload_owner(batch.workload), records.owners(batch.host), held=False)
    shutil.rmtree(batch.folder)


def boot_resources(host: Host) -> Sequence[AnyResource]:
    """Boot restores no layout on a GPU that a batch holds, but MIG may have gone off, and then the batch resumes."""
    resources: list[AnyResource] = []
    for batch in batches(host):
        target, progress = f"workload {batch.workload}", batch.progress
        if progress.is_open and progress.assignment.settings.detached:
            used = {place.gpu for place in progress.assignment.places().values() if place.profile != WHOLE}
            resources += [_mig_on(host, uuid) for uuid in sorted(used)]
            step = Step("start_batch", target, "resume the batch")
            resources.append(Pending(step, partial(service.start, batch, wait=False)))
        elif loan.is_on_loan(batch):
            resources.append(Pending(Step("give_back", target, "give its GPU back"), partial(loan.give_back, batch)))
    return resources


def _mig_on(host: Host, uuid: str) -> Geometry:
    return Geometry(host, BOOT_POLICY, lambda _: {uuid: MODE_ON}, GeometrySettings(), owner=None, name=uuid)


def _marks(progress: Progress) -> dict[str, str]:
    return {name: progress.records[name].spec for name in progress.assignment.places()}
