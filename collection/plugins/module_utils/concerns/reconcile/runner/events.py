"""What a batch's journal records, and its JSON. Runners of earlier releases read these lines, so the keys are fixed."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Union

from ..plans.plan import Place
from .processes import ProcessId

CREATE, DESTROY = "create", "destroy"


class Attempt(NamedTuple):
    """One run of a task. `token` names its container and its outcome file; `content` is the task's fingerprint."""

    name: str
    token: str
    content: str
    place: Place
    device: str
    supervisor: ProcessId
    started: float
    cpus: Sequence[int] = ()
    in_container: bool = False
    planned_seconds: float = 0.0
    ended: float | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Attempt:
        return cls(**{**fields, "place": Place(*fields["place"]), "supervisor": ProcessId(*fields["supervisor"])})


class RunnerChanged(NamedTuple):
    at: float
    # None while a new runner is starting.
    process: ProcessId | None


class CreationBegan(NamedTuple):
    place: Place


class InstanceChanged(NamedTuple):
    action: str
    place: Place
    began: float
    at: float


class TaskStarted(NamedTuple):
    attempt: Attempt


class TaskEnded(NamedTuple):
    """The defaults describe an attempt whose supervisor died without recording an outcome."""

    at: float
    name: str
    began: float | None = None
    outcome: str = "interrupted"
    exit_code: int | None = None
    reason: str = "was interrupted"


class TasksNotStarted(NamedTuple):
    names: Sequence[str]
    reason: str


class TasksCancelled(NamedTuple):
    names: Sequence[str]


class TasksRetried(NamedTuple):
    names: Sequence[str]


class ProblemFound(NamedTuple):
    text: str


class BatchFinished(NamedTuple):
    """The runner has destroyed its instances and released the GPUs."""


TaskEvent = Union[TaskStarted, TaskEnded, TasksNotStarted, TasksCancelled, TasksRetried]
Event = Union[TaskEvent, RunnerChanged, CreationBegan, InstanceChanged, ProblemFound, BatchFinished]
_KINDS: dict[str, type[Event]] = {
    "runner": RunnerChanged,
    "create": CreationBegan,
    "changed": InstanceChanged,
    "start": TaskStarted,
    "end": TaskEnded,
    "fail": TasksNotStarted,
    "cancel": TasksCancelled,
    "retry": TasksRetried,
    "problem": ProblemFound,
    "finish": BatchFinished,
}
_READERS: dict[str, Callable[[Any], Any]] = {
    "attempt": Attempt.from_json,
    "place": Place._make,
    "process": lambda fields: fields and ProcessId(*fields),
}


def to_json(event: Event) -> dict[str, Any]:
    """Every line has a time. An optional field that is None is left out."""
    fields = {"attempt": event.attempt._asdict()} if isinstance(event, TaskStarted) else event._asdict()
    given = {name: value for name, value in fields.items() if value is not None or name not in event._field_defaults}
    return {"event": next(name for name in _KINDS if isinstance(event, _KINDS[name])), "at": time.time(), **given}


def from_json(line: Mapping[str, Any]) -> Event:
    kind = _KINDS[line["event"]]
    fields = {name: _READERS[name](value) if name in _READERS else value for name, value in line.items()}
    return kind(**{name: fields[name] for name in kind._fields if name in fields})
