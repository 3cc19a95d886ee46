"""Writes plan files on the controller."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..module_utils.host import write_atomically
from ._base import FarfleetAction


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        files = self.arguments()["files"]
        store(self, files)
        return {"changed": bool(files), "paths": list(files)}


def store(action: FarfleetAction, files: Mapping[str, str]) -> None:
    if not action._task.check_mode:
        for path, text in files.items():
            write_atomically(Path(path), text.encode())
