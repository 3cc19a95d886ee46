"""A file of JSON lines that only grows: a header, then events. A line counts once it is whole."""

from __future__ import annotations

import json
import os
import secrets
import shlex
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote

from ....core.errors import Damaged, newer_format
from ....core.host import open_or_create, write_atomically
from ....core.shapes import WrongShape, require_shape
from .shapes import LINES

VERSION = 1
# Covers the header's random id, by which a reader notices that the file was replaced.
PREFIX_BYTES = 48
HEADER = "plan"
LENGTH_BYTES = 96
_EVENTS = set(LINES) - {HEADER}

Taken = TypeVar("Taken")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name into an error from a write or a sync, which would have none."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def overwrite(path: Path, text: str, size: int) -> None:
    """Fill a file of a fixed size. Once it exists, that works on most full disks."""
    with naming(path), open(open_or_create(path, os.O_WRONLY), "wb") as file:
        file.write(text.encode()[:size].ljust(size))


class Journal:
    """A writer must hold the batch's lock, and must have read the journal to its end.

    A journal that has lost its last lines looks like an earlier one, and finished tasks would run again. So a second
    file says how much of it is known to have reached the disk.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._is_synced = path, True
        self._length_path = path.with_suffix(".length")
        # The header's; empty while there is no journal.
        self.id = ""
        self._prefix, self._offset, self._lines, self._checksum = b"", 0, 0, 0
        self._changed_at = 0

    def read(self, take: Callable[[dict[str, Any]], Taken]) -> Iterator[Taken]:
        """Yield what `take` makes of each line that is new since the last call. In a new file, the header is first."""
        try:
            yield from self._read(take)
        except Damaged:
            # So that the next call fails as well, unless the file has been put right.
            self._prefix = b""
            raise

    def _read(self, take: Callable[[dict[str, Any]], Taken]) -> Iterator[Taken]:
        # This is read first, because it is written last.
        known = {self.id: self._offset} if self._prefix else self._synced_length()
        try:
            with self.path.open("rb") as file:
                prefix = file.read(PREFIX_BYTES)
                if prefix != self._prefix or not prefix or self._is_edited(file):
                    self._prefix, self._offset, self._lines, self._checksum = prefix, 0, 0, 0
                file.seek(self._offset)
                *lines, _torn = file.read().split(b"\n")
                self._changed_at = os.fstat(file.fileno()).st_mtime_ns
        except FileNotFoundError as error:
            if self.id or (known and self._synced_length()):
                raise self._damaged("the journal is missing") from error
            return
        except IsADirectoryError as error:
            raise self._damaged("the journal is a folder") from error
        for line in lines:
            yield self._take(line, take)
        if not self._lines:
            raise self._damaged("the journal is cut off in its first line")
        if self._offset < known.get(self.id, 0):
            remedy = f"To go on from what is left, delete {self._length_path}; tasks that ended later then run again."
            raise Damaged(f"the journal is cut off after line {self._lines}", where=str(self.path), remedy=remedy)

    def is_replaced(self, journal_id: str) -> bool:
        """True if the file is no longer the one with this id. Any thread may ask."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            return journal_id.encode() not in file.read(2 * PREFIX_BYTES)
        return True

    def _is_edited(self, file: BinaryIO) -> bool:
        """A writer only adds to the file, so what was read is compared only if it has changed and not grown."""
        status = os.fstat(file.fileno())
        if status.st_size > self._offset or (status.st_size, status.st_mtime_ns) == (self._offset, self._changed_at):
            return False
        file.seek(0)
        return zlib.crc32(file.read(self._offset)) != self._checksum

    def append(self, event: Mapping[str, Any]) -> None:
        """Write an event whole or not at all. It then outlasts a kill, and after `sync` a power cut too."""
        line = json.dumps(event).encode() + b"\n"
        with naming(self.path), self.path.open("r+b", buffering=0) as file:
            try:
                file.truncate(self._offset)
                file.seek(self._offset)
                while line:
                    line = line[file.write(line) :]
                self._is_synced = False
            except OSError:
                file.truncate(self._offset)
                raise

    def sync(self) -> None:
        if not self._is_synced:
            with naming(self.path), self.path.open("rb") as file:
                os.fdatasync(file.fileno())
            self._is_synced = True
            self._note_length(self.id, self._offset)

    def replace(self, header: Mapping[str, Any]) -> None:
        fields = {"version": VERSION, "id": secrets.token_hex(16), "event": HEADER, **header}
        line = json.dumps(fields).encode() + b"\n"
        write_atomically(self.path, line)
        self._note_length(fields["id"], len(line))

    def _note_length(self, journal_id: str, length: int) -> None:
        """It may lag or be lost without harm, so it is overwritten in place and never synced."""
        text = json.dumps({"version": VERSION, "id": journal_id, "bytes": length})
        with suppress(OSError):
            overwrite(self._length_path, text, LENGTH_BYTES)

    def _synced_length(self) -> dict[str, int]:
        """Return it under the id of the journal that it was noted for."""
        with suppress(OSError, ValueError):
            require_shape(noted := json.loads(self._length_path.read_bytes()), {"id": str, "bytes": int})
            return {noted["id"]: noted["bytes"]}
        return {}

    def _take(self, line: bytes, take: Callable[[dict[str, Any]], Taken]) -> Taken:
        try:
            fields = json.loads(line)
            if not self._lines:
                require_shape(fields, {"version": int})
                if fields["version"] > VERSION:
                    raise newer_format(fields["version"], str(self.path))
            require_shape(fields, {"event": _EVENTS if self._lines else {HEADER}})
            require_shape(fields, LINES[fields["event"]])
            taken = take(fields)
        except (ValueError, KeyError, TypeError) as error:
            detail = f" ({error})" if isinstance(error, WrongShape) else ""
            raise self._damaged(f"this line of the journal is damaged{detail}", f":{self._lines + 1}") from error
        self.id = self.id if self._lines else fields["id"]
        self._offset += len(line) + 1
        self._lines += 1
        self._checksum = zlib.crc32(line + b"\n", self._checksum)
        return taken

    def _damaged(self, cause: str, line: str = "") -> Damaged:
        folder = self.path.parent
        return Damaged(
            cause,
            where=f"{self.path}{line}",
            remedy="Restore the file from a backup. Or, to run this node's tasks again, end them on the node with "
            f"`farfleet cancel --workload {shlex.quote(unquote(folder.name))}`, and delete {folder}.",
        )
