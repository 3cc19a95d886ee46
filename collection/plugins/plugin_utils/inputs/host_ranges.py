"""Counts the hosts that a pattern such as `n[1:40]` stands for, without expanding it."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from string import ascii_letters

MAX_HOSTS = 100_000
OVER_THE_LIMIT = f"takes the inventory over the limit of {MAX_HOSTS:,} hosts"


def names_in(pattern: str) -> int:
    return math.prod(_range_sizes(pattern))


def _range_sizes(pattern: str) -> Iterator[int]:
    """Yield how many names each `[first:last:step]` stands for. Ansible reports one that is malformed."""
    for bounds in re.findall(r"\[([^:\[\]]*):([^:\[\]]+)(?::([^:\[\]]+))?\]", pattern):
        with suppress(ValueError, ZeroDivisionError):
            first, last = (ascii_letters.index(each) if each.isalpha() else int(each or 0) for each in bounds[:2])
            yield max((last - first) // int(bounds[2] or 1) + 1, 1)
