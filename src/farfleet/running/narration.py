"""Timed lines for what a runner does, tagged INFO, WARNING or ERROR."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import click

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Place
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import events, progress
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE

from ..drawing.console import Content, show
from ..drawing.labels import seconds

# What a write gets once the terminal, pipe or connection has been closed.
_CLOSED = (errno.EIO, errno.EPIPE, errno.ECONNRESET)


class Narrator:
    """INFO goes to standard output, unless that carries data."""

    def __init__(self, *, to_stderr: bool = False) -> None:
        self._to_stderr, self._began = to_stderr, time.time()
        # True once the reader has gone.
        self.is_unheard = False

    def info(self, text: str, at: float | None = None) -> None:
        self._say("INFO", text, at, self._to_stderr)

    def warning(self, text: str) -> None:
        self._say("WARNING", text, None, True)

    def show(self, content: Content) -> None:
        with self._writing(to_stderr=False):
            show(content)

    def error(self, text: str, at: float | None = None) -> None:
        self._say("ERROR", text, at, True)

    def tell(self, batch: Batch, event: events.Event) -> None:
        if isinstance(event, events.RunnerChanged):
            self._began = event.at
        elif isinstance(event, events.TaskStarted):
            attempt = event.attempt
            place = _place(batch, attempt.place)
            self.info(f"Task {attempt.name} started on {place} ({attempt.device})", attempt.started)
        elif isinstance(event, events.TaskEnded):
            self._tell_end(batch, event)
        elif isinstance(event, events.InstanceChanged):
            verb = "Created" if event.action == events.CREATE else "Destroyed"
            self.info(f"{verb} {_place(batch, event.place)} in {seconds(event.at - event.began)}", event.at)
        elif isinstance(event, events.TasksNotStarted):
            for name in event.names:
                self.error(f"Task {name} {event.reason}")
        elif isinstance(event, events.ProblemFound):
            self.error(event.text)

    def _tell_end(self, batch: Batch, end: events.TaskEnded) -> None:
        took, status = seconds(end.at - batch.progress.attempts[-1].started), batch.progress.records[end.name].status
        if end.outcome == progress.DONE:
            self.info(f"Task {end.name} finished in {took}", end.at)
        elif status == progress.CANCELLED:
            self.info(f"Task {end.name} was cancelled after {took}", end.at)
        else:
            again, log = ", and will run again" if status == progress.QUEUED else "", batch.progress.log_path(end.name)
            self.error(f"Task {end.name} failed after {took}: it {end.reason}{again}. See {log}", end.at)

    def _say(self, tag: str, text: str, at: float | None, to_stderr: bool) -> None:
        at = at or time.time()
        clock = datetime.fromtimestamp(at).time().isoformat("milliseconds")
        with self._writing(to_stderr):
            click.echo(f"{tag}: {clock} {'+' + seconds(max(round(at - self._began, 2), 0)):>12}  {text}", err=to_stderr)

    @contextmanager
    def _writing(self, to_stderr: bool) -> Iterator[None]:
        """Output that cannot be written must stop neither the tasks nor the restoring of the GPUs."""
        try:
            yield
        # rich answers a broken pipe by exiting.
        except (OSError, SystemExit) as error:
            if isinstance(error, SystemExit) or error.errno in _CLOSED:
                self.is_unheard = True
                # Python would fail on what is left in the stream's buffer when it exits.
                with suppress(OSError), open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), (sys.stderr if to_stderr else sys.stdout).fileno())


def _place(batch: Batch, place: Place) -> str:
    """The GPU is named only where there are several."""
    indices = {gpu.uuid: gpu.index for gpu in batch.progress.assignment.gpus}
    if len(indices) == 1 or place.gpu not in indices:
        return "the whole GPU" if place.profile == WHOLE else str(place)
    return f"{'the whole' if place.profile == WHOLE else place} of GPU {indices[place.gpu]}"
