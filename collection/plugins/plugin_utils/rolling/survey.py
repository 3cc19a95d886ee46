"""What a host's survey means for its place in a rollout, and for its health afterwards."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...module_utils.steps import Disruption, OptIn
from ..concerns import CONCERNS, Context, is_pulled, policy_options
from ..declarations import scheduler as scheduler_declaration
from ..declarations.labels import Labels
from ..declarations.scheduler import COMMAND_KEYS, Scheduler
from ..kubernetes.client import Cluster
from .results import combined

StepResult = Mapping[str, Any]

HARMFUL = {Disruption.INSTANCE_LOSS, Disruption.GPU_RESET, Disruption.REBOOT}
MIG_CONCERNS = ("mig", "reconcile")
# They describe what the others make, so they come after the node is verified, and after any change.
FOLLOWING_CONCERNS = ("scheduler_config", "labels")
# Steps that site.yml takes in its last play, once every node is back in service.
BATCH_STEPS = ("start_batch", "profile_tasks")


def membership(context: Context) -> dict[str, Any]:
    """Resolve, in the host's own fork and with its own variables, what the rollout must know of its cluster."""
    scheduler, labels = scheduler_declaration.declared(context), context.variable(CONCERNS["labels"].variable)
    found: dict[str, Any] = {"allow": policy_options(context, {"allow": context.variable("farfleet_allow")})["allow"]}
    if scheduler:
        # This ends up in a task's result, and a command's arguments may hold a token.
        options = context.variable(CONCERNS["scheduler"].variable)
        found["scheduler"] = options | {key: options[key][:1] for key in COMMAND_KEYS if key in options}
        has_cluster = scheduler.is_kubernetes and not is_pulled(context.variable)
        found["cluster"] = asdict(scheduler_declaration.cluster_for({}, context)) if has_cluster else None
    if labels is not None:
        found["labels"] = asdict(Labels.parse(labels, context))
        found["labels_allow"] = labels.get("allow", [])
    return found


@dataclass(frozen=True)
class Survey:
    host: str
    # Each concern's previewed result.
    concerns: Mapping[str, Mapping[str, Any]]
    errors: tuple[str, ...]
    allow: frozenset[OptIn]
    scheduler: Scheduler | None
    cluster: Cluster | None
    labels: Labels | None
    labels_allow: frozenset[OptIn]

    @classmethod
    def parse(cls, host: str, result: Mapping[str, Any]) -> Survey:
        member = result["membership"]
        labels = member.get("labels")
        return cls(
            host,
            result["concerns"],
            tuple(result["errors"]),
            frozenset(map(OptIn, member.get("allow", ()))),
            Scheduler.parse(member["scheduler"], host) if "scheduler" in member else None,
            _cluster(member),
            Labels(**{**labels, "cluster": _cluster(labels)}) if labels else None,
            frozenset(map(OptIn, member.get("labels_allow", ()))),
        )

    def steps(self, *concerns: str) -> list[StepResult]:
        """Return the steps of some concerns, or of all."""
        return [step for name in concerns or self.concerns for step in self.concerns.get(name, {}).get("steps", ())]

    @property
    def record(self) -> Mapping[str, Any]:
        """What a node outside Kubernetes remembers of a drain."""
        return dict(self.concerns.get("scheduler", {}).get("record", {}))

    @property
    def differs(self) -> list[str]:
        return [name for name in CONCERNS if self.steps(name)]

    def converging_steps(self, concern: str) -> list[StepResult]:
        return [step for step in self.steps(concern) if step["action"] not in BATCH_STEPS]

    @property
    def is_disruptive(self) -> bool:
        return any(map(is_disruptive, self.steps()))

    @property
    def needs_drain(self) -> bool:
        """A step that needs the opt-in has it by now. A restart or reboot is drained for where that is allowed."""
        if self.scheduler is None:
            return False
        demanded = any(OptIn.DRAIN.value in step["needs"] or step["occupants"] for step in self.steps())
        return demanded or (self.is_disruptive and OptIn.DRAIN in self.allow)

    @property
    def changes_devices(self) -> bool:
        return any(step["changes_devices"] for step in self.steps())

    def with_preview(self, concern: str, preview: Mapping[str, Any]) -> Survey:
        """Add the cluster's side of a concern to the node's."""
        return replace(self, concerns={**self.concerns, concern: combined(self.concerns.get(concern, {}), preview)})

    def baseline(self) -> dict[str, str]:
        """Identify the state that each disruptive concern starts from, by the work that it has to do."""
        return {name: _digest(self._work(name)) for name in self.concerns if any(map(is_disruptive, self.steps(name)))}

    def doubts(self, baseline: Mapping[str, str]) -> list[str]:
        """Return why the node is unfit for service. It is fit if each concern is as declared, or as it was."""
        halfway = [
            name for name, before in baseline.items() if self._work(name) and _digest(self._work(name)) != before
        ]
        return [
            *self.errors,
            *(
                f"farfleet_{name} is neither as declared nor as it was ({', '.join(self._work(name))})"
                for name in halfway
            ),
        ]

    def _work(self, concern: str) -> list[str]:
        """Leaves out book-keeping, and what depends on the work that happens to be running."""
        felt = (
            step for step in self.steps(concern) if step["disruption"] != Disruption.NONE or step["changes_devices"]
        )
        return [f"{step['target']}: {step['summary']}" for step in felt]


def is_disruptive(step: StepResult) -> bool:
    needs = set(step["needs"]) - {OptIn.TAKEOVER.value}
    return bool(needs or step["occupants"] or Disruption(step["disruption"]) in HARMFUL)


def _cluster(holder: Mapping[str, Any]) -> Cluster | None:
    return Cluster(**holder["cluster"]) if holder.get("cluster") else None


def _digest(work: list[str]) -> str:
    return hashlib.sha256(json.dumps(work).encode()).hexdigest()[:12]
