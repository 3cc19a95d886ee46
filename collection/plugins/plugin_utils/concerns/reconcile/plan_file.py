"""The file in which a pool's plan is kept, in Git."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....module_utils.concerns.reconcile.plans.plan import VERSION
from ....module_utils.concerns.reconcile.plans.share import PoolPlan
from ....module_utils.core.errors import InvalidInput, Refused, newer_format
from ....module_utils.core.host import make_folders, write_atomically
from ...inputs import schemas
from ...inputs.documents import read_document


def path_of(declaration: Mapping[str, Any], find_file: Callable[[str], Path], folders: Sequence[Path]) -> Path | None:
    """A file that does not exist yet goes in the folder that the manifest's path is relative to."""
    if "plan" not in declaration:
        return None
    name, manifest = declaration["plan"], declaration["workload"]
    try:
        return find_file(name)
    except InvalidInput:
        relative = isinstance(manifest, str) and not Path(manifest).is_absolute()
        home = next((folder for folder in folders if relative and (folder / manifest).exists()), folders[0])
        return home / Path(name).expanduser()


def read(path: Path) -> PoolPlan | None:
    if not path.exists():
        return None
    document = read_document(path)
    version = document.data.get("version") if isinstance(document.data, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise newer_format(version, str(path))
    if faults := schemas.faults("pool_plan", document.data, document.locate):
        raise InvalidInput(
            f"this is not a pool's plan: {faults[0].cause}",
            where=faults[0].where,
            remedy="Restore the file from Git, or delete it to plan afresh.",
        )
    return PoolPlan.from_json(document.data)


def checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""


def replace(path: Path, text: str, checksum_as_read: str) -> None:
    """Two runs with `--limit` may have no host in common. This file is then all that can tell one of the other."""
    make_folders(path.parent)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        # Some network file systems cannot lock a folder. The comparison alone still leaves only an instant.
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX)
        if checksum(path) not in (checksum_as_read, hashlib.sha256(text.encode()).hexdigest()):
            raise Refused(
                "another run has changed this plan since this run read it",
                where=str(path),
                remedy="Run again. No task was handed over.",
            )
        write_atomically(path, text.encode())
    finally:
        os.close(folder)


def render(plan: PoolPlan) -> str:
    return json.dumps(plan.to_json(), indent=1, sort_keys=True) + "\n"
