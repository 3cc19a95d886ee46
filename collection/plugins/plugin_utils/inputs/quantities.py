"""Reads times, amounts of memory and plain numbers as people write them.

Each function converts text, and returns any other value as it is, for a schema to check.
"""

import re
from decimal import Decimal
from typing import Any

from ...module_utils.core.errors import InvalidInput

DECIMAL_COMMA = "Write a number with a point and no separators, such as 1.5 or 1500."
_NUMBER = r"(?:[0-9]{1,30}(?:_[0-9]{3}){0,9}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:e[-+]?[0-9]{1,3})?"
_PLAIN = re.compile(rf"[-+]?{_NUMBER}")
_TIME_UNITS = {
    "d|days?": Decimal(86400),
    "h|hrs?|hours?": Decimal(3600),
    "m|mins?|minutes?": Decimal(60),
    "s|secs?|seconds?": Decimal(1),
    "ms": Decimal("0.001"),
}
_WITH_UNITS = re.compile("".join(rf"(?:({_NUMBER}) ?(?:{unit})(?![a-z]) ?)?" for unit in _TIME_UNITS))
# Slurm's forms: H:MM:SS, D-H:MM:SS and D-H:MM.
_CLOCK = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5]?[0-9])(?::([0-5]?[0-9](?:\.[0-9]{1,9})?))?")
_MEMORY = re.compile(rf"({_NUMBER}) ?([mgt])(i?)b?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def seconds(value: Any) -> Any:
    """`10m` gives what `600` does, a whole number, so that respelling a time does not change a plan's hash."""
    if not isinstance(value, str):
        return value
    text = _tidy(value)
    if _PLAIN.fullmatch(text):
        return number(text)
    parts = _CLOCK.fullmatch(text) or _WITH_UNITS.fullmatch(text)
    if not parts or not text:
        raise _unreadable(value, "a time", "Write seconds as a number, or a time such as 90m, 1h30m or 01:30:00.")
    if ":" in text and not parts[1] and not parts[4]:
        first, second = int(parts[2]), int(parts[3])
        raise InvalidInput(
            f"{value!r} could be hours and minutes, or minutes and seconds",
            remedy=f"Write {first}h{second}m or {first}m{second}s.",
        )
    total = sum(Decimal(part or 0) * unit for part, unit in zip(parts.groups(), _TIME_UNITS.values(), strict=False))
    return int(total) if total == int(total) else float(total)


def gigabytes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = _tidy(value)
    if _PLAIN.fullmatch(text):
        return number(text)
    parts = _MEMORY.fullmatch(text)
    if not parts:
        raise _unreadable(value, "an amount of memory", "Write gigabytes as a number, or as 24GB, 22GiB or 500MB.")
    return float(Decimal(parts[1]) * (1024 if parts[3] else 1000) ** ("mgt".index(parts[2]) + 2) / 10**9)


def number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = _tidy(value)
    if not _PLAIN.fullmatch(text):
        raise _unreadable(value, "a number", "Write a plain number, with no unit.")
    return float(text) if "." in text or "e" in text else int(text)


def flag(value: Any) -> Any:
    return _FLAGS.get(_tidy(value), value) if isinstance(value, str) else value


def _tidy(text: str) -> str:
    return " ".join(text.lower().split())


def _unreadable(value: str, kind: str, remedy: str) -> InvalidInput:
    if re.search("[0-9],[0-9]", value):
        return InvalidInput(f"the comma in {value!r:.80} could mark decimals or thousands", remedy=DECIMAL_COMMA)
    return InvalidInput(f"{value!r:.80} is not {kind}", remedy=remedy)
