"""A process that a cut-off `farfleet run` leaves behind. It gives the GPUs back once the running tasks have ended."""

from __future__ import annotations

import os
import subprocess
import sys
from contextlib import suppress
from subprocess import DEVNULL

from ....core.errors import Locked
from ....core.host import Host
from ....core.origin import Origin
from ....core.steps import Policy
from ....core.waiting import wait_for
from ....history.recording import Recorder
from . import requests
from .batch import Batch, own_store

PROGRAM = f"import sys; sys.path[:0] = sys.argv[2:]; from {__name__} import main; main(sys.argv[1])"
POLL = 0.5
# The command that starts this process holds the batch until it has exited.
EXIT_TIMEOUT = 10.0


def start(batch: Batch) -> None:
    """The shell exits at once, so the process is nobody's child."""
    python = [sys.executable, "-I", "-c", PROGRAM, batch.workload, *map(os.path.abspath, sys.path)]
    command = ["/bin/sh", "-c", '"$@" &', "sh", *python]
    subprocess.run(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, cwd="/", start_new_session=True, check=True)


def main(workload: str) -> None:
    batch = Batch(Host.local(read_only=False), workload, own_store())
    batch.refresh()
    wait_for(batch.live_attempts, float("inf"), POLL)
    # A command that has resumed the run holds this lock, and gives the GPUs back itself.
    with suppress(Locked), batch.store.lock(EXIT_TIMEOUT, requests.session_lock(batch)):
        batch.refresh()
        if not batch.live_attempts():
            with Recorder.on_node(batch.host, Origin.by_hand("farfleet run"), "mig").watching():
                requests.give_back(batch, Policy(lock_timeout=float("inf")))
