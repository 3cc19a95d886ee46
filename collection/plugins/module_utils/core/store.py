"""Versioned JSON documents that farfleet keeps on a node."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .errors import Damaged, FarfleetError, newer_format
from .host import Host
from .shapes import Shape, require_shape

STATE_DIR = "/var/lib/farfleet"


@dataclass(frozen=True)
class StateFile:
    name: str
    version: int = 1
    mode: int = 0o644
    folder: str = STATE_DIR

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}.json"

    def load(self, host: Host, shape: Shape = dict) -> dict[str, Any]:
        """Return the document without its version; a missing one is empty."""
        try:
            text = host.read(self.path)
            if text is None:
                return {}
            document: dict[str, Any] = json.loads(text)
            version = int(document.pop("version"))
            if version <= self.version:
                require_shape(document, shape)
        except (ValueError, KeyError, TypeError, AttributeError, IsADirectoryError, FarfleetError) as error:
            raise Damaged(
                f"this is not a farfleet state file ({error.cause if isinstance(error, FarfleetError) else error})",
                where=self.path,
                remedy="Restore it from a backup, or move it aside and run again.",
            ) from error
        if version > self.version:
            raise newer_format(version, self.path)
        return document

    def load_if_sound(self, host: Host, shape: Shape) -> dict[str, Any]:
        """For a file that can be made again: a damaged one is empty too, and the next `save` replaces it."""
        try:
            return self.load(host, shape)
        except Damaged:
            return {}

    @contextmanager
    def parsing(self, subject: str, remedy: str) -> Iterator[None]:
        """Report a missing key or a wrong type in the document as damage to `subject`."""
        try:
            yield
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise Damaged(f"{subject} is damaged ({error!r})", where=self.path, remedy=remedy) from error

    def save(self, host: Host, document: Mapping[str, Any]) -> None:
        """Store the document, unless the file holds it already. An empty one leaves no file."""
        if document:
            text = json.dumps({**document, "version": self.version}, indent=1, sort_keys=True) + "\n"
            if host.read_leniently(self.path) != text:
                host.write(self.path, text, mode=self.mode)
        elif host.read_leniently(self.path) is not None:
            host.remove(self.path)
