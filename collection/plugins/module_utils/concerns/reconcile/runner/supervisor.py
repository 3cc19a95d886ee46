"""Runs one attempt of a task and records how it ended. It outlives the runner that started it.

It waits for its order on standard input. The runner writes the attempt to the journal before it sends the order, so
no task runs unknown to the journal. One supervisor starts for each task, so this module imports little.
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import signal
import stat
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from . import processes

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
# The runner makes the outcome's file at this size, so that it can be filled in on a full disk.
OUTCOME_BYTES = 2048
# At shutdown the task may get its SIGTERM a moment before this process does.
SHUTDOWN_MARGIN = 0.05
LONGEST_WAIT = 3600.0

_libc = ctypes.CDLL(None)


class Order(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str]
    input: str
    dir: str
    # Each is a uid, a gid and further groups.
    user: Sequence[int]
    log_user: Sequence[int] | None
    cpus: Sequence[int]
    timeout: float | None
    log: str
    # The file for the AttemptOutcome.
    outcome: str
    # The command that removes the task's container, if it has one.
    cleanup: Sequence[str]


class AttemptOutcome(NamedTuple):
    """Its JSON is that of the journal's TaskEnded without the task's name, and is read as one."""

    began: float
    outcome: str
    exit_code: int | None
    reason: str
    at: float


def main() -> NoReturn:
    try:
        order = Order(**json.load(sys.stdin.buffer))
    except ValueError:
        os._exit(0)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *STOP_SIGNALS})
    _libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ended = AttemptOutcome(time.time(), *_attempt(order), time.time())
    _record(order.outcome, ended)
    processes.end_all(_remaining)
    if ended.outcome != "done":
        run_cleanup(order.cleanup)
    os._exit(0)


def run_cleanup(argv: Sequence[str]) -> None:
    """A container is no child of Docker's client, so ending the task's processes does not end it."""
    if argv:
        import subprocess  # Slow to import, and seldom needed.

        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=False)


def _attempt(order: Order) -> tuple[str, int | None, str]:
    """Return the outcome, the exit code and the reason."""
    try:
        task = _start(order, _open_log(order))
    except OSError as error:
        return "failed", None, f"could not start: {error.filename}: {error.strerror}"[:300]
    deadline = time.monotonic() + (order.timeout or float("inf"))
    while (left := deadline - time.monotonic()) > 0:
        caught = signal.sigtimedwait({signal.SIGCHLD, *STOP_SIGNALS}, min(left, LONGEST_WAIT))
        code = _reap().get(task)
        is_stopped = caught is not None and caught.si_signo in STOP_SIGNALS
        if is_stopped or (code and signal.sigtimedwait(STOP_SIGNALS, SHUTDOWN_MARGIN)):
            return "interrupted", None, "was interrupted"
        if code is not None:
            reason = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
            return ("failed", code, reason) if code else ("done", code, "")
    return "failed", None, f"timed out after {order.timeout:g} s"


def _start(order: Order, log: int) -> int:
    # Closed by a successful exec; otherwise it carries the error.
    errors, report = os.pipe()
    task = os.fork()
    if task == 0:
        try:
            _become_task(order, log)
        except OSError as error:
            os.write(report, json.dumps([error.errno, error.strerror, str(error.filename or "setting up")]).encode())
        finally:
            os._exit(127)
    os.close(report)
    with open(errors, "rb") as pipe:
        if failure := pipe.read():
            raise OSError(*json.loads(failure))
    return task


def _become_task(order: Order, log: int) -> None:
    os.setsid()
    # Pythons built for old systems, such as conda's, have no os.memfd_create.
    with open(_libc.memfd_create(b"input", 0), "w+b") as given:
        given.write(os.fsencode(order.input))
        given.seek(0)
        os.dup2(given.fileno(), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    if order.cpus:
        os.sched_setaffinity(0, order.cpus)
    uid, gid, *groups = order.user
    if uid != os.geteuid() and not order.cleanup:
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
    # The task dies with its supervisor, as nobody would record its result. Changing user clears this setting.
    _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ, *STOP_SIGNALS):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.chdir(order.dir)
    try:
        os.execvpe(order.argv[0], list(order.argv), order.env)
    except OSError as error:
        error.filename = order.argv[0]
        raise


def _open_log(order: Order) -> int:
    """The folder may be a user's, so root opens it with that user's rights, and follows no link."""
    path, name = os.path.split(order.log)
    flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
    with _acting_as(order.log_user), _umask(0o022):
        os.makedirs(path, 0o755, exist_ok=True)
        folder = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            log = os.open(name, flags | os.O_CREAT | os.O_EXCL, 0o640, dir_fd=folder)
            with suppress(PermissionError):
                os.fchown(log, *order.user[:2])
        except FileExistsError:
            log = os.open(name, flags, dir_fd=folder)
    found = os.fstat(log)
    if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
        raise OSError(errno.EINVAL, "Not a plain file", order.log)
    return log


@contextmanager
def _umask(mask: int) -> Iterator[None]:
    """The task inherits this process's umask, so it is put back."""
    inherited = os.umask(mask)
    try:
        yield
    finally:
        os.umask(inherited)


@contextmanager
def _acting_as(user: Sequence[int] | None) -> Iterator[None]:
    if not user or user[0] == os.geteuid():
        yield
        return
    own_gid, own_groups = os.getegid(), os.getgroups()
    os.setgroups(user[2:])
    os.setegid(user[1])
    os.seteuid(user[0])
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_gid)
        os.setgroups(own_groups)


def _reap() -> dict[int, int]:
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def _remaining() -> set[int]:
    """As a subreaper, this process inherits every orphan of the task, so with no child there is no descendant."""
    _reap()
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    return processes.descendants([os.getpid()])


def _record(path: str, outcome: AttemptOutcome) -> None:
    """On btrfs even overwriting needs free space, so on a full disk keep trying."""
    fields = {name: value for name, value in outcome._asdict().items() if value is not None}
    while True:
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as file:
                file.write(json.dumps(fields).encode().ljust(OUTCOME_BYTES))
                os.fsync(file.fileno())
            return
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or signal.sigtimedwait(STOP_SIGNALS, 1):
                return
