"""A file of JSON lines that only grows: a header, then events. A line counts once it is whole."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ....core.errors import FarfleetError, newer_format
from ....core.host import write_atomically

VERSION = 1
# Covers the header's random id, by which a reader notices that the file was replaced.
PREFIX_BYTES = 48
HEADER = "plan"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name into an error from a write or a sync, which would have none."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


class Journal:
    """A writer must hold the batch's lock, and must have read the journal to its end."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_synced = path, True
        self._prefix, self._offset, self._lines = b"", 0, 0

    def read(self) -> list[dict[str, Any]]:
        """Return what is new since the last call. In a new file, that starts with the header."""
        try:
            with self.path.open("rb") as file:
                prefix = file.read(PREFIX_BYTES)
                if prefix != self._prefix:
                    self._prefix, self._offset, self._lines = prefix, 0, 0
                file.seek(self._offset)
                *lines, _torn = file.read().split(b"\n")
        except FileNotFoundError:
            return []
        return [self._parse(line) for line in lines]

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

    def replace(self, header: Mapping[str, Any]) -> None:
        line = {"version": VERSION, "id": secrets.token_hex(16), "event": HEADER, **header}
        write_atomically(self.path, json.dumps(line).encode() + b"\n")

    def _parse(self, line: bytes) -> dict[str, Any]:
        try:
            event: dict[str, Any] = json.loads(line)
            version = event["version"] if self._lines == 0 else event["event"] and VERSION
            is_newer = version > VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise FarfleetError(
                "this line of the journal is damaged",
                where=f"{self.path}:{self._lines + 1}",
                remedy="Restore the file from a backup. Moving it aside runs this node's tasks again.",
            ) from error
        if is_newer:
            raise newer_format(version, str(self.path))
        self._offset += len(line) + 1
        self._lines += 1
        return event
