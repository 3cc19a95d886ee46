"""Counts, lists and host names, worded the same way in all output."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

# Up to this many names are written out, so that a search for one finds it.
SPELT_OUT = 12


def printable(text: str) -> str:
    """Replace control characters with spaces. Anyone can put a terminal's escape codes in a process's name."""
    return "".join(character if character.isprintable() else " " for character in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spoken(seconds: float) -> str:
    """Return `0.25 s`, `42 s`, `12 min 5 s` or `13 h 20 min`. A manifest accepts each of these."""
    if round(seconds) < 60:
        return f"{seconds:.3g} s"
    large, small, (many, rest) = "min", "s", divmod(round(seconds), 60)
    if many >= 60:
        large, small, (many, rest) = "h", "min", divmod(round(seconds / 60), 60)
    return f"{many} {large} {rest} {small}" if rest else f"{many} {large}"


def compact(seconds: float) -> str:
    """Return `42s` or `13h20m`, as people write times in a manifest."""
    return spoken(seconds).replace("min", "m").replace(" ", "")


def some(names: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Return the first and last of each stretch of consecutive numbers."""
    stretches = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    return [(own[0][1], own[-1][1]) for own in (list(pairs) for _, pairs in stretches)]


def ranges(numbers: Iterable[int]) -> str:
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs(numbers))


def host_list(hosts: Sequence[str]) -> str:
    """Name every host. Many numbered ones are folded as in an inventory: gpu-[001:200]."""
    if len(hosts) <= SPELT_OUT:
        return ", ".join(hosts)
    series: dict[tuple[str, int, str], list[int]] = defaultdict(list)
    for host in hosts:
        if numbered := re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", host):
            series[numbered[1], len(numbered[2]), numbered[3]].append(int(numbered[2]))
        else:
            series[host, 0, ""] = [0]
    return ", ".join(_folded(*key, *run) for key, numbers in sorted(series.items()) for run in runs(numbers))


def _folded(prefix: str, digits: int, suffix: str, first: int, last: int) -> str:
    if not digits:
        return prefix
    middle = f"{first:0{digits}}" if first == last else f"[{first:0{digits}}:{last:0{digits}}]"
    return f"{prefix}{middle}{suffix}"
