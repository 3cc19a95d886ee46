"""Waits for a node's batches, and reports how they ended."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils.concerns.reconcile.runner.progress import CANCELLED, DONE, FAILED
from ...module_utils.concerns.reconcile.runner.report import DAMAGED, FINISHED, STALLED, BatchReport, reports_in
from ...module_utils.core.errors import FarfleetError, NotConverged, Relayed
from ...module_utils.core.request import Request
from ...module_utils.core.steps import Policy
from ..ansible_adapter.action import warn
from ..concerns.reconcile.report import unended_tasks
from ..inputs.schemas import require_none
from ..summary.wording import counted, some
from .base import FarfleetAction

MOST_RESUMPTIONS = 3
MOST_NAMED = 10
ENDED = (DONE, FAILED, CANCELLED)


class TasksFailed(FarfleetError):
    kind = "tasks_failed"


def wait(action: FarfleetAction, name: str | None, policy: Policy, tasks: Collection[str] = ()) -> dict[str, Any]:
    """Return the node's answer once its batches have ended. `tasks` are those that the workload `name` must have."""

    def ask(what: str) -> dict[str, Any]:
        try:
            return action.ask_node(Request("batch", {"action": what, "name": name}, policy))
        except AnsibleError as error:
            # A host that Ansible finds unreachable would be left out of site.yml's report.
            cause = f"it stopped answering while farfleet waited for its tasks ({str(error).strip()})"
            raise NotConverged(cause, where=action.host_name, remedy="Run again, to go on waiting.") from error

    result = ask("wait") | {"changed": False} if action.check_mode else follow(ask, {name: tasks} if name else {})
    for problem in (problem for batch in reports_in(result) for problem in batch.problems):
        warn(f"{action.host_name}: {problem}")
    return result


def follow(ask: Callable[[str], dict[str, Any]], awaited: Mapping[str, Collection[str]]) -> dict[str, Any]:
    """Ask until every batch has ended, and start a runner that has died. `awaited` has tasks by workload.

    Raise if one of those tasks, or a whole batch, is gone without having been seen to end.
    """
    unended = {(workload, task) for workload, tasks in awaited.items() for task in tasks}
    has_resumed, fruitless, to_go_at_restart, previous = False, 0, None, list[BatchReport]()
    while not (result := ask("wait")).get("failed"):
        batches = reports_in(result)
        states = {batch.workload: batch.state for batch in batches}
        gone = (batch for batch in previous if batch.workload not in states)
        unended |= {(batch.workload, name) for batch in gone for name in unended_tasks(batch)}
        unended -= {(each.workload, task.name) for each in batches for task in each.tasks if task.status in ENDED}
        previous = batches
        if {*states.values()} <= {FINISHED, DAMAGED}:
            require_none(Relayed(*batch.problems) for batch in batches if batch.state == DAMAGED)
            _require_accounted_for(unended)
            break
        if STALLED in states.values():
            # A runner that gets some task to its end each time is worth starting again.
            to_go = list(map(unended_tasks, batches))
            fruitless, to_go_at_restart = fruitless + 1 if to_go == to_go_at_restart else 1, to_go
            if fruitless > MOST_RESUMPTIONS:
                raise _keeps_stopping(next(batch for batch in batches if batch.state == STALLED))
            if (started := ask("start")).get("failed"):
                return started
            has_resumed = True
    return {**result, "changed": has_resumed}


def _require_accounted_for(unended: Collection[tuple[str, str]]) -> None:
    if unended:
        workload, _ = min(unended)
        names = sorted(repr(task) for own, task in unended if own == workload)
        raise TasksFailed(
            f"{counted(len(names), 'task')} disappeared from the batch, with no known result:"
            f" {some(names, MOST_NAMED)}",
            where=f"workload {workload}",
            remedy="Another run has changed or removed the workload, or its files were deleted. Run again.",
        )


def _keeps_stopping(batch: BatchReport) -> FarfleetError:
    return FarfleetError(
        "; ".join(["the task runner keeps stopping", *batch.problems[-1:]]),
        where=f"workload {batch.workload}",
        remedy="See `journalctl --unit 'farfleet-batch-*'` on the node or, with no systemd, runner.log "
        "under /var/lib/farfleet/batches. Nothing is lost: the next run resumes the batch.",
    )


def failure_of(batch: BatchReport | None) -> dict[str, Any]:
    """Return the keys that fail a result, if the batch has ended and not every task is done."""
    if not batch or batch.state != FINISHED or not (failed := batch.unsuccessful) or batch.profiling:
        return {}
    named = [f"{task.name!r} {task.reason} (log: {task.log})" for task in failed[:MOST_NAMED]]
    error = TasksFailed(
        f"{len(failed)} of {len(batch.tasks)} tasks did not succeed: {'; '.join(named)}",
        where=f"workload {batch.workload}",
        remedy="Change or remove them in the manifest, or run them again with `farfleet retry`.",
    )
    return {key: value for key, value in error.as_result().items() if key != "changed"}
