"""Reboots a node once for a MIG mode that needs it, and carries on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..module_utils.errors import RebootRequired
from ..module_utils.steps import Disruption, OptIn, Step
from ._base import FarfleetAction

# Servers with many GPUs spend minutes in their firmware.
REBOOT_TIMEOUT = 1800
Result = dict[str, Any]


def resume_after_reboot(action: FarfleetAction, ask: Callable[[], Result]) -> Result:
    """Return `ask()`, asking again after a reboot if the node calls for one. It does so only on opt-in."""
    before = ask()
    if not _awaits_reboot(before):
        return before
    if not before.get("can_reboot"):
        return _failure(before, "FARFLEET_ROOT is set, so reboot it yourself and run again.")
    if action._connection.transport.rpartition(".")[2] == "local":
        return _failure(before, "Ansible runs on this node itself, so reboot it yourself and run again.")
    reboot = _reboot(action)
    if reboot.get("failed") or reboot.get("unreachable"):
        return _failure(before, f"The reboot failed ({reboot.get('msg')}). Check the node and run again.")
    after = ask()
    if _awaits_reboot(after):
        after = _failure(after, "It is still pending after a reboot. Power the node off and on, and run again.")
    resumed = {**after, "changed": True, "rebooted": True}
    if not after.get("failed"):
        staged = [*before["completed"], _reboot_step(before["error"]["cause"])]
        resumed["steps"] = [*staged, *after["steps"]]
    return resumed


def _awaits_reboot(result: Result) -> bool:
    return bool(result.get("error", {}).get("kind") == RebootRequired.kind)


def _reboot(action: FarfleetAction) -> Result:
    task = action._task.copy()
    task.action = "ansible.legacy.reboot"
    task.args = {"msg": "farfleet is rebooting to change the MIG mode", "reboot_timeout": REBOOT_TIMEOUT}
    # A reboot empties the node's temporary folders.
    action._remove_tmp_path(action._connection._shell.tmpdir)
    plugin = action._shared_loader_obj.action_loader.get(
        task.action,
        task=task,
        connection=action._connection,
        play_context=action._play_context,
        loader=action._loader,
        templar=action._templar,
        shared_loader_obj=action._shared_loader_obj,
    )
    return dict(plugin.run(task_vars=action.variables))


def _reboot_step(cause: str) -> Result:
    return Step("reboot", "node", f"reboot, because {cause}", Disruption.REBOOT, (OptIn.REBOOT,)).as_result()


def _failure(staged: Result, remedy: str) -> Result:
    error = RebootRequired(staged["error"]["cause"], remedy=remedy)
    return {**error.as_result(), "changed": True, "completed": staged["completed"]}
