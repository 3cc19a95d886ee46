"""What the processes of one run share. Ansible runs each host's action in a fork of its own."""

import fcntl
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..ansible_adapter.action import as_json, run_folder


@contextmanager
def turn(key: str) -> Iterator[dict[str, Any]]:
    """Let the forks in one at a time, and keep the notes that one writes for the next."""
    with (run_folder() / f"farfleet-{key}.json").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        stored = file.read() or "{}"
        notes = json.loads(stored)
        try:
            yield notes
        finally:
            if (text := as_json(notes)) != stored:
                file.truncate(0)
                file.write(text)


def once(key: str, make: Callable[[], Any]) -> Any:
    """Return a JSON value that the first fork to ask for it makes."""
    with turn(key) as notes:
        if "value" not in notes:
            notes["value"] = make()
        return notes["value"]
