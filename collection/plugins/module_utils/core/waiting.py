"""Polls with a deadline."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

POLL_SECONDS = 0.5

Obstacles = TypeVar("Obstacles")


def wait_for(obstacles: Callable[[], Obstacles], timeout: float, poll: float = POLL_SECONDS) -> Obstacles:
    """Poll until `obstacles` returns something empty or false, or the time is up. Return its last answer."""
    deadline = time.monotonic() + timeout
    while (remaining := obstacles()) and time.monotonic() < deadline:
        time.sleep(poll)
    return remaining
