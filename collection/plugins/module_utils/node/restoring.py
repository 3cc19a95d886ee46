"""Brings back the last verified state, from the node's own records, in bounded time."""

from __future__ import annotations

import os
import signal
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe

from ..core.converge import AnyResource, converge
from ..core.errors import FarfleetError
from ..core.host import Host
from ..core.origin import BOOT, Origin
from ..core.steps import AT_BOOT
from ..hardware.gpu.nvml_session import SESSION
from ..history.entries import Ending
from ..history.recording import Recorder, cause_of
from ..registry import RESTORED_AT_BOOT, Concern

# How long to wait for a killed process. One that is stuck inside the driver never ends.
KILL_WAIT = 2.0


@dataclass(frozen=True)
class Limits:
    """In seconds."""

    overall: float = 240.0
    each_resource: float = 60.0
    # Reserved for each later concern, so that several hung GPUs cannot use up all the time.
    each_later_concern: float = 15.0


def restore(
    host: Host,
    limits: Limits,
    concerns: Sequence[Concern] = RESTORED_AT_BOOT,
    *,
    beside: Sequence[AnyResource] = (),
    via: str = BOOT,
) -> bool:
    """Restore whatever can be, and return whether that was everything. `beside` is converged with each resource."""
    end = time.monotonic() + limits.overall
    outcomes: list[bool] = []
    resources: list[AnyResource] = []
    deadlines: list[float] = []
    history = Recorder.on_node(host, Origin.unattended(via), "restore")
    with _locked(host, limits, history), history.watching():
        for position, concern in enumerate(concerns, start=1):
            try:
                own = concern.boot_resources(host)
            except Exception as error:
                _log_failure(history, concern.name, error)
                outcomes.append(False)
                continue
            resources += own
            deadlines += [end - limits.each_later_concern * (len(concerns) - position)] * len(own)
        with closing(_Worker(resources, beside, history)) as worker:
            for position, deadline in enumerate(deadlines):
                outcomes.append(worker.restore(position, min(limits.each_resource, deadline - time.monotonic())))
    return all(outcomes)


@contextmanager
def _locked(host: Host, limits: Limits, history: Recorder) -> Iterator[None]:
    try:
        with host.lock(limits.each_resource):
            yield
    except (FarfleetError, OSError) as error:
        history.note(Ending.FAILED, cause_of(error))
        raise


class _Worker:
    """A process of its own, because nothing short of a kill interrupts a call into the driver.

    One process restores resource after resource, so that NVML starts once. If it hangs or dies, a new one goes on.
    """

    def __init__(self, resources: Sequence[AnyResource], beside: Sequence[AnyResource], history: Recorder) -> None:
        self._resources, self._beside, self._history = resources, beside, history
        self._running: tuple[int, Connection] | None = None

    def restore(self, position: int, timeout: float) -> bool:
        name = self._resources[position].name
        if timeout <= 0:
            self._give_up(name, "the boot unit has used up its time limit")
            return False
        child, connection = self._running = self._running or self._start()
        try:
            connection.send(position)
            if connection.poll(timeout):
                return bool(connection.recv())
        except (EOFError, OSError):
            status = self._reap()
            self._give_up(name, f"its process ended with {f'signal {-status}' if status < 0 else 'no answer'}")
            return False
        # Kill the child, then its process group, which holds the commands that it runs.
        os.kill(child, signal.SIGKILL)
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        self._reap()
        self._give_up(name, f"it did not answer in {timeout:.0f} s")
        return False

    def _give_up(self, name: str, cause: str) -> None:
        _log(name, f"not restored: {cause}")
        self._history.note(Ending.FAILED, f"{name}: {cause}")

    def close(self) -> None:
        if self._running:
            with suppress(OSError):
                self._running[1].send(None)
            self._reap()

    def _start(self) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        child = os.fork()
        if child == 0:
            try:
                ours.close()
                os.setsid()
                with SESSION.kept_open():
                    for position in iter(theirs.recv, None):
                        theirs.send(_converge(self._resources[position], self._beside, self._history))
            finally:
                os._exit(0)
        theirs.close()
        return child, ours

    def _reap(self) -> int:
        """Return the exit status, or 0 for a process that has yet to end."""
        running, self._running = self._running, None
        if running is None:
            return 0
        with running[1] as connection:
            # The connection closes when the process ends.
            return os.waitstatus_to_exitcode(os.waitpid(running[0], 0)[1]) if connection.poll(KILL_WAIT) else 0


def _converge(resource: AnyResource, beside: Sequence[AnyResource], history: Recorder) -> bool:
    try:
        result = converge([*beside, resource], AT_BOOT, check_mode=False)
    except Exception as error:
        _log_failure(history, resource.name, error)
        return False
    for line in [*([step["summary"] for step in result["steps"]] or ["already as recorded"]), *result["warnings"]]:
        _log(resource.name, line)
    return True


def _log_failure(history: Recorder, subject: str, error: Exception) -> None:
    expected = isinstance(error, (FarfleetError, OSError))
    _log(subject, f"not restored: {error if expected else traceback.format_exc()}")
    # A failure among the steps has its entry already.
    if not (isinstance(error, FarfleetError) and "completed" in error.details):
        history.note(Ending.FAILED, f"{subject}: {cause_of(error)}")


def _log(subject: str, message: str) -> None:
    print(f"{subject}: {message}", flush=True)
