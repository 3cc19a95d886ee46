"""Reads and writes the small text files that a simulated node is made of."""

from collections.abc import Iterable
from pathlib import Path


def read(path: Path) -> str:
    return path.read_text("utf-8") if path.exists() else ""


def write(path: Path, text: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def as_ranges(numbers: Iterable[int]) -> str:
    """Return a list as the kernel writes it, such as `0-3,8`."""
    present = set(numbers)
    firsts = sorted(number for number in present if number - 1 not in present)
    lasts = sorted(number for number in present if number + 1 not in present)
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts))
