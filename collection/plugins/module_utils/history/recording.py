"""Turns what the loop attempts into entries. Failing to keep one never fails or undoes the change."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.converge import WITNESS, Attempt, Difference
from ..core.errors import FarfleetError, RebootRequired, explained, placed
from ..core.host import Host
from ..core.origin import Origin, new_id
from ..core.steps import Step
from . import log
from .entries import Ending, Entry, LoggedStep, Reshaping, layout_of
from .redaction import redacted, secrets_in

MOST_STEPS = 50


def _print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


@dataclass
class Recorder:
    # Called only if there is something to record.
    origin: Callable[[], Origin]
    subject: str
    keep: Callable[[Entry], object]
    # What was asked for. Its secrets are taken out of errors.
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def on_node(
        cls, host: Host, origin: Origin, subject: str, warn: Callable[[str], object] = _print_warning
    ) -> Recorder:
        return cls(lambda: origin, subject, lambda entry: store(host, [entry], warn))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record each change that this thread converges."""
        token = WITNESS.set(self._witness)
        try:
            yield
        finally:
            WITNESS.reset(token)

    def note(self, ending: Ending, error: str = "", steps: Sequence[Step] = (), *, at: int | None = None) -> None:
        """Record what happened outside the loop."""
        entry = self._entry(ending, (), steps, len(steps))
        self.keep(replace(entry, time=at or entry.time, steps_taken=len(steps), error=self._redacted(error)))

    @contextmanager
    def _witness(self, attempt: Attempt) -> Iterator[None]:
        parts = [_described(each) for each in attempt.differences]
        gpus, steps = [gpu for own, _ in parts for gpu in own], [step for _, own in parts for step in own]
        entry = self._entry(Ending.UNDER_WAY, gpus, steps, sum(len(each.steps) for each in attempt.differences))
        self.keep(replace(entry, process=log.process_mark(os.getpid())))
        ending, error = Ending.DONE, ""
        try:
            yield
            if attempt.shortfall:
                ending, error = Ending.INCOMPLETE, placed(attempt.shortfall.where, attempt.shortfall.cause)
        except BaseException as cause:
            failed = Ending.RESTORED if attempt.is_restored else Ending.NOT_RESTORED
            ending, error = Ending.REBOOT if isinstance(cause, RebootRequired) else failed, cause_of(cause)
            raise
        finally:
            self.keep(replace(entry, ending=ending, steps_taken=len(attempt.completed), error=self._redacted(error)))

    def _entry(self, ending: Ending, gpus: Sequence[Reshaping], steps: Sequence[Step], planned: int) -> Entry:
        logged = [LoggedStep(each.action, redacted(each.target), redacted(each.summary)) for each in steps[:MOST_STEPS]]
        if len(steps) > MOST_STEPS:
            logged.append(LoggedStep("more", "the node", f"take {len(steps) - MOST_STEPS} more steps"))
        return Entry(new_id(), self.origin(), self.subject, int(time.time()), ending, (*gpus,), (*logged,), planned)

    def _redacted(self, error: str) -> str:
        return error and redacted(error, set(secrets_in(self.options)))


def store(host: Host, entries: Sequence[Entry], warn: Callable[[str], object]) -> None:
    try:
        log.append(host, entries)
    except (FarfleetError, OSError) as error:
        failure = explained(error).failure
        warn(f"The node's history could not be written: {failure.where or log.PATH}: {failure.cause}.")


def cause_of(error: BaseException) -> str:
    """Of a bug, only its type is told, as its text may hold anything."""
    if isinstance(error, (FarfleetError, OSError)):
        failure = explained(error)
        return placed(failure.where, failure.cause)
    return (
        "it was interrupted" if isinstance(error, KeyboardInterrupt) else f"farfleet crashed ({type(error).__name__})"
    )


def _described(difference: Difference) -> tuple[list[Reshaping], list[Step]]:
    """Return the layouts that change, and the steps that those do not tell."""
    resource, observed, steps = difference.resource, difference.observed, difference.steps
    if not any(step.changes_devices for step in steps):
        return [], list(steps)
    alike: dict[str, Reshaping] = {}
    for now, then in zip(*(resource.report(observed, each).get("gpus", ()) for each in ((), steps))):
        change = Reshaping((), now["model"], layout_of(now), layout_of(then))
        if change.before != change.after:
            earlier = alike.get(repr(change), change)
            alike[repr(change)] = replace(earlier, indices=(*earlier.indices, now["index"]))
    return list(alike.values()), [step for step in steps if not (alike and step.changes_devices)]
