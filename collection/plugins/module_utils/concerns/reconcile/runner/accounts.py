"""Who runs a task, and where."""

from __future__ import annotations

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ....core.caller import advice
from ....core.errors import FarfleetError, InvalidInput, InvalidInputs, NoPermission
from ....core.host import Host
from .specs import TaskSpec

MOST_FAULTS = 10


def login_user(host: Host, remote_user: str | None = None) -> str:
    """Return the user who logged in, even under sudo or `become`."""
    if os.geteuid() == 0:
        for candidate in (os.environ.get("SUDO_USER"), host.read("/proc/self/loginuid"), remote_user):
            with suppress(InvalidInput):
                if candidate:
                    return account(candidate).pw_name
    return str(os.geteuid())


def account(user: str) -> pwd.struct_passwd:
    """Look up a name or a number."""
    with suppress(KeyError):
        return pwd.getpwnam(user)
    with suppress(KeyError, ValueError, OverflowError):
        return pwd.getpwuid(int(user))
    if user == str(os.geteuid()):
        # As in a container that was started with a bare uid.
        return pwd.struct_passwd((user, "", os.geteuid(), os.getegid(), "", os.environ.get("HOME", "/"), "/bin/sh"))
    raise InvalidInput(f"this node has no user {user!r}", remedy="Create the user, or correct the task's `user`.")


def account_of(spec: TaskSpec) -> pwd.struct_passwd:
    found = account(spec.user or spec.login)
    if os.geteuid() not in (0, found.pw_uid):
        remedy = advice(playbook="Use `become: true`.", command="Use `sudo`, or remove the task's `user`.")
        raise NoPermission(f"only root can run a task as {found.pw_name}", remedy=remedy)
    return found


def credentials(user: pwd.struct_passwd) -> list[int]:
    """Return the uid, the gid and every group."""
    return [user.pw_uid, user.pw_gid, *os.getgrouplist(user.pw_name, user.pw_gid)]


def directory_of(spec: TaskSpec, user: pwd.struct_passwd) -> str:
    if spec.dir is None:
        return user.pw_dir if os.path.isdir(user.pw_dir) else "/"
    return str(Path(user.pw_dir, "." + spec.dir[1:] if (spec.dir + "/").startswith("~/") else spec.dir))


def require_runnable(specs: Mapping[str, TaskSpec]) -> None:
    faults: list[FarfleetError] = []
    for name, spec in {(spec.user, spec.login, spec.dir): (name, spec) for name, spec in specs.items()}.values():
        try:
            check(spec)
        except FarfleetError as error:
            error.where = f"task {name!r}"
            faults.append(error)
    if faults:
        raise faults[0] if len(faults) == 1 else InvalidInputs(faults[:MOST_FAULTS])


def check(spec: TaskSpec) -> None:
    directory = directory_of(spec, account_of(spec))
    # Root may not see into a home on NFS, where the user can.
    with suppress(PermissionError):
        if not Path(directory).is_dir():
            raise InvalidInput(f"there is no directory {directory}", remedy="Create it, or correct the task's `dir`.")
