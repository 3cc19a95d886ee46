"""The audit for a terminal. It needs no colour."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType, group
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..drawing.cards import SlicePicture
from . import wording
from .report import HostReport, Report, State

STYLES = {State.CLEAN: "green", State.DRIFTED: "yellow", State.PENDING_REBOOT: "yellow"}


@group()
def as_table(report: Report) -> Iterator[RenderableType]:
    """The table comes last, where it stays on the screen."""
    for host in report.hosts:
        if host.gpus or any(wording.details(host)):
            yield Text.assemble((wording.printable(host.name), "bold"), " ", _state(host))
            yield Padding(_host(host), (0, 0, 1, 2), expand=False)
    table = Table("Host", "State", "Differs in", "Fixing it causes", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for host in report.hosts:
        table.add_row(
            Text(wording.printable(host.name)), _state(host), wording.differing(host), wording.disruption(host)
        )
    yield table
    yield Text()
    yield from map(Text, [*wording.stale_plans(report), wording.headline(report)])


@group()
def _host(host: HostReport) -> Iterator[RenderableType]:
    if host.gpus:
        yield SlicePicture(host.gpus, "Now" if host.declared_gpus else "")
    if host.declared_gpus:
        yield SlicePicture(host.declared_gpus, "Declared")
    lines = Table.grid(padding=(0, 1, 0, 0))
    lines.add_column(style="dim", no_wrap=True)
    lines.add_column(overflow="fold")
    for heading, line in wording.details(host):
        lines.add_row(heading, Text(line))
    yield lines


def _state(host: HostReport) -> Text:
    return Text(host.state.label, STYLES.get(host.state, "red"))
