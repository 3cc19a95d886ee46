"""Tables of measured times."""

from collections.abc import Mapping, Sequence

from rich.table import Column, Table
from rich.text import Text

from .labels import LONG, seconds


def instance_times(delays: Mapping[str, Sequence[float]]) -> Table:
    table = _table("Instance", "Create (s)", "Destroy (s)")
    for name, pair in delays.items():
        table.add_row(name, *(f"{each:.3f}" for each in pair))
    return table


def task_times(title: str, times: Mapping[str, Mapping[str, float | str | None]]) -> Table:
    """`times` is by task and size. None is a size on which the task failed, and text says why there is no time."""
    sizes = sorted({size for each in times.values() for size in each})
    table = _table(title, *sizes)
    for name, each in times.items():
        table.add_row(Text(name), *(_cell(each.get(size, "")) for size in sizes))
    return table


def _cell(time: float | str | None) -> str:
    if time is None:
        return "unusable"
    return time if isinstance(time, str) else f"{time:.3f} s" if time < LONG else seconds(time)


def _table(first: str, *rest: str) -> Table:
    return Table(Column(Text(first), overflow="fold"), *(Column(each, justify="right") for each in rest), box=None)
