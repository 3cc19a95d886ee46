"""Reboots a node once for a MIG mode that needs it, and carries on."""

from collections.abc import Callable
from dataclasses import replace

from ...module_utils.core.errors import Locked, RebootRequired
from ...module_utils.core.steps import Disruption, OptIn, Step
from ...module_utils.core.waiting import wait_for
from ...module_utils.history.entries import Ending
from ...module_utils.history.events import REBOOTED
from .base import FarfleetAction, Result

# Servers with many GPUs spend minutes in their firmware.
REBOOT_TIMEOUT = 1800
# The GPU Operator builds its driver anew after each boot, and allows that about 20 minutes.
DRIVER_TIMEOUT = 1260
DRIVER_POLL = 5


def resume_after_reboot(action: FarfleetAction, ask: Callable[[], Result], before: Result) -> Result:
    """Return the node's answer `before`, or ask again after a reboot if it calls for one. It does so only on opt-in."""
    if not awaits_reboot(before):
        return before
    if not before.get("can_reboot"):
        return _failure(
            before, "FARFLEET_ROOT is set, so farfleet cannot reboot the node: reboot it yourself and run again."
        )
    if action.runs_on_node:
        return _failure(before, "Ansible runs on this node itself, so reboot it yourself and run again.")
    reboot = action.reboot("farfleet is rebooting to change the MIG mode", REBOOT_TIMEOUT)
    if reboot.get("failed") or reboot.get("unreachable"):
        return _failure(before, f"The reboot failed ({reboot.get('msg')}). Check the node and run again.")
    after = _once_the_driver_is_back(ask)
    if awaits_reboot(after):
        after = _failure(after, "It is still pending after a reboot. Power the node off and on, and run again.")
    resumed = {**after, "changed": True, "rebooted": True}
    if not after.get("failed"):
        step = Step("reboot", "node", f"reboot, because {before['error']['cause']}", Disruption.REBOOT, (OptIn.REBOOT,))
        resumed["steps"] = [*before["completed"], step.to_json(), *after["steps"]]
        replace(action.history, subject=REBOOTED).note(Ending.DONE, steps=[step])
    return resumed


def _once_the_driver_is_back(ask: Callable[[], Result]) -> Result:
    """When a late driver arrives, the node first restores its other GPUs, and holds its lock for that."""
    answers: list[Result] = []

    def is_early() -> bool:
        answers.append(ask())
        return "driver_awaited" in answers[-1] or answers[-1].get("error", {}).get("kind") == Locked.kind

    wait_for(is_early, DRIVER_TIMEOUT, DRIVER_POLL)
    return answers[-1]


def awaits_reboot(result: Result) -> bool:
    return bool(result.get("error", {}).get("kind") == RebootRequired.kind)


def _failure(staged: Result, remedy: str) -> Result:
    error = RebootRequired(staged["error"]["cause"], remedy=remedy)
    return {**error.as_result(), "changed": True, "completed": staged["completed"]}
