"""Refuses a change that the node could not record, because a disk is full or read-only."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.converge import Check
from ..core.errors import Failure, Refused
from ..core.host import KERNEL_DIRS, Host, write_atomically
from ..core.steps import Step
from ..core.store import STATE_DIR
from ..system.systemd import UNIT_DIR
from ..transport import bundle
from ..transport.stored import AGENTS_DIR

BLOCK = 4096
TRIAL_FILE = f"{STATE_DIR}/.trial"
MAKE_ROOM = "Free some space there, and run again."
MAKE_WRITABLE = "Mount it for writing, and run again. If it became read-only by itself, `dmesg` says why."
REMEDIES = {errno.ENOSPC: MAKE_ROOM, errno.EDQUOT: MAKE_ROOM, errno.EROFS: MAKE_WRITABLE}


@dataclass(frozen=True)
class Room:
    """What a run needs on a disk. By default, enough for its records and the drafts that replace them."""

    size: int = 64 * BLOCK
    files: int = 16


@dataclass
class StateDisk(Check[None]):
    """A run with nothing to change is never refused."""

    host: Host
    name = "disks"

    def observe(self) -> None:
        return None

    def refusal(self, observed: None, steps: Sequence[Step]) -> Failure | None:
        needs = {STATE_DIR: room_for_state(self.host)}
        needs |= {path: Room() for step in steps for path in _written_by(step) if path not in needs}
        shortages = (_shortage(self.host.path(path), path, room) for path, room in needs.items())
        return next(filter(None, shortages), None) or (None if self.host.read_only else self._failed_trial())

    def _failed_trial(self) -> Failure | None:
        """Only a write shows a quota, or a disk that has failed."""
        try:
            write_atomically(self.host.path(TRIAL_FILE), bytes(BLOCK))
            self.host.path(TRIAL_FILE).unlink()
        except OSError as error:
            remedy = REMEDIES.get(error.errno or 0, "Make it writable for the user that farfleet runs as.")
            return Refused(f"a test write failed ({error.strerror})", where=TRIAL_FILE, remedy=remedy).failure
        return None


def room_for_state(host: Host) -> Room:
    if host.path(f"{AGENTS_DIR}/{bundle.digest()}").is_dir():
        return Room()
    # Each of the agent's files is stored as source and compiled, in whole blocks.
    sources = bundle.files().values()
    return Room(Room.size + sum(3 * len(source) + BLOCK for source in sources), Room.files + 3 * len(sources))


def _written_by(step: Step) -> list[str]:
    """Return the files or folders on a disk that a step changes."""
    if step.target.startswith("farfleet-") and step.target.endswith((".service", ".timer")):
        return [UNIT_DIR]
    return [path for path in step.target.split(", ") if path.startswith("/") and not path.startswith(KERNEL_DIRS)]


def _shortage(path: Path, where: str, room: Room) -> Failure | None:
    disk = os.statvfs(next(each for each in (path, *path.parents) if os.path.exists(each)))
    # As `df` counts. The blocks that are kept for root are for the system to recover with.
    free = disk.f_bavail * disk.f_frsize
    if disk.f_flag & os.ST_RDONLY:
        cause, remedy = "its disk is read-only", MAKE_WRITABLE
    # Some file systems have no fixed size or number of files, and report 0.
    elif disk.f_blocks and free < room.size:
        cause, remedy = f"its disk is full ({free // 1024} KiB free, {room.size // 1024} KiB needed)", MAKE_ROOM
    elif disk.f_files and disk.f_favail < room.files:
        cause, remedy = f"its disk is full ({disk.f_favail} inodes free, {room.files} needed)", MAKE_ROOM
    else:
        return None
    return Refused(cause, where=where, remedy=remedy).failure
