"""`farfleet retry` for the tasks of a `farfleet run` that has ended."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import (
    Batch,
    batches,
    own_store,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import DONE
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import (
    FarfleetError,
    InvalidInput,
    NodeFault,
    explained,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, some

from . import cards, earlier, job
from .machine import Machine
from .narration import Narrator
from .session import Session
from .taskfile import read_task_file


def due(workload: str | None, names: Collection[str] | None, *, again: bool) -> list[tuple[Batch, list[str]]]:
    """Return each ended run that has tasks to retry. What a cut-off run has left counts too."""
    found = []
    for batch in batches(Host.local(read_only=True), own_store()):
        progress = batch.progress
        if earlier.is_by_hand(batch) and workload in (None, batch.workload) and not batch.has_runner:
            tasks = (task for task in batch.report().tasks if names is None or task.name in names)
            # Without its name, `--again` is for workloads: an old command's tasks are not to be repeated nightly.
            is_wanted = not progress.assignment.settings.profiling and (workload or not again)
            if is_wanted and (chosen := [task.name for task in tasks if again or task.status != DONE]):
                found.append((batch, chosen))
    return found


def retry(batch: Batch, names: Sequence[str], allow: Sequence[str], *, again: bool) -> None:
    """Run them now, in the first command's directory and as its user, on those of its GPUs that are still there."""
    called, assignment, narrator = earlier.Invocation.of(batch), batch.progress.assignment, Narrator()
    if called is None:
        remedy = "Run the tasks with `farfleet run` instead."
        raise InvalidInput("there is no record of which task file this run used", where=batch.workload, remedy=remedy)
    uuids = [str(gpu.uuid) for gpu in assignment.gpus]
    gpus = cards.answering(uuids)
    if missing := sorted(set(uuids) - {gpu.uuid for gpu in gpus}):
        cause = f"{', '.join(missing)} has left the node, or does not answer"
        if not gpus:
            raise NodeFault(cause, where=batch.workload, remedy="Use `farfleet run` on another GPU.")
        narrator.warning(f"{cause}, so the tasks run on {cards.name_of(gpus)}")
    with _in_directory(called.directory):
        login = assignment.settings.log_user or Machine().login
        session = Session(gpus, narrator, no_mig=called.no_mig, allow=allow, login=login)
        source = read_task_file(Path(called.file), session.login)
        narrator.info(f"Retrying {counted(len(names), 'task')} of {called.file}: {some(names, 10)}")
        job.retry(session, source, batch.workload, set(names), again=again)


def retry_each(
    runs: Sequence[tuple[Batch, list[str]]], allow: Sequence[str], *, again: bool
) -> Iterator[FarfleetError]:
    """One run's failure does not hold up the next, but Ctrl-C or a closed terminal ends them all."""
    for batch, names in runs:
        try:
            retry(batch, names, allow, again=again)
        except (FarfleetError, OSError) as error:
            yield (failure := explained(error))
            if failure.kind == "interrupted":
                return


@contextmanager
def _in_directory(path: str) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(path)
    try:
        yield
    finally:
        os.chdir(before)
