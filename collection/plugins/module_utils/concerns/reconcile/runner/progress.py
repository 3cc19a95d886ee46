"""A batch's progress, worked out from the header and the events of its journal. Nothing here does I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..plans.plan import GpuPlan, Place, Run
from . import events
from .events import DESTROY, Attempt
from .processes import ProcessId
from .specs import Fingerprint, file_name

QUEUED, RUNNING, DONE, FAILED, CANCELLED = STATUSES = ("queued", "running", "done", "failed", "cancelled")
# An interruption uses up no retry, but a task that takes the node down must not do so for ever.
MOST_INTERRUPTIONS = 5


class BatchSettings(NamedTuple):
    logs: str
    # The user who opens the logs, where their folder belongs to a user.
    log_user: str | None = None
    # False for `farfleet run` and `farfleet profile`, whose batches neither boot nor a playbook resumes.
    detached: bool = True
    profiling: bool = False
    # The CPU partition as declared: a name, False for none, or None to choose.
    partition: str | bool | None = None
    pause_services: Sequence[str] = ()


class Assignment(NamedTuple):
    """What a node is to run: a plan's GPUs, and the places of the tasks that began under an earlier plan."""

    gpus: tuple[GpuPlan, ...]
    earlier: Mapping[str, Place]
    settings: BatchSettings

    def runs(self) -> Iterator[tuple[Place, Run]]:
        placed = ((gpu.place_of(instance), instance.tasks) for gpu in self.gpus for instance in gpu.instances)
        return ((place, run) for place, runs in placed for run in runs)

    def places(self) -> dict[str, Place]:
        return {**self.earlier, **{run.name: place for place, run in self.runs()}}

    def places_in_use(self) -> list[Place]:
        """A task that began under an earlier plan may have had a GPU that is no longer the workload's."""
        own = {gpu.uuid for gpu in self.gpus}
        return [place for place in self.places().values() if place.gpu in own]

    def to_json(self) -> dict[str, Any]:
        gpus = [gpu_to_json(gpu, self.settings.profiling) for gpu in self.gpus]
        return {"gpus": gpus, "earlier": self.earlier, "settings": self.settings._asdict()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Assignment:
        earlier = {name: Place(*place) for name, place in fields["earlier"].items()}
        settings = {**fields["settings"], "pause_services": tuple(fields["settings"]["pause_services"])}
        return cls(tuple(map(GpuPlan.from_json, fields["gpus"])), earlier, BatchSettings(**settings))


def gpu_to_json(gpu: GpuPlan, profiling: bool) -> dict[str, Any]:
    """A profiling batch's GPU has no `idle`, in the journal or in a report."""
    return {key: value for key, value in gpu.to_json().items() if key != "idle" or not profiling}


class TaskRecord(NamedTuple):
    """All that is known of one task. `content` and `spec` are its fingerprint."""

    content: str
    spec: str
    retries: int = 0
    status: str = QUEUED
    failures: int = 0
    interruptions: int = 0
    attempts: int = 0
    last: Attempt | None = None
    exit_code: int | None = None
    reason: str = ""

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "last": self.last and self.last._asdict()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> TaskRecord:
        return cls(**{**fields, "last": fields["last"] and Attempt.from_json(fields["last"])})

    def requeued(self) -> TaskRecord:
        return self._replace(status=QUEUED, failures=0, interruptions=0, exit_code=None, reason="")

    def after(self, attempt: Attempt, end: events.TaskEnded) -> TaskRecord:
        failures = self.failures + (end.outcome == FAILED)
        interruptions = self.interruptions + (end.outcome == "interrupted")
        status, reason = self.status, end.reason
        if end.outcome == DONE:
            status = DONE
        elif status == CANCELLED:
            reason = self.reason
        elif failures > self.retries:
            status = FAILED
        elif interruptions >= MOST_INTERRUPTIONS:
            status, reason = FAILED, f"was interrupted {interruptions} times"
        counts = failures, interruptions, self.attempts + 1
        return TaskRecord(self.content, self.spec, self.retries, status, *counts, attempt, end.exit_code, reason)


@dataclass
class Progress:
    workload: str
    assignment: Assignment = field(default_factory=lambda: Assignment((), {}, BatchSettings("")))
    # A finished task stays here after it leaves the manifest, so that it is not run again if it comes back.
    records: dict[str, TaskRecord] = field(default_factory=dict)
    running: dict[str, Attempt] = field(default_factory=dict)
    # The instances that the runner may have made and has not destroyed.
    made: set[Place] = field(default_factory=set)
    runner: ProcessId | None = None
    # True from the moment a task is queued until the runner has released the GPUs.
    is_open: bool = False
    # When work on this plan began. This and the lists below start afresh with each plan.
    origin: float | None = None
    attempts: list[Attempt] = field(default_factory=list)
    changes: list[events.InstanceChanged] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def status(self, name: str) -> str:
        return RUNNING if name in self.running else self.records[name].status

    def log_path(self, name: str) -> str:
        return f"{self.assignment.settings.logs}/{file_name(name)}.log"

    def is_startable(self, name: str) -> bool:
        return self.status(name) == QUEUED

    def with_status(self, *statuses: str) -> list[str]:
        return [name for name in {**self.assignment.places(), **self.running} if self.status(name) in statuses]

    def with_plan(self, assignment: Assignment, tasks: Mapping[str, tuple[Fingerprint, int]]) -> Progress:
        """Return the batch under a new plan. `tasks` has each one's fingerprint and retries."""
        records = {name: each for name, each in self.records.items() if each.status == DONE or name in self.running}
        for name, ((content, spec), retries) in tasks.items():
            record = self.records.get(name)
            if record is None or record.content != content:
                record = TaskRecord(content, spec)
            elif record.spec != spec and record.status == FAILED:
                record = record.requeued()
            records[name] = record._replace(spec=spec, retries=retries)
        is_open = self.is_open or any(records[name].status == QUEUED for name in tasks)
        return Progress(self.workload, assignment, records, dict(self.running), set(self.made), self.runner, is_open)

    def to_header(self) -> dict[str, Any]:
        return {
            "workload": self.workload,
            "assignment": self.assignment.to_json(),
            "records": {name: record.to_json() for name, record in self.records.items()},
            "running": [attempt._asdict() for attempt in self.running.values()],
            "made": sorted(self.made),
            "runner": self.runner,
            "is_open": self.is_open,
            "origin": self.origin,
        }

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Progress:
        return cls(
            header["workload"],
            Assignment.from_json(header["assignment"]),
            {name: TaskRecord.from_json(fields) for name, fields in header["records"].items()},
            {fields["name"]: Attempt.from_json(fields) for fields in header["running"]},
            {Place(*place) for place in header["made"]},
            header["runner"] and ProcessId(*header["runner"]),
            header["is_open"],
            header["origin"],
        )

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.TaskStarted):
            self.running[event.attempt.name] = event.attempt
        elif isinstance(event, events.TaskEnded):
            self._end(event)
        elif isinstance(event, events.TasksNotStarted):
            self._close(event.names, FAILED, event.reason)
        elif isinstance(event, events.TasksCancelled):
            self._close(event.names, CANCELLED, "was cancelled")
        elif isinstance(event, events.TasksRetried):
            self.records.update((name, self.records[name].requeued()) for name in event.names)
            self.is_open = True
        elif isinstance(event, events.CreationBegan):
            self.made.add(event.place)
        elif isinstance(event, events.InstanceChanged):
            self.changes.append(event)
            if event.action == DESTROY:
                self.made.discard(event.place)
        elif isinstance(event, events.RunnerChanged):
            self.runner, self.origin = event.process, self.origin or (event.at if event.process else None)
        elif isinstance(event, events.ProblemFound):
            self.problems.append(event.text)
        elif isinstance(event, events.BatchFinished):
            # No runner will come for them, so they must not pass for waiting.
            self._close(self.with_status(QUEUED), FAILED, "was left without a GPU to run on")
            self.made, self.runner, self.is_open = set(), None, False

    def _end(self, event: events.TaskEnded) -> None:
        attempt, record = self.running.pop(event.name), self.records[event.name]
        attempt = attempt._replace(started=event.began or attempt.started, ended=event.at)
        self.attempts.append(attempt)
        # A task that was edited while it ran has yet to run in its new form.
        if record.content == attempt.content:
            self.records[event.name] = record.after(attempt, event)

    def _close(self, names: Sequence[str], status: str, reason: str) -> None:
        self.records.update((name, self.records[name]._replace(status=status, reason=reason)) for name in names)
