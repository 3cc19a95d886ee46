"""Runs a task file: all of it, what a cut-off run has left, or the tasks to retry."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Place
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import events
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import node_key
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import (
    CANCELLED,
    DONE,
    FAILED,
    QUEUED,
    RUNNING,
    Assignment,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.report import (
    BatchReport,
    TaskReport,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.slips import slips
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, some

from ..drawing.batches import batch_report, chart_panels
from ..drawing.gantt import write_gantt
from . import earlier, plans, profiling
from .session import NOT_KEPT, Session
from .taskfile import TaskFile

_MOST_NAMES = 10


def run(session: Session, source: TaskFile, *, profile: bool = True, gantt: Path | None = None) -> None:
    if source.services:
        session.narrator.warning(
            f"The services in {source.path} ({some(source.services, _MOST_NAMES)}) get no instances: `farfleet run`"
            " gives its GPUs back when the tasks end. For instances that stay, name the file in `farfleet_reconcile`"
        )
    for slip in slips(source.tasks, (), (card.model for card in session.cards)):
        session.narrator.warning(str(slip))
    require_none(plans.faults(session, source.tasks))
    with session.holding_gpus(os.path.abspath(source.path)):
        known = _known(session) if session.is_resuming else {}
        ended = _ended(session, source, known)
        if session.is_resuming:
            _tell_of_resuming(session, source, known, ended)
        else:
            _tell_of_repeating(session, source)
        untried = [task for task in source.tasks if task.name not in ended]
        # Trials would take the place of the cut-off run in the journal.
        tasks = profiling.with_times(session, source, untried, may_profile=profile and not session.is_resuming)
        left_out = {task.name for task in untried} - {task.name for task in tasks}
        reasons = dict.fromkeys(sorted(left_out), "failed its trial on every size (each trial has a log of its own)")
        _submit(session, source, tasks, [*ended, *reasons], reasons, afresh=not session.is_resuming)
        report = _follow(session)
    _conclude(session, report, [task.name for task in source.tasks], gantt)


def retry(session: Session, source: TaskFile, batch_name: str, names: Collection[str], *, again: bool) -> None:
    """Run these tasks of an earlier command as the file has them now, and leave its other tasks as they are."""
    if gone := [name for name in names if name not in source.specs]:
        session.narrator.warning(f"No longer in {source.path}, and so not run: {some(gone, _MOST_NAMES)}")
    wanted = [task for task in source.tasks if task.name in names]
    require_none(plans.faults(session, wanted))
    with session.holding_gpus(os.path.abspath(source.path), batch_name):
        known = _known(session)
        if not again:
            # A task of a cut-off run may have finished since it was chosen.
            names = {name for name in names if name not in known or known[name].status != DONE}
            wanted = [task for task in wanted if task.name in names]
        others = [each for name, each in known.items() if name not in names and name in source.specs]
        done = [each.name for each in others if each.status == DONE]
        # A finished task is left out of the new plan's tasks, so that an edit does not run it again.
        specs = {name: source.specs[name] for name in known if name in source.specs and name not in done}
        unfinished = {each.name for each in others if each.status in (QUEUED, RUNNING)}
        wanted += [task for task in source.tasks if task.name in unfinished]
        reasons = {each.name: each.reason or "" for each in others if each.status in (FAILED, CANCELLED)}
        tasks = profiling.with_times(session, source, wanted, may_profile=False)
        _submit(session, replace(source, specs=specs), tasks, [*done, *reasons], reasons, afresh=False)
        with session.batch.locked() as progress:
            if ended := [name for name in progress.with_status(FAILED, CANCELLED, DONE) if name in names]:
                session.batch.record(events.TasksRetried(ended))
        report = _follow(session)
    _conclude(session, report, [*gone, *(task.name for task in wanted)], None)


def _known(session: Session) -> dict[str, TaskReport]:
    """Return the earlier run's tasks. Those that ended after it was cut off are first noted in its journal."""
    batch = session.batch
    with batch.locked() as progress:
        gone = [each for each in progress.running.values() if not each.supervisor.is_alive(batch.boot)]
        for end in filter(None, map(batch.recorded_end, gone)):
            batch.record(end)
    return {task.name: task for task in batch.report().tasks}


def _ended(session: Session, source: TaskFile, known: Mapping[str, TaskReport]) -> list[str]:
    """Return the tasks that have run to an end, and have not been changed since."""
    batch = session.batch
    now = batch.preview(batch.progress.assignment, source.specs, node_key(batch.store))
    return [name for name in source.specs if name in known and now.status(name) in (DONE, FAILED, CANCELLED)]


def _tell_of_resuming(
    session: Session, source: TaskFile, known: Mapping[str, TaskReport], ended: Sequence[str]
) -> None:
    narrator = session.narrator
    narrator.info(f"Resuming a run that was cut off: {len(ended):,} of {len(source.tasks):,} tasks are not repeated")
    for task in (known[name] for name in ended if known[name].status == FAILED):
        narrator.error(f"Task {task.name} {task.reason}. `farfleet retry` runs it again")
    if dropped := [name for name, task in known.items() if task.status == QUEUED and name not in source.specs]:
        narrator.warning(f"Not in {source.path}, and so dropped from that run: {some(dropped, _MOST_NAMES)}")


def _tell_of_repeating(session: Session, source: TaskFile) -> None:
    called, progress = earlier.Invocation.of(session.batch), session.batch.progress
    failed = progress.with_status(FAILED, CANCELLED)
    if called and called.file == os.path.abspath(source.path) and failed and progress.with_status(DONE):
        session.narrator.warning(
            f"Every task runs again, though only {len(failed):,} did not succeed last time."
            " `farfleet retry` is the command that runs only those"
        )


def _submit(
    session: Session,
    source: TaskFile,
    tasks: Sequence[Task],
    unplanned: Sequence[str],
    failures: Mapping[str, str],
    *,
    afresh: bool,
) -> None:
    """The `unplanned` tasks stay in the batch for `status` and `retry`. `failures` says why some must not start."""
    batch, (gpus, estimates) = session.batch, plans.make(session, tasks)
    session.pause("run the tasks")
    places = {} if afresh else batch.progress.assignment.places()
    nowhere = Place(str(gpus[0].uuid), WHOLE, 0, 1)
    assignment = Assignment(gpus, {name: places.get(name, nowhere) for name in unplanned}, session.settings)
    if afresh:
        # Or a kill just now would leave the last run's results to pass for this one's.
        earlier.note(batch, None)
    batch.submit(assignment, source.specs, estimates, afresh=afresh)
    with batch.locked() as progress:
        for name in filter(progress.is_startable, failures):
            batch.record(events.TasksNotStarted([name], failures[name]))
    earlier.note(batch, earlier.Invocation(os.path.abspath(source.path), os.getcwd(), session.no_mig))
    session.forget_other_runs()


def _follow(session: Session) -> BatchReport:
    session.follow()
    return session.batch.report(charts=True)


def _conclude(session: Session, report: BatchReport, asked: Sequence[str], gantt: Path | None) -> None:
    is_real = not session.is_simulated
    session.narrator.show(batch_report(report._replace(workload=session.labelled(report.workload)), is_kept=is_real))
    if not session.is_cut_off:
        earlier.note_over(session.batch)
    if gantt:
        suffix = "" if is_real else " on simulated GPUs"
        write_gantt({title + suffix: gpus for title, gpus in chart_panels([report]).items()}, gantt)
    done = {task.name for task in report.tasks if task.status == DONE}
    if session.is_simulated:
        session.narrator.info(f"{NOT_KEPT}. The logs are in {session.settings.logs}")
    elif report.guessed and done:
        session.narrator.info("Later plans use these run times. `farfleet times` shows them, or writes them to a file")
    if unsuccessful := [name for name in asked if name not in done]:
        again = "run only those tasks again with `farfleet retry`" if is_real else "give the same command again"
        raise FarfleetError(
            f"{len(unsuccessful)} of {counted(len(asked), 'task')} did not succeed",
            remedy=f"Correct the cause given above, and {again}.",
        )
