"""The demo's output: narration, farfleet's summaries fitted to the terminal, and pictures of slices."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from .cards import Described, coloured_bar

# Prose is hard to read in longer lines.
WIDEST = 100
INDENT = "  "
NO_BREAK = "\N{NO-BREAK SPACE}"
# Eight letters for each of an H100's memory slices. With a GPU's name, that fits in 80 columns.
BAR = 64


class GpuRow(NamedTuple):
    name: str
    # None for a card that does not answer.
    gpu: Described | None
    # What an instance is for, by its placement.
    uses: Mapping[str, str]


def say(text: str, style: str = "") -> None:
    verbatim(textwrap.fill(text, _width(), break_long_words=False, break_on_hyphens=False), style)


def act(title: str, narration: str) -> None:
    verbatim("")
    say(f"== {title} ==", "bold")
    say(narration)


def checked(claim: str) -> None:
    say(f"Checked: {claim}", "green")


def summary(text: str) -> None:
    """Of the summary's blank lines, only the one above the totals is kept."""
    parts = filter(None, text.rpartition("\n\n")[::2])
    verbatim("".join("\n" + "\n".join(_refitted(part, _width())) + "\n" for part in parts))


def picture(rows: Sequence[GpuRow]) -> None:
    for name, gpu, uses in rows:
        bar = coloured_bar(gpu, BAR, uses) if gpu else Text(" does not answer ".center(BAR, "x"), "red")
        Console().print(Text.assemble(INDENT, name, " ", bar), soft_wrap=True)


def verbatim(text: str, style: str = "") -> None:
    Console().print(Text(text, style), soft_wrap=True)


def _width() -> int:
    return min(max(Console().width, 60), WIDEST)


def _refitted(text: str, width: int) -> Iterator[str]:
    """A summary is wrapped for 120 columns. Join its wrapped lines, and wrap each again beside its label."""
    entries: list[tuple[str, str]] = []
    for line in filter(None, text.splitlines()):
        lead, words = re.findall(r"^( *(?:\S+(?: \S+)?  +)?)(.*)", line)[0]
        if entries and lead.isspace() and len(lead) == len(entries[-1][0]) + 2 and entries[-1][0]:
            entries[-1] = entries[-1][0], f"{entries[-1][1]} {words}"
        else:
            entries.append((lead, words))
    for lead, words in entries:
        first = INDENT + lead
        # A count stays with its profile, as in `3 x 1g.10gb`.
        joined = words.replace(" x ", f"{NO_BREAK}x{NO_BREAK}")
        following = " " * (len(first) + 2)
        wrapped = textwrap.fill(
            joined, width, initial_indent=first, subsequent_indent=following, break_on_hyphens=False
        )
        yield wrapped.replace(NO_BREAK, " ")
