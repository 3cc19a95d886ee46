"""Gives a cause and a remedy where a node sent no result."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from ...module_utils.core.errors import FarfleetError, Unsupported

OLDEST_PYTHON = (3, 9)
LONGEST_QUOTE = 300
TRACEBACK = "Traceback (most recent call last):"
# A shell reports a signal as this plus its number.
SHELL_SIGNALS = 128
SHELL_CANNOT_RUN = (126, 127)
RUN_AGAIN = "The next run starts from what is on the node."
CHOOSE_PYTHON = (
    f"Install Python {OLDEST_PYTHON[0]}.{OLDEST_PYTHON[1]} or later on the node, "
    "and name it in `ansible_python_interpreter`."
)


class Crashed(FarfleetError):
    """The agent, or the module that starts it, ended without a result."""

    kind = "crashed"


@dataclass(frozen=True)
class Ended:
    """How a process on the node ended."""

    status: int
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        """Under a terminal, which ssh may give the process, errors arrive on stdout too."""
        return f"{self.stdout}\n{self.stderr}"

    @property
    def killed_by(self) -> signal.Signals | None:
        number = -self.status if self.status < 0 else self.status - SHELL_SIGNALS
        return next((each for each in signal.Signals if each == number), None)


def old_python(python: str, version: Sequence[int]) -> FarfleetError:
    cause = f"the node's Python is {'.'.join(map(str, version))}, which is too old for farfleet"
    return Unsupported(cause, where=python, remedy=CHOOSE_PYTHON)


def agent_crash(ended: Ended) -> FarfleetError:
    return _crash("farfleet's agent on the node", ended)


def module_failure(python: str, ended: Ended) -> FarfleetError:
    # The program that the shell cannot run may also be sudo.
    if ended.status in SHELL_CANNOT_RUN and any(PurePath(word).name in ended.output for word in python.split()):
        cause = f"the node cannot run this Python ({_last_line(ended.output)})"
        return Unsupported(cause, where=python, remedy=CHOOSE_PYTHON)
    return _crash("the module that starts farfleet's agent", ended)


def _crash(process: str, ended: Ended) -> Crashed:
    if ended.killed_by is signal.SIGKILL:
        remedy = f"Look for an out-of-memory kill in `journalctl --dmesg` on the node, and run again. {RUN_AGAIN}"
        return Crashed(f"{process} was killed by SIGKILL", remedy=remedy)
    if ended.killed_by:
        remedy = f"Look for a driver fault, or for who stopped it, in the node's journal, and run again. {RUN_AGAIN}"
        return Crashed(f"{process} was killed by {ended.killed_by.name}", remedy=remedy)
    if TRACEBACK in ended.output:
        exception, place = _exception(ended.output)
        return Crashed(f"{process} crashed with {exception}{place}", remedy=_remedy(exception))
    said = _last_line(ended.stderr) or _last_line(ended.stdout)
    cause = f"{process} exited with status {ended.status} and no result"
    remedy = "Check `ansible_python_interpreter`, `become` and the shell's start-up files. -vvv shows all the output."
    return Crashed(f"{cause}, after printing {said!r}" if said else cause, remedy=remedy)


def _remedy(exception: str) -> str:
    if "MemoryError" in exception or "Cannot allocate memory" in exception:
        return f"Free some memory on the node, and run again. {RUN_AGAIN}"
    if re.search("No space left|Disk quota|Read-only file system|No usable temporary", exception):
        return "Make room in the node's temporary folder, or set TMPDIR to a writable one, and run again."
    return f"Run again with -vvv to see the traceback, and report it to farfleet's maintainers. {RUN_AGAIN}"


def _exception(output: str) -> tuple[str, str]:
    """Return the last traceback's exception, and words for where it was raised."""
    last = output.rpartition(TRACEBACK)[2]
    exception = re.search(r"^\S.*", last, re.MULTILINE)
    frames = re.findall(r'^  File "(?:.*/)?(.+)", line (\d+)', last, re.MULTILINE)
    place = " (in {}, line {})".format(*frames[-1]) if frames else ""
    return _last_line(exception[0]) if exception else "an exception", place


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:LONGEST_QUOTE]
