"""Errors by kind. The kind tells a caller whether trying again can help."""

from __future__ import annotations

import errno
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .caller import advice
from .json_value import JsonValue

_FREE_SPACE = "Free some space on that disk, and run again."
_CHECK_PATH = "Check the path and the folders above it, and run again."
_REMEDY_BY_ERRNO = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EROFS: "Mount that file system for writing, and run again.",
    errno.EISDIR: "Move that folder aside or name a file instead, and run again.",
    **dict.fromkeys([errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG], _CHECK_PATH),
}
_SYSTEM_REMEDY = "Look in `dmesg` for a failing disk or an exhausted limit, and run again."
CHECK_LOGIN = "Check that `ansible HOST --become -m ping` works for that host, and run again."
CHECK_VARIABLES = "Check the host's variables and templates with `farfleet validate`, and run again."
CHECK_ANSIBLE = "Check the variables with `farfleet validate`, and the login with `ansible HOST --become -m ping`."


def placed(where: str, text: str) -> str:
    return f"{where}: {text}" if where else text


@dataclass(frozen=True)
class Failure(JsonValue):
    """An error as a value, to pass around and compare. `str` words it for people."""

    kind: str
    where: str
    cause: str
    # Empty only where `cause` holds whole errors, each with its own remedy. See Relayed.
    remedy: str
    # See NodeFault.
    is_node_fault: bool = False

    def __str__(self) -> str:
        located = placed(self.where, self.cause)
        return f"{located.rstrip('.')}. {self.remedy}" if self.remedy else located

    @property
    def is_refusal(self) -> bool:
        return self.kind == Refused.kind

    @property
    def blames_declaration(self) -> bool:
        return self.kind == InvalidInput.kind and not self.is_node_fault

    def on(self, host: str) -> Failure:
        """Name the host first, where one message tells of several."""
        return (
            self
            if self.where.partition(":")[0] == host
            else replace(self, where=f"{host}: {self.where}".removesuffix(": "))
        )

    def as_error(self) -> FarfleetError:
        error = FarfleetError(self.cause, remedy=self.remedy, where=self.where)
        error.kind, error.is_node_fault = self.kind, self.is_node_fault
        return error


class FarfleetError(Exception):
    """A failure that a user can act on: where it is, what caused it and what to do."""

    kind = "failed"
    is_node_fault = False

    def __init__(self, cause: str, *, remedy: str, where: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.where = where
        # Extra return values for the failed task.
        self.details: dict[str, Any] = {}

    def __str__(self) -> str:
        return str(self.failure)

    @property
    def failure(self) -> Failure:
        return Failure(self.kind, self.where, self.cause, self.remedy, self.is_node_fault)

    def as_result(self) -> dict[str, Any]:
        error = {"kind": self.kind, "where": self.where, "cause": self.cause, "remedy": self.remedy}
        return {"changed": False, **self.details, "failed": True, "msg": str(self), "error": error}


class Relayed(FarfleetError):
    """Passes on farfleet's own errors, already worded. Each has its remedy in it, so this adds none."""

    def __init__(self, *errors: object, where: str = "", kind: str = FarfleetError.kind) -> None:
        super().__init__("\n".join(map(str, errors)), remedy="", where=where)
        self.kind = kind


class InvalidInput(FarfleetError):
    """The declaration is wrong, or wrong for this hardware."""

    kind = "invalid_input"


class NodeFault(InvalidInput):
    """One node is not as the declaration takes it to be: a card is gone, say, or a file of its own is broken.

    The declaration may be right for every other node, so a run can skip this one.
    """

    is_node_fault = True


class InvalidInputs(Relayed, InvalidInput):
    """Several faults found in one pass, one to a line."""

    def __init__(self, errors: Sequence[FarfleetError]) -> None:
        super().__init__(*errors, kind=InvalidInput.kind)
        self.errors = tuple(errors)


class Unsupported(FarfleetError):
    """The node lacks a driver, a program or a feature."""

    kind = "unsupported"


class NoPermission(FarfleetError):
    kind = "no_permission"


class Refused(FarfleetError):
    """The change would harm work, or needs an opt-in that was not given."""

    kind = "refused"


class Locked(FarfleetError):
    """Another run is changing this node."""

    kind = "locked"


class Damaged(FarfleetError):
    """A file that farfleet keeps on the node cannot be read."""


class RebootRequired(FarfleetError):
    """The change is staged and takes effect at the next boot, so it is not rolled back."""

    kind = "reboot_required"


class NotConverged(FarfleetError):
    """Every step reported success, yet the node still differs."""

    kind = "not_converged"


def _from_missing_library(error: ModuleNotFoundError) -> FarfleetError:
    library = str(error.name).partition(".")[0]
    remedy = f"Run `pip install {library}` for the Python that runs farfleet."
    if library in ("numpy", "ortools"):
        remedy = (
            "Planning needs numpy and ortools. Install them with pip or, for a node that pulls, set `plan` and commit "
            "the file from `farfleet plan -i INVENTORY --out FILE`."
        )
    return Unsupported(f"the Python library {library} is not installed", remedy=remedy)


def explained(error: FarfleetError | OSError | ModuleNotFoundError) -> FarfleetError:
    """Give a place and a remedy to the errors of Python's own that a user can put right."""
    if isinstance(error, FarfleetError):
        return error
    if isinstance(error, ModuleNotFoundError):
        return _from_missing_library(error)
    cause, where = error.strerror or str(error), str(error.filename or "")
    if isinstance(error, PermissionError):
        how = advice(playbook="run as root, with `become: true`", command="run the command with `sudo`")
        remedy = f"Check who may use the file, or {how}."
        return NoPermission(cause, where=where, remedy=remedy)
    return FarfleetError(cause, where=where, remedy=_REMEDY_BY_ERRNO.get(error.errno or 0, _SYSTEM_REMEDY))


def newer_format(version: int, where: str) -> Unsupported:
    return Unsupported(f"format version {version} comes from a newer farfleet", where=where, remedy="Upgrade farfleet.")


def failure_in(result: Mapping[str, Any]) -> Failure | None:
    """Return why a module failed, also where it crashed or did not start."""
    if not result.get("failed"):
        return None
    if "error" in result:
        return Failure.from_json(result["error"])
    cause = " ".join(str(result.get(key, "")) for key in ("msg", "module_stderr")).strip()
    return FarfleetError(cause, remedy=CHECK_ANSIBLE).failure


def error_of_task(result: Mapping[str, Any], where: str = "") -> FarfleetError:
    """Return the message of a task that failed. If the failure is Ansible's and not farfleet's, add a remedy."""
    message = str(result.get("msg", "")).strip()
    if "error" in result:
        return Relayed(message, where=where, kind=result["error"]["kind"])
    return FarfleetError(message, where=where, remedy=CHECK_LOGIN if result.get("unreachable") else CHECK_ANSIBLE)
