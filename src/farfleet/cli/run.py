"""`farfleet run`."""

from pathlib import Path

import click

from ..drawing.gantt import chart_format
from ..running import cards, job
from ..running.narration import Narrator
from ..running.session import Session
from ..running.taskfile import read_task_file
from . import _batches


@click.command("run")
@click.argument("gpu", metavar="GPUS")
@click.argument("taskfile", type=_batches.TASK_FILE)
@_batches.using_gpu
@click.option("--no-profile", is_flag=True, help="Run no trials: plan from earlier runs and from guesses.")
@_batches.gantt
def command(
    gpu: str, taskfile: Path, no_mig: bool, allow: tuple[str, ...], step: bool, no_profile: bool, gantt: Path | None
) -> None:
    """Run the tasks in TASKFILE on this machine's GPUS, repartitioning them as tasks finish.

    GPUS is `all`, or indices, UUIDs or PCI addresses with commas between them. TASKFILE is a manifest, or has a line
    `name directory script` for each task. Tasks with no `seconds` are profiled first, which runs them once on
    every size. Each task's output is added to logs-YEAR-MONTH-DAY/NAME.log. The GPUs are left as they were found, also
    after Ctrl-C. After a dropped connection, the same command resumes the run. Otherwise it runs every task
    again; `farfleet retry` runs only those that failed.
    """
    if gantt:
        chart_format(gantt)
    session = Session(cards.named(gpu), Narrator(), no_mig=no_mig, allow=allow, step=step)
    job.run(session, read_task_file(taskfile, session.login), profile=not no_profile, gantt=gantt)
