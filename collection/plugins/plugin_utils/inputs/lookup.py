"""Finds the files that a declaration names by a relative path."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...module_utils.core.errors import InvalidInput


def project_folders(inventory_dir: Path | None, playbooks: Sequence[Path] = ()) -> list[Path]:
    """Return the folders to search, in order."""
    folders = [playbook.parent for playbook in playbooks if playbook.is_file()]
    folders.append(Path.cwd())
    if inventory_dir:
        folders += [inventory_dir, inventory_dir.absolute().parent]
    return list(dict.fromkeys(folder.absolute() for folder in folders))


def find_in(folders: Sequence[Path], name: str) -> Path:
    wanted = Path(name).expanduser()
    for folder in folders:
        for candidate in (folder / "files" / wanted, folder / wanted):
            if candidate.exists():
                return candidate
    searched = "" if wanted.is_absolute() else f" It was sought in {', '.join(map(str, folders))}."
    raise InvalidInput("there is no such file on the controller", where=name, remedy=f"Check the path.{searched}")
