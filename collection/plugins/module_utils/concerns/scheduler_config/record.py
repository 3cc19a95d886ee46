"""Which file farfleet keeps for a scheduler, and the text that it replaced."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ...core.errors import FarfleetError
from ...core.host import Host
from ...core.store import StateFile

STATE = StateFile("scheduler_config")


@dataclass(frozen=True)
class FileRecord:
    # The module's options, with `path` filled in.
    options: Mapping[str, Any]
    replaced: str | None

    @property
    def path(self) -> str:
        return str(self.options["path"])


def load(host: Host) -> FileRecord | None:
    document = STATE.load(host)
    if document and not {"format", "path"} <= set(document.get("options") or ()):
        raise FarfleetError("the record is damaged", where=STATE.path, remedy="Move it aside and run again.")
    return FileRecord(document["options"], document.get("replaced")) if document else None


def save(host: Host, record: FileRecord | None) -> None:
    STATE.save(host, asdict(record) if record else {})
