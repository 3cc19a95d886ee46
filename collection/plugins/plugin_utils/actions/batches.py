"""Waits for a node's batches, and reports how they ended."""

from typing import Any

from ...module_utils.concerns.reconcile.runner.report import FINISHED, STALLED, BatchReport, reports_in
from ...module_utils.core.errors import FarfleetError
from ...module_utils.core.request import Request
from ...module_utils.core.steps import Policy
from ..ansible_adapter.action import warn
from .base import FarfleetAction

MOST_RESUMPTIONS = 3
MOST_NAMED = 10


class TasksFailed(FarfleetError):
    kind = "tasks_failed"


def wait(action: FarfleetAction, name: str | None, policy: Policy, *, warns: bool = True) -> dict[str, Any]:
    """Return the node's answer once its batches have ended. A runner that dies meanwhile is started again."""
    resumptions = 0
    while True:
        result = action.ask_node(Request("batch", {"action": "wait", "name": name}, policy))
        states = {batch.state for batch in reports_in(result)}
        if result.get("failed") or action.check_mode or states <= {FINISHED}:
            for problem in (problem for batch in reports_in(result) for problem in batch.problems if warns):
                warn(f"{action.host_name}: {problem}")
            return {**result, "changed": resumptions > 0}
        if STALLED in states:
            if (resumptions := resumptions + 1) > MOST_RESUMPTIONS:
                raise FarfleetError(
                    "the batch's runner keeps stopping",
                    where=action.host_name,
                    remedy="See `journalctl --unit 'farfleet-batch-*'` on the node or, with no systemd, runner.log "
                    "under /var/lib/farfleet/batches. Nothing is lost: the next run resumes the batch.",
                )
            started = action.ask_node(Request("batch", {"action": "start", "name": name}, policy))
            if started.get("failed"):
                return started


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
