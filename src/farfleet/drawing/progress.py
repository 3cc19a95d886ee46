"""Shows how far a long search has got, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import Progress

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LINES = 5.0


@contextmanager
def planning_progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a callback for the planner's options: a bar on a terminal, and an occasional line in a log."""
    if sys.stderr.isatty():
        columns = Progress.get_default_columns()[:-1]
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task, shown_from = bar.add_task("", total=1, visible=False), time.monotonic() + _QUIET_SECONDS
            yield lambda stage, done: bar.update(
                task, description=f"Planning: {stage}", completed=done, visible=time.monotonic() >= shown_from
            )
        return
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def log(stage: str, done: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            # A closed pipe must not end the search.
            with suppress(OSError):
                print(f"Planning: {stage}, {done:.0%}", file=sys.stderr)

    yield log
