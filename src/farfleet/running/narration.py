"""Timed lines for what a runner does, tagged INFO or ERROR."""

import time
from contextlib import suppress
from datetime import datetime

import click

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import events, progress
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE

from ..drawing.labels import seconds


class Narrator:
    """INFO goes to standard output, unless that carries data."""

    def __init__(self, *, to_stderr: bool = False) -> None:
        self._to_stderr, self._began = to_stderr, time.time()

    def info(self, text: str, at: float | None = None) -> None:
        self._say("INFO", text, at, self._to_stderr)

    def error(self, text: str, at: float | None = None) -> None:
        self._say("ERROR", text, at, True)

    def tell(self, batch: Batch, event: events.Event) -> None:
        if isinstance(event, events.RunnerChanged):
            self._began = event.at
        elif isinstance(event, events.TaskStarted):
            attempt = event.attempt
            place = "the whole GPU" if attempt.place.profile == WHOLE else attempt.place
            self.info(f"Task {attempt.name} started on {place} ({attempt.device})", attempt.started)
        elif isinstance(event, events.TaskEnded):
            self._tell_end(batch, event)
        elif isinstance(event, events.InstanceChanged):
            verb = "Created" if event.action == events.CREATE else "Destroyed"
            self.info(f"{verb} {event.place} in {seconds(event.at - event.began)}", event.at)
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
        # A closed terminal must not stop the command from restoring the GPU.
        with suppress(OSError):
            click.echo(f"{tag}: {clock} {max(at - self._began, 0):+8.2f} s  {text}", err=to_stderr)
