"""Whether the `farfleet` command or a playbook runs this code. A remedy must name what that caller can set."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

# Not a ContextVar, because the runner's threads raise errors too.
_is_command = False


@contextmanager
def on_command_line() -> Iterator[None]:
    global _is_command
    before, _is_command = _is_command, True
    try:
        yield
    finally:
        _is_command = before


def advice(*, playbook: str, command: str) -> str:
    """Return the wording for the present caller."""
    return command if _is_command else playbook
