"""Pictures of GPUs' slices for the terminal. They take GPUs as `node_info` describes them, and need no colour."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Column, Table
from rich.text import Text

from .palette import colour_of, size_of

Described = Mapping[str, Any]

# Both are multiples of every card's number of memory slices: 4, 8 and 12.
WIDE_BAR, NARROW_BAR = 72, 48
BUSY_MARK = "*"


@dataclass(frozen=True)
class SlicePicture:
    """One row for each GPU. An instance is as wide as its share of memory; `*` marks work and dots are free."""

    gpus: Sequence[Described]
    title: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        names = [f"GPU {gpu['index']} {gpu['model']}" for gpu in self.gpus]
        notes = [_note(gpu) for gpu in self.gpus]
        text_width = sum(max(map(cell_len, column), default=0) + 1 for column in (names, notes))
        width = WIDE_BAR if text_width + WIDE_BAR <= options.max_width else NARROW_BAR
        # Where there is no room beside the bars, each note goes beneath its own.
        fits = text_width + width <= options.max_width
        columns = Column(overflow="fold"), Column(no_wrap=True, width=width), Column(overflow="fold", style="dim")
        table = Table.grid(*columns, padding=(0, 1, 0, 0))
        for gpu, name, note in zip(self.gpus, names, notes, strict=True):
            table.add_row(Text(name), Text.assemble(*_segments(gpu, width)), Text(note if fits else ""))
            if note and not fits:
                table.add_row("", Text(note, style="dim", no_wrap=False))
        if self.title:
            yield Text(self.title, style="bold")
        yield table if self.gpus else Text("no GPUs", style="dim")


def slice_bar(gpu: Described, width: int = NARROW_BAR) -> str:
    """Return one GPU's slices as plain text, such as `[ 3g.40gb ][1g]......`."""
    return "".join(text for text, _ in _segments(gpu, width))


def _segments(gpu: Described, width: int) -> Iterator[tuple[str, str]]:
    if not gpu["mig_enabled"]:
        label = "whole GPU, MIG off" if gpu["mig_capable"] else "whole GPU, no MIG"
        yield box([label, "whole"], width, busy=bool(gpu["processes"])), "dim"
        return
    slices = max((profile["memory_slices"] for profile in gpu["profiles"]), default=1)
    drawn = 0
    for instance in gpu["instances"]:
        left, right = (width * edge // slices for edge in (instance["start"], instance["start"] + instance["size"]))
        busy = any(device["processes"] for device in instance["devices"])
        colour = colour_of(instance["profile"])
        yield "." * (left - drawn), "dim"
        yield box(_labels(instance), right - left, busy=busy), f"bold {colour}" if busy else colour
        drawn = right
    yield "." * (width - drawn), "dim"


def _labels(instance: Described) -> list[str]:
    """Return ways to name an instance, longest first."""
    profile, devices = instance["profile"], instance["devices"]
    size, suffix = size_of(profile), profile.partition("gb")[2]
    if [device["name"] for device in devices] == [profile]:
        return [profile, size + suffix, size]
    parts = "+".join(f"{device['compute_slices']}c" for device in devices) or "empty"
    return [f"{profile}: {parts}", f"{size}: {parts}", f"{size}:{len(devices)}"]


def box(labels: Sequence[str], width: int, *, busy: bool = False) -> str:
    room = max(width - 2, 0)
    marked = [label + BUSY_MARK * busy for label in labels]
    label = next((each for each in marked if len(each) <= room), marked[-1])
    return f"[{set_cell_size(label.center(room), room)}]"


def _note(gpu: Described) -> str:
    is_pending = gpu["mig_pending"] != gpu["mig_enabled"]
    pending = f"MIG {'on' if gpu['mig_pending'] else 'off'} pending" if is_pending else None
    return ", ".join(filter(None, [gpu.get("owner"), pending]))
