"""Ends a simulated node's tasks and deletes its folder, however the command that made the node ends."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import processes
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import batches
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.waiting import wait_for

# The shell reads a line if the command has cleaned up by itself, and the end of the pipe if the command was killed.
_WATCH = 'read -r line || exec "$@"'
_PROGRAM = f"import sys; sys.path[:0] = sys.argv[2:]; from {__name__} import remove; remove(sys.argv[1])"


@contextmanager
def temporary_node_folder() -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="farfleet-simulated-")
    python = [sys.executable, "-I", "-c", _PROGRAM, folder, *map(os.path.abspath, sys.path)]
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCH, "sh", *python],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ) as watcher:
        try:
            yield Path(folder)
        finally:
            remove(folder)
            watcher.communicate(b"\n")


def remove(folder: str) -> None:
    end_tasks(Path(folder))
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def end_tasks(folder: Path) -> None:
    """Each task's supervisor ends all of the task's processes, and then exits."""
    for batch in batches(Host(folder / "root", read_only=True)):
        for attempt in batch.live_attempts():
            processes.send(attempt.supervisor.pid, signal.SIGTERM)
        wait_for(batch.live_attempts, float("inf"), processes.POLL)
