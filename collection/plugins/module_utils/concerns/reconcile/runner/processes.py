"""Finds and ends a task's processes. The real /proc is read, whatever the root: these are our own children."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

# In the environment of every process of an attempt.
MARKER = "FARFLEET_ATTEMPT"
# Seconds between SIGTERM and SIGKILL.
GRACE = 5.0
POLL = 0.02


class ProcessId(NamedTuple):
    """Pids are reused, so a process is also known by its start time and the boot."""

    pid: int
    started: int
    boot: str

    @classmethod
    def of(cls, pid: int, boot: str) -> ProcessId:
        return cls(pid, (_status(pid) or (0, -1))[1], boot)

    def is_alive(self, boot: str) -> bool:
        return self.started >= 0 and self == ProcessId.of(self.pid, boot)


def descendants(roots: Collection[int]) -> set[int]:
    children: dict[int, list[int]] = {}
    for pid in _pids():
        if status := _status(pid):
            children.setdefault(status[0], []).append(pid)
    found = [child for root in roots for child in children.pop(root, ())]
    for pid in found:
        found += children.pop(pid, ())
    return set(found)


def marked(token: str) -> set[int]:
    """Return the processes of an attempt whose supervisor has died."""
    mark, found = f"{MARKER}={token}".encode(), set()
    for pid in _pids():
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
            if mark in environment.read().split(b"\0"):
                found.add(pid)
    return found | descendants(found) if found else found


def end_all(remaining: Callable[[], Collection[int]], grace: float = GRACE) -> None:
    """Send SIGTERM, then SIGKILL, until nothing remains: a process may fork while it is being ended."""
    deadline, asked = time.monotonic() + grace, set[int]()
    while pids := remaining():
        is_overdue = time.monotonic() >= deadline
        for pid in pids:
            if is_overdue or pid not in asked:
                send(pid, signal.SIGKILL if is_overdue else signal.SIGTERM)
        asked.update(pids)
        time.sleep(POLL)


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def confine(pids: Collection[int], cpus: Collection[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), cpus)


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _status(pid: int) -> tuple[int, int] | None:
    """Return the parent and the start time of a process that has not ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, parent, *fields = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    # A process whose first thread has ended is listed as a zombie while its others run.
    has_ended = state in (b"Z", b"X") and int(fields[15]) <= 1
    return None if has_ended else (int(parent), int(fields[17]))
