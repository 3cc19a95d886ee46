"""Timed lines for what a runner does, tagged INFO or ERROR."""

from __future__ import annotations

import time
from contextlib import suppress
from datetime import datetime

import click

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Place
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.journal import Event
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import (
    CANCELLED,
    DONE,
    QUEUED,
)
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

    def tell(self, batch: Batch, event: Event) -> None:
        kind, at = event["event"], event.get("at")
        if kind == "runner":
            self._began = event["at"]
        elif kind == "start":
            attempt = batch.progress.running[event["attempt"]["name"]]
            place = "the whole GPU" if attempt.place.profile == WHOLE else attempt.place
            self.info(f"Task {attempt.name} started on {place} ({attempt.device})", attempt.started)
        elif kind == "end":
            self._tell_end(batch, event)
        elif kind == "changed":
            verb = "Created" if event["action"] == "create" else "Destroyed"
            self.info(f"{verb} {Place(*event['place'])} in {seconds(event['at'] - event['began'])}", at)
        elif kind == "fail":
            for name in event["names"]:
                self.error(f"Task {name} {event['reason']}", at)
        elif kind == "problem":
            self.error(event["text"], at)

    def _tell_end(self, batch: Batch, event: Event) -> None:
        progress, name = batch.progress, event["name"]
        took, status = seconds(event["at"] - progress.attempts[-1].started), progress.records[name].status
        if event["outcome"] == DONE:
            self.info(f"Task {name} finished in {took}", event["at"])
        elif status == CANCELLED:
            self.info(f"Task {name} was cancelled after {took}", event["at"])
        else:
            again = ", and will run again" if status == QUEUED else ""
            log = progress.log_path(name)
            self.error(f"Task {name} failed after {took}: it {event['reason']}{again}. See {log}", event["at"])

    def _say(self, tag: str, text: str, at: float | None, to_stderr: bool) -> None:
        at = at or time.time()
        clock = datetime.fromtimestamp(at).time().isoformat("milliseconds")
        # A terminal that has gone must not keep the GPU from being put back.
        with suppress(OSError):
            click.echo(f"{tag}: {clock} {max(at - self._began, 0):+8.2f} s  {text}", err=to_stderr)
