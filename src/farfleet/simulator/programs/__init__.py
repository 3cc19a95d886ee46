"""Stand-in programs. Each is a module with `main(argv, root) -> int`; `argv` leaves out the program's name."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from pathlib import Path


def run(name: str, argv: list[str]) -> int:
    status: int = import_module(f"{__name__}.{name.replace('-', '_')}").main(argv, Path(os.environ["FARFLEET_ROOT"]))
    return status


def fail(message: object, status: int = 1) -> int:
    """Print an error, and return the exit status."""
    print(message, file=sys.stderr)
    return status
