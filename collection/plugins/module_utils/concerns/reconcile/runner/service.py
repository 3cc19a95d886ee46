"""The runner as a process of its own, which outlives the connection that started it."""

from __future__ import annotations

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from subprocess import DEVNULL

from ....core.converge import converge, preview
from ....core.errors import FarfleetError, Locked, explained
from ....core.host import Host, open_or_create
from ....core.origin import RUNNER, Origin
from ....core.steps import Policy
from ....core.waiting import wait_for
from ....hardware.gpu.nvml_session import SESSION
from ....history.recording import Recorder
from ....system.boot_unit import agent_command
from ....system.systemd import Systemd
from ....transport import bundle
from ...runtime import cdi
from . import borrowing, events, timings
from .batch import Batch
from .journal import overwrite
from .launch import has_units
from .loop import Runner, publishing

START_TIMEOUT = 60.0
NOTE_BYTES = 2048
UNIT_PREFIX = "farfleet-batch"
UNIT_PROPERTIES = (
    "Restart=on-failure",
    "RestartSec=10",
    # At boot, tasks need their users, their files and their container engine.
    "After=farfleet-boot.service docker.service remote-fs.target nss-user-lookup.target network-online.target",
)


def main(arguments: Sequence[str]) -> int:
    """The workload's name comes in hexadecimal, because systemd expands `%` and `$` in arguments."""
    batch = Batch(Host.local(read_only=False), bytes.fromhex(arguments[0]).decode())
    _note_stop(batch, "")
    try:
        run(batch)
    except Locked:
        return 0
    except Exception as error:
        # The text of any other error may hold a task's `env`.
        _note_stop(batch, str(explained(error)) if isinstance(error, (FarfleetError, OSError)) else "it crashed.")
        raise
    batch.stop_note.unlink(missing_ok=True)
    return 0


def _note_stop(batch: Batch, cause: str) -> None:
    """An empty note keeps the room for a later one."""
    with suppress(OSError):
        overwrite(batch.stop_note, cause, NOTE_BYTES)


def run(batch: Batch) -> None:
    """Work until the batch has ended, and give its GPUs up."""
    holds_gpus = batch.refresh().assignment.settings.detached or borrowing.has_borrowed_gpu(batch)
    Runner(batch, partial(_release, batch) if holds_gpus else None).run()


@SESSION.kept_open()
def _release(batch: Batch) -> None:
    with _noting_failure(batch):
        timings.cache_results(batch)
    with _noting_failure(batch):
        if borrowing.has_borrowed_gpu(batch):
            with Recorder.on_node(batch.host, Origin.unattended(RUNNER), "reconcile").watching():
                borrowing.give_back(batch)
        else:
            batch.release_gpus()
            converge(publishing(batch), Policy(), check_mode=False)
        for problem in (*timings.doubts(batch), *preview(cdi.watchers(batch.host), Policy()).unverified):
            batch.record(events.ProblemFound(problem))


@contextmanager
def _noting_failure(batch: Batch) -> Iterator[None]:
    """The tasks have ended, so nothing that goes wrong now may keep the batch open."""
    try:
        yield
    except FarfleetError as error:
        batch.record(events.ProblemFound(str(error)))


def start(batch: Batch, *, wait: bool = True) -> None:
    """The boot unit must not `wait`, because systemd starts the runner only after that unit."""
    host = batch.host
    bundle.install(host)
    with batch.locked():
        if batch.has_runner:
            return
        # These two find a damaged file or a full disk now, while the error can still reach the user.
        batch.specs()
        batch.record(events.RunnerChanged(time.time(), None))
    _note_stop(batch, "")
    command = [*agent_command(host, "runner"), batch.workload.encode().hex()]
    if has_units(host):
        options = [f"--unit={UNIT_PREFIX}-{secrets.token_hex(4)}", *(f"--property={each}" for each in UNIT_PROPERTIES)]
        Systemd(host).run_transient(command, description="Run a farfleet batch", options=options)
    else:
        _detach(batch, [sys.executable, "-I", str(host.path(bundle.INSTALLED_AGENT)), *command[3:]])
    if wait:
        wait_for(lambda: _is_awaited(batch) and not batch.why_stopped(), START_TIMEOUT, poll=0.02)
        if _is_awaited(batch):
            raise not_running(batch, "did not start")


def _is_awaited(batch: Batch) -> bool:
    return batch.refresh().is_open and batch.progress.runner is None


def not_running(batch: Batch, what: str) -> FarfleetError:
    account = f"`journalctl --unit '{UNIT_PREFIX}-*'`" if has_units(batch.host) else str(batch.folder / "runner.log")
    cause = batch.why_stopped()
    return FarfleetError(
        f"its task runner {what}: {cause}" if cause else f"its task runner {what}",
        where=f"workload {batch.workload}",
        remedy=f"See {account} on the node, and run again.",
    )


def _detach(batch: Batch, command: Sequence[str]) -> None:
    """The shell exits at once, so the runner is nobody's child."""
    with open(open_or_create(batch.folder / "runner.log", os.O_WRONLY | os.O_APPEND), "ab") as log:
        shell = ["/bin/sh", "-c", '"$@" &', "sh", *command]
        subprocess.run(shell, stdin=DEVNULL, stdout=log, stderr=log, cwd="/", start_new_session=True, check=True)
