"""What a change consists of, what it disturbs, and who may allow that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Optional

from .caller import advice
from .errors import Failure, Refused
from .json_value import JsonValue

DEFAULT_LOCK_TIMEOUT = 30.0
FEW_OBSTACLES, TOLD_OBSTACLES = 3, 8


class Disruption(str, Enum):
    NONE = "none"
    SERVICE_RELOAD = "service_reload"
    INSTANCE_LOSS = "instance_loss"
    DAEMON_RELOAD = "daemon_reload"
    SERVICE_RESTART = "service_restart"
    GPU_RESET = "gpu_reset"
    REBOOT = "reboot"


class OptIn(str, Enum):
    DRAIN = "drain"
    RESTART = "restart"
    DAEMON_RELOAD = "daemon_reload"
    GPU_RESET = "gpu_reset"
    REBOOT = "reboot"
    TAKEOVER = "takeover"


# What a command's --allow takes.
COMMAND_OPT_INS = (OptIn.TAKEOVER.value, OptIn.GPU_RESET.value)


@dataclass(frozen=True)
class Step(JsonValue):
    """One change. Resources subclass it to carry what they need to apply it."""

    action: str
    target: str
    summary: str
    disruption: Disruption = Disruption.NONE
    needs: tuple[OptIn, ...] = ()
    # Why the step needs its opt-ins, as a clause: "it belongs to workload nightly".
    reason: str = ""
    # Work that must be gone before the step can run, whatever is allowed: "pid 4242 (python)".
    occupants: tuple[str, ...] = ()
    # Set where the node's GPU devices differ afterwards, so that whatever lists them is refreshed.
    changes_devices: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "action": self.action,
            "target": self.target,
            "summary": self.summary,
            "disruption": self.disruption.value,
            "needs": [opt_in.value for opt_in in self.needs],
            "occupants": list(self.occupants),
            "changes_devices": self.changes_devices,
        }


@dataclass(frozen=True)
class FileStep(Step):
    # None removes the file.
    text: str | None = None


@dataclass(frozen=True)
class Policy(JsonValue):
    """What the operator has said about disturbing this node."""

    allow: frozenset[OptIn] = frozenset()
    # The declared scheduler's name. Its jobs may hold a slice without a process on it.
    scheduler: Optional[str] = None
    # Set for the preview that precedes a drain, which will take the occupants away.
    drain_follows: bool = False
    lock_timeout: float = DEFAULT_LOCK_TIMEOUT

    def require(self, steps: Sequence[Step]) -> None:
        if refusal := self.refusal(steps):
            stopped = before_any_change(refusal)
            error = Refused(stopped.cause, remedy=stopped.remedy)
            error.details["steps"] = [step.to_json() for step in steps]
            raise error

    def refusal(self, steps: Sequence[Step]) -> Failure | None:
        """Name all that is in the way, unless every step may run."""
        missing = sorted({opt_in.value for step in steps for opt_in in step.needs if opt_in not in self.allow})
        drained = self.drain_follows and OptIn.DRAIN in self.allow
        held = [step for step in steps if (step.occupants and not drained) or not self.allow >= set(step.needs)]
        if not held:
            return None
        remedies = []
        if any(step.occupants for step in steps) and not drained:
            how = "have site.yml" if self.scheduler else "declare `farfleet_scheduler` so that site.yml can"
            playbook = f"Let that work finish, or {how} drain the node."
            remedies.append(advice(playbook=playbook, command="Let that work finish, or name another GPU."))
        if missing:
            playbook = f"To opt in, add {', '.join(missing)} to `allow` (`farfleet_allow` for the roles)."
            remedies.append(advice(playbook=playbook, command=_opt_in_by_hand(missing)))
        return Refused("; ".join(_obstacles(held)), remedy=" ".join(filter(None, remedies))).failure


def _opt_in_by_hand(missing: Sequence[str]) -> str:
    """A command cannot drain or reboot the node, so it has no such opt-in."""
    if OptIn.REBOOT.value in missing:
        return "This command never reboots the node. Switch MIG on first, with site.yml or nvidia-smi and a reboot."
    flags = " ".join(f"--allow {name}" for name in missing if name in COMMAND_OPT_INS)
    return flags and f"To opt in, add `{flags}` to the command."


def before_any_change(refusal: Failure) -> Failure:
    """Return a refusal as it is shown when it stops a run."""
    return replace(refusal, remedy=f"{refusal.remedy} Nothing was changed.")


def _obstacles(held: Sequence[Step]) -> list[str]:
    """Of many steps, those held for the same reason are told once. Running work comes first; the rest is counted."""
    by_reason: dict[tuple[object, str], list[Step]] = {}
    for step in sorted(held, key=lambda step: not step.occupants):
        why = f"it is in use by {', '.join(step.occupants)}" if step.occupants else step.reason
        by_reason.setdefault((step.action if len(held) > FEW_OBSTACLES else id(step), why), []).append(step)
    reasons = list(by_reason.items())
    told = [
        f"{first.target}: refusing to {first.summary}"
        + (f" (and {len(others)} more like it)" if others else "")
        + (f", because {why}" if why else "")
        for (_, why), (first, *others) in reasons[:TOLD_OBSTACLES]
    ]
    untold = sum(len(steps) for _, steps in reasons[TOLD_OBSTACLES:])
    return [*told, f"and {untold} more"] if untold else told


# What restoring at boot may do. A reboot is never allowed: it could repeat for ever.
AT_BOOT = Policy(allow=frozenset({OptIn.GPU_RESET}))
