"""Batches for the terminal: totals first, then what needs attention, and planned against actual."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, islice, zip_longest

from rich.console import RenderableType, group
from rich.table import Column, Table
from rich.text import Text

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import GpuPlan
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import (
    CANCELLED,
    DONE,
    FAILED,
    QUEUED,
    RUNNING,
    STATUSES,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.report import (
    DAMAGED,
    FINISHED,
    STALLED,
    BatchReport,
    TaskReport,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import OFFLINE
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import compact, counted, printable, spoken

from .labels import LONG, horizons, seconds
from .terminal import TerminalChart

_MOST_ROWS, _MOST_NOTES = 40, 10
# With more batches than this, each gets one line.
_MOST_IN_FULL = 2
_OVERDUE = "overdue"
_STYLES = {_OVERDUE: "magenta", FAILED: "red", RUNNING: "cyan", CANCELLED: "yellow", QUEUED: "dim", DONE: "green"}


@dataclass(frozen=True)
class Totals:
    counts: Mapping[str, int]
    overdue: int
    # Until the last task should end. None if all have, or if some batch is stalled or has no times.
    remaining_seconds: float | None

    @classmethod
    def of(cls, batches: Sequence[BatchReport]) -> "Totals":
        left = [_remaining(batch) for batch in batches if batch.state != FINISHED]
        known = [each for each in left if each is not None]
        return cls(
            {status: sum(batch.counts[status] for batch in batches) for status in STATUSES},
            sum(task.overdue for batch in batches for task in batch.tasks),
            max(known) if left and len(known) == len(left) else None,
        )

    @property
    def tasks(self) -> str:
        late = {RUNNING: f" ({self.overdue:,} overdue)" if self.overdue else ""}
        return ", ".join(f"{n:,} {status}{late.get(status, '')}" for status, n in self.counts.items() if n) or "no task"

    @property
    def end(self) -> str:
        if self.remaining_seconds is None:
            return ""
        now = datetime.now()
        then = now + timedelta(seconds=min(self.remaining_seconds, (datetime.max - now).days * 86400))
        clock = then.strftime("%H:%M" if then.date() == now.date() else "%H:%M on %Y-%m-%d")
        return f"expected to end in {spoken(round(self.remaining_seconds))}, at {clock}"


def _remaining(batch: BatchReport) -> float | None:
    if batch.state == STALLED or batch.expected_seconds is None:
        return None
    return round(max(batch.expected_seconds - (batch.actual_seconds or 0.0), 0.0), 3)


def chart_panels(batches: Sequence[BatchReport]) -> dict[str, list[GpuPlan]]:
    planned = [replace(gpu, node=gpu.node or OFFLINE) for batch in batches for gpu in batch.planned or ()]
    actual = [replace(gpu, node=gpu.node or OFFLINE) for batch in batches for gpu in batch.actual]
    return {"Planned": planned, "Actual": actual}


@group()
def status_report(batches: Sequence[tuple[str, BatchReport]], unanswered: int = 0) -> Iterator[RenderableType]:
    """Each batch comes with its host, which is empty for this machine."""
    if len(batches) > 1 or unanswered:
        yield from (_totals(batches, unanswered), Text())
    if len(batches) <= _MOST_IN_FULL:
        for host, batch in batches:
            yield from (batch_report(batch, host), Text())
        return
    by_urgency = sorted(batches, key=lambda each: _urgency(each[1]))
    yield from (_headline(batch, host) for host, batch in by_urgency[:_MOST_ROWS])
    if len(batches) > _MOST_ROWS:
        yield Text(f"... and {len(batches) - _MOST_ROWS:,} more.")
    yield from _notes(batches)
    yield Text("For tables and charts, choose a batch with --limit or --workload.", style="dim")


@group()
def batch_report(batch: BatchReport, host: str = "", *, is_kept: bool = True) -> Iterator[RenderableType]:
    """`is_kept` says that `farfleet status` can show the batch later."""
    yield _headline(batch, host)
    yield from _notes([("", batch)])
    if batch.tasks:
        yield _table(batch.tasks)
    if len(batch.tasks) > _MOST_ROWS:
        more = counted(len(batch.tasks) - _MOST_ROWS, "more task")
        yield Text(f"... and {more}; `farfleet status --json` has them all." if is_kept else f"... and {more}.")
    charts = chart_panels([batch])
    for title, horizon in horizons(charts).items():
        if any(gpu.end for gpu in charts[title]):
            yield from (Text(title, style="bold"), TerminalChart(charts[title], horizon))


def _totals(batches: Sequence[tuple[str, BatchReport]], unanswered: int) -> Text:
    totals, states = Totals.of([batch for _, batch in batches]), Counter(batch.state for _, batch in batches)
    hosts = {host for host, _ in batches if host}
    where = f" on {counted(len(hosts), 'host')}" if hosts else ""
    parts = [
        f"{counted(sum(totals.counts.values()), 'task')}{where}: {totals.tasks}",
        *(f"{states[each]:,} of {len(batches):,} batches {each}" for each in (STALLED, DAMAGED) if states[each]),
        f"{counted(unanswered, 'host')} did not answer" if unanswered else totals.end,
    ]
    return Text("; ".join(filter(None, parts)), style="bold")


def _headline(batch: BatchReport, host: str) -> Text:
    totals, title = Totals.of([batch]), f"{host}: {batch.workload}" if host else batch.workload
    parts = [DAMAGED] if batch.state == DAMAGED else [batch.state, totals.tasks, totals.end, _duration(batch)]
    return Text.assemble((title, "bold"), ": ", "; ".join(filter(None, parts)))


def _urgency(batch: BatchReport) -> tuple[bool, bool, bool]:
    is_troubled = bool(batch.problems or batch.counts[FAILED] or any(task.overdue for task in batch.tasks))
    return batch.state not in (STALLED, DAMAGED), not is_troubled, batch.state == FINISHED


def _duration(batch: BatchReport) -> str:
    planned, actual = batch.planned_seconds, batch.actual_seconds
    parts = [f"planned {seconds(planned)}{' (a guess)' * batch.guessed}"] if planned else []
    if actual is not None and batch.state == FINISHED:
        parts.append(f"actual {seconds(actual)}" + (f" ({actual / planned - 1:+.1%})" if planned else ""))
    elif actual is not None:
        parts.append(f"{seconds(actual)} so far")
    return ", ".join(parts) or ("" if batch.state == FINISHED else "not begun")


def _notes(batches: Sequence[tuple[str, BatchReport]]) -> Iterator[Text]:
    """Say what needs attention, a few of each kind."""
    if any(batch.state == STALLED for _, batch in batches):
        yield Text(
            "A stalled batch has tasks left, but no runner to start them. Repeat the playbook or command.", "yellow"
        )
    problems, failed, overdue = list[str](), list[str](), list[str]()
    for host, batch in batches:
        where = f"{host}: " if host else ""
        problems += [where + problem for problem in batch.problems]
        failed += [
            f"{where}{task.name} {task.reason}. Log: {task.log}" for task in batch.tasks if task.status == FAILED
        ]
        overdue += [where + _lateness(batch, task) for task in batch.tasks if task.overdue]
    kinds = (problems, "problem", FAILED), (failed, "failed task", FAILED), (overdue, "overdue task", _OVERDUE)
    for lines, noun, style in kinds:
        yield from (Text(printable(line), _STYLES[style]) for line in lines[:_MOST_NOTES])
        if len(lines) > _MOST_NOTES:
            yield Text(f"... and {counted(len(lines) - _MOST_NOTES, f'more {noun}')}.", _STYLES[style])


def _lateness(batch: BatchReport, task: TaskReport) -> str:
    took = (batch.actual_seconds or 0.0) - (task.actual_start or 0.0)
    return f"{task.name} is overdue: it has run for {spoken(max(took, 0.0))}. Log: {task.log}"


def _status(task: TaskReport) -> str:
    return _OVERDUE if task.overdue else task.status


def _sample(tasks: Sequence[TaskReport]) -> list[TaskReport]:
    """Take some of each status, so that a thousand of one hide no other: the next to start, and the last to end."""
    ordered = sorted(tasks, key=lambda task: (-(task.actual_end or 0.0), task.start or 0.0))
    by_status = ([task for task in ordered if _status(task) == status] for status in _STYLES)
    return list(islice(filter(None, chain.from_iterable(zip_longest(*by_status))), _MOST_ROWS))


def _table(tasks: Sequence[TaskReport]) -> Table:
    shown = _sample(tasks)
    is_long = any(
        (moment or 0.0) >= LONG for task in shown for moment in (task.end, task.actual_start, task.actual_end)
    )
    titles = (title if is_long else f"{title} (s)" for title in ("Planned", "Actual"))
    times = (Column(title, justify="right", no_wrap=True) for title in titles)
    table = Table(Column("Task", overflow="fold"), "Status", "GPU", "Instance", *times, box=None, pad_edge=False)
    for task in sorted(shown, key=lambda task: (task.start or 0.0, task.actual_start or 0.0)):
        table.add_row(
            Text(task.name),
            Text(_status(task), style=_STYLES[_status(task)]),
            "" if task.gpu is None else str(task.gpu),
            task.placement or "whole",
            _span(task.start, task.end, is_long) if task.end else "",
            "earlier" if (task.actual_end or 0) < 0 else _span(task.actual_start, task.actual_end, is_long),
        )
    return table


def _span(start: float | None, end: float | None, is_long: bool) -> str:
    def written(moment: float) -> str:
        return compact(max(round(moment), 0)) if is_long else f"{moment:.2f}"

    if start is None:
        return ""
    return f"from {written(start)}" if end is None else f"{written(start)} to {written(end)}"
