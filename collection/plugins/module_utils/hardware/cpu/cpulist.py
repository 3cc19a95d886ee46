"""Lists of CPUs or memory nodes, such as `0-4,6`. They are compared as sets, never as text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby

from ...core.errors import InvalidInput
from ...core.host import Host

Cpus = frozenset[int]

# The most that Linux can be built for.
MAX_CPUS = 8192


def parse(text: str, where: str = "") -> Cpus:
    """Read ranges that are separated by commas, as the kernel's are, or by spaces, as systemd's are."""
    numbers: set[int] = set()
    for part in dict.fromkeys(text.replace(",", " ").split()):
        match = re.fullmatch(r"([0-9]{1,20})(?:-([0-9]{1,20}))?", part)
        if not match:
            raise InvalidInput(
                f"{part!r:.40} is not a CPU number or range", where=where, remedy='Write a list such as "8-11,14".'
            )
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise InvalidInput(f"the range {part} runs backwards", where=where, remedy=f"Write {last}-{first}.")
        if last >= MAX_CPUS:
            raise InvalidInput(
                f"CPU {last} is past the limit of {MAX_CPUS - 1}", where=where, remedy="See `lscpu` for the numbers."
            )
        numbers.update(range(first, last + 1))
    return frozenset(numbers)


def render(numbers: Iterable[int]) -> str:
    ranges = []
    for _, run in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(ranges)


def read(host: Host, path: str) -> Cpus:
    """Read one of the kernel's lists. A missing file is an empty list."""
    return parse(host.read(path) or "", path)


def union(lists: Iterable[Cpus]) -> Cpus:
    return frozenset().union(*lists)
