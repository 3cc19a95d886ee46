"""Waits for a scheduler to catch up."""

from __future__ import annotations

import time
from collections.abc import Callable

POLL_SECONDS = 0.5


def wait_for(obstacles: Callable[[], list[str]], timeout: float, poll: float = POLL_SECONDS) -> list[str]:
    """Poll until nothing is in the way, and return what still is when the time is up."""
    deadline = time.monotonic() + timeout
    while (remaining := obstacles()) and time.monotonic() < deadline:
        time.sleep(poll)
    return remaining
