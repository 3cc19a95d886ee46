"""Pictures of GPUs' slices for the terminal. They take GPUs as `node_info` describes them, and need no colour."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.cells import set_cell_size
from rich.text import Text

from .palette import colour_of, size_of

Described = Mapping[str, Any]

# A multiple of every card's number of memory slices: 4, 8 and 12.
NARROW_BAR = 48
BUSY_MARK = "*"


def coloured_bar(gpu: Described, width: int, uses: Mapping[str, str]) -> Text:
    """An instance is as wide as its share of memory; `*` marks work and dots are free. `uses` is by placement."""
    return Text.assemble(*_segments(gpu, width, uses))


def slice_bar(gpu: Described, width: int = NARROW_BAR) -> str:
    """Return one GPU's slices as plain text, such as `[ 3g.40gb ][1g]......`."""
    return "".join(text for text, _ in _segments(gpu, width, {}))


def _segments(gpu: Described, width: int, uses: Mapping[str, str]) -> Iterator[tuple[str, str]]:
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
        use = uses.get(instance["placement"])
        labels = [f"{use} {size_of(instance['profile'])}", use] if use else _labels(instance)
        yield box(labels, right - left, busy=busy), f"bold {colour}" if busy else colour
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
