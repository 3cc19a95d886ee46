"""`farfleet run`."""

from pathlib import Path

import click

from ..drawing.gantt import chart_format
from ..running import job
from ..running.narration import Narrator
from ..running.session import Session
from . import _batches, _gpus
from ._help import examples

EXAMPLES = examples(
    "sudo farfleet run 0,1 tasks.yml --gantt run.svg",
    "farfleet run 0 tasks.yml --simulate A30:1",
)
SAMPLE = """\b
A tasks.yml to try, whose tasks run anywhere:
  version: 1
  tasks:
    - {name: train, seconds: {4g: 3}, command: sleep 3}
    - name: embed-{shard}
      matrix: {shard: [1, 2, 3, 4]}
      seconds: {1g: 2}
      command: sleep 2"""


@click.command("run", short_help="Run a file of tasks on this machine's GPUs.", epilog=f"{EXAMPLES}\n\n{SAMPLE}")
@click.argument("gpu", metavar="GPUS")
@click.argument("taskfile", type=_batches.TASK_FILE)
@_gpus.options
@click.option("--no-profile", is_flag=True, help="Do not time the tasks first. Plan from earlier runs and guesses.")
@_batches.gantt
def command(
    gpu: str,
    taskfile: Path,
    simulate: str | None,
    no_mig: bool,
    allow: tuple[str, ...],
    step: bool,
    no_profile: bool,
    gantt: Path | None,
) -> None:
    """Run the tasks in TASKFILE on this machine's GPUs, several at a time, each on a MIG instance of its own.

    The command changes the GPUs while it runs: it switches MIG on, and repartitions them as tasks finish. At the
    end, also after Ctrl-C, it puts back the mode and layout that it found. It needs root, except with --no-mig or
    --simulate.

    GPUS is `all`, or indices, UUIDs or PCI addresses with commas between them. TASKFILE is a YAML manifest, or has a
    line `name directory script` for each task. A task with no `seconds` is first run once on each size of instance,
    to time it. Each task's output is appended to logs-YEAR-MONTH-DAY/NAME.log.

    After a dropped connection, the same command resumes the run. Otherwise it runs every task again, and `farfleet
    retry` runs only those that failed. Exits with 1 if a task did not succeed.
    """
    if gantt:
        chart_format(gantt)
    narrator = Narrator()
    with _gpus.machine(simulate, allow, narrator) as machine:
        session = Session.on(machine, gpu, narrator, no_mig=no_mig, allow=allow, step=step)
        job.run(session, machine.tasks(taskfile), profile=not no_profile, gantt=gantt)
