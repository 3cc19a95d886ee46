"""Where a batch stands: its journal, folded. Nothing here does I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from ..plans.plan import Place
from .journal import Event
from .processes import Process
from .specs import Fingerprint, file_name

QUEUED, RUNNING, DONE, FAILED, CANCELLED = STATUSES = ("queued", "running", "done", "failed", "cancelled")
# An interruption uses up no retry, but a task that takes the node down must not do so for ever.
MOST_INTERRUPTIONS = 5


@dataclass(frozen=True)
class Settings:
    logs: str
    # Whose rights the logs are opened with, where their folder is a user's.
    log_user: str | None = None
    # False for a batch that lives in a terminal, and that neither boot nor a playbook resumes.
    detached: bool = True
    # Its tasks are measurements.
    profiling: bool = False
    # As declared: a name, False for none, or None to choose.
    partition: str | bool | None = None
    pause_services: Sequence[str] = ()


@dataclass(frozen=True)
class Assignment:
    """What a node is to run: a plan's GPUs, as JSON, and the places of tasks that began under an earlier plan."""

    gpus: Sequence[Mapping[str, Any]]
    earlier: Mapping[str, Sequence[Any]]
    settings: Settings

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Assignment:
        settings = {**fields["settings"], "pause_services": tuple(fields["settings"]["pause_services"])}
        return cls(fields["gpus"], fields["earlier"], Settings(**settings))

    def runs(self) -> Iterator[tuple[Place, Mapping[str, Any]]]:
        for gpu in self.gpus:
            for instance in gpu["instances"]:
                yield from ((Place.of(gpu, instance), run) for run in instance["tasks"])

    def seconds(self) -> dict[str, float]:
        return {run["name"]: run["end"] - run["start"] for _, run in self.runs()}

    def places(self) -> dict[str, Place]:
        earlier = {name: Place(*place) for name, place in self.earlier.items()}
        return earlier | {run["name"]: place for place, run in self.runs()}


@dataclass(frozen=True)
class Attempt:
    name: str
    token: str
    content: str
    place: Place
    device: str
    supervisor: Process
    started: float
    cpus: Sequence[int] = ()
    in_container: bool = False
    planned_seconds: float = 0.0
    ended: float | None = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Attempt:
        return cls(**{**fields, "place": Place(*fields["place"]), "supervisor": Process(*fields["supervisor"])})


@dataclass(frozen=True)
class Record:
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

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Record:
        return cls(**{**fields, "last": fields["last"] and Attempt.parse(fields["last"])})

    def requeued(self) -> Record:
        return replace(self, status=QUEUED, failures=0, interruptions=0, exit_code=None, reason="")

    def after(self, attempt: Attempt, end: Event) -> Record:
        failures = self.failures + (end["outcome"] == FAILED)
        interruptions = self.interruptions + (end["outcome"] == "interrupted")
        status, reason = self.status, end.get("reason", "")
        if end["outcome"] == DONE:
            status = DONE
        elif status == CANCELLED:
            reason = self.reason
        elif failures > self.retries:
            status = FAILED
        elif interruptions >= MOST_INTERRUPTIONS:
            status, reason = FAILED, f"was interrupted {interruptions} times"
        counts = failures, interruptions, self.attempts + 1
        return Record(self.content, self.spec, self.retries, status, *counts, attempt, end.get("exit_code"), reason)


class Change(NamedTuple):
    """An instance that was made or destroyed."""

    action: str
    place: Place
    began: float
    ended: float


@dataclass
class Progress:
    workload: str = ""
    assignment: Assignment = field(default_factory=lambda: Assignment((), {}, Settings("")))
    # Also of tasks that finished and then left the manifest, in case they come back.
    records: dict[str, Record] = field(default_factory=dict)
    running: dict[str, Attempt] = field(default_factory=dict)
    # The instances that the runner may have made and has not destroyed.
    made: set[Place] = field(default_factory=set)
    runner: Process | None = None
    # True from when there is work until the runner has cleared up after it.
    is_open: bool = False
    # When work on this plan began; it and the rest are not carried over to the next plan.
    origin: float | None = None
    attempts: list[Attempt] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def status(self, name: str) -> str:
        return RUNNING if name in self.running else self.records[name].status

    def log_path(self, name: str) -> str:
        return f"{self.assignment.settings.logs}/{file_name(name)}.log"

    def is_startable(self, name: str) -> bool:
        return self.status(name) == QUEUED

    def with_status(self, *statuses: str) -> list[str]:
        return [name for name in {**self.assignment.places(), **self.running} if self.status(name) in statuses]

    def given(self, assignment: Assignment, tasks: Mapping[str, tuple[Fingerprint, int]]) -> Progress:
        """Return the batch under a new plan. `tasks` has each one's fingerprint and retries."""
        records = {name: each for name, each in self.records.items() if each.status == DONE or name in self.running}
        for name, ((content, spec), retries) in tasks.items():
            record = self.records.get(name)
            if record is None or record.content != content:
                record = Record(content, spec)
            elif record.spec != spec and record.status == FAILED:
                record = record.requeued()
            records[name] = replace(record, spec=spec, retries=retries)
        is_open = self.is_open or any(records[name].status == QUEUED for name in tasks)
        return Progress(self.workload, assignment, records, dict(self.running), set(self.made), self.runner, is_open)

    def as_header(self) -> Event:
        return {
            "workload": self.workload,
            "assignment": asdict(self.assignment),
            "records": {name: asdict(record) for name, record in self.records.items()},
            "running": [asdict(attempt) for attempt in self.running.values()],
            "made": sorted(self.made),
            "runner": self.runner,
            "is_open": self.is_open,
            "origin": self.origin,
        }

    @classmethod
    def from_header(cls, header: Event) -> Progress:
        return cls(
            header["workload"],
            Assignment.parse(header["assignment"]),
            {name: Record.parse(fields) for name, fields in header["records"].items()},
            {fields["name"]: Attempt.parse(fields) for fields in header["running"]},
            {Place(*place) for place in header["made"]},
            header["runner"] and Process(*header["runner"]),
            header["is_open"],
            header["origin"],
        )

    def apply(self, event: Event) -> None:
        getattr(self, f"_on_{event['event']}")(event)

    def _on_runner(self, event: Event) -> None:
        self.runner = event["process"] and Process(*event["process"])
        self.origin = self.origin or (event["at"] if self.runner else None)

    def _on_create(self, event: Event) -> None:
        self.made.add(Place(*event["place"]))

    def _on_changed(self, event: Event) -> None:
        change = Change(event["action"], Place(*event["place"]), event["began"], event["at"])
        self.changes.append(change)
        if change.action == "destroy":
            self.made.discard(change.place)

    def _on_start(self, event: Event) -> None:
        attempt = Attempt.parse(event["attempt"])
        self.running[attempt.name] = attempt

    def _on_end(self, event: Event) -> None:
        attempt = self.running.pop(event["name"])
        attempt = replace(attempt, started=event.get("began", attempt.started), ended=event["at"])
        self.attempts.append(attempt)
        record = self.records[attempt.name]
        # Otherwise the task changed while it ran, and has yet to run as it is now.
        if record.content == attempt.content:
            self.records[attempt.name] = record.after(attempt, event)

    def _on_fail(self, event: Event) -> None:
        for name in event["names"]:
            self.records[name] = replace(self.records[name], status=FAILED, reason=event["reason"])

    def _on_cancel(self, event: Event) -> None:
        for name in event["names"]:
            self.records[name] = replace(self.records[name], status=CANCELLED, reason="was cancelled")

    def _on_retry(self, event: Event) -> None:
        self.records.update((name, self.records[name].requeued()) for name in event["names"])
        self.is_open = True

    def _on_problem(self, event: Event) -> None:
        self.problems.append(event["text"])

    def _on_finish(self, event: Event) -> None:
        self.made.clear()
        self.runner, self.is_open = None, False
