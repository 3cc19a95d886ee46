"""All that is known of one host before any change: its declaration's faults, and each concern's preview."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from ...module_utils.concerns.reconcile.plans.share import Share
from ...module_utils.concerns.reconcile.runner.progress import RUNNING
from ...module_utils.core.errors import Failure
from ...module_utils.core.json_value import JsonValue
from ...module_utils.core.outcome import Preview
from ...module_utils.core.steps import Disruption, OptIn, Step, before_any_change
from ...module_utils.hardware.gpu.model import Gpu
from ...module_utils.registry import CONCERNS
from ..concerns.reconcile.members import MemberSurvey
from ..concerns.reconcile.report import batch_in
from ..concerns.reconcile.workload import digest
from ..concerns.scheduler.nvidia.cards import Card, cards_in
from ..summary.layouts import GpuChange, Layout
from .membership import Membership

HARMFUL = {Disruption.INSTANCE_LOSS, Disruption.GPU_RESET, Disruption.REBOOT}
MIG_CONCERNS = ("mig", "reconcile")
# Steps that site.yml takes in its last play, once every node is back in service.
BATCH_STEPS = ("start_batch", "profile_tasks")


class RunPurpose(StrEnum):
    """What survey.yml is run for. The playbook or command that imports it says so in `farfleet_survey_purpose`."""

    # A fault or refusal stops the run, or has that node skipped.
    CONVERGE = "converge"
    # A fault stops the run, and what is refused is left to a controller.
    PULL = "pull"
    # Faults and refusals are findings.
    AUDIT = "audit"
    # Only the pools' plans are wanted.
    PLAN = "plan"
    # Only the times that the pools' nodes have measured are wanted.
    TIMES = "times"


@dataclass(frozen=True)
class BatchWork:
    """What the last play has to do for a host's batch. batches.yml reads these fields."""

    name: str | None
    wait: bool
    profile: bool
    allow: Sequence[str]
    # The wait fails if one of these leaves the batch before it has ended.
    tasks: Sequence[str]


class BusyInstance(NamedTuple):
    """A MIG instance that has processes on it."""

    gpu: int
    placement: str
    processes: tuple[str, ...]

    @classmethod
    def all_on(cls, gpus: Iterable[Gpu]) -> tuple[BusyInstance, ...]:
        found = (
            cls(gpu.index, str(each.placement), tuple(str(it) for device in each.devices for it in device.processes))
            for gpu in gpus
            for each in gpu.instances
        )
        return tuple(each for each in found if each.processes)


@dataclass(frozen=True)
class Survey(JsonValue):
    host: str
    # The concerns whose variable is set.
    declared: tuple[str, ...] = ()
    previews: Mapping[str, Preview] = field(default_factory=dict)
    # Those that are in no preview: of the variables, of the pool, or of the visit to the node.
    faults: tuple[Failure, ...] = ()
    membership: Membership = field(default_factory=Membership)
    # For the audit, the GPUs as they are.
    gpus: Sequence[Mapping[str, Any]] = ()
    # The same in short, to compare with what a Kubernetes Node offers. None where that is not done.
    cards: tuple[Card, ...] | None = field(default=None, kw_only=True)
    # Why some cards, or all, could not be read.
    gpu_error: str = field(default="", kw_only=True)
    # Where the host has a workload: what its pool is planned from, and once it is planned, the host's part.
    member: MemberSurvey | None = None
    share: Share | None = None
    batch: BatchWork | None = None
    # Why the host is marked as under repair. Such a host is not visited.
    repair: str | None = None
    # As in SurveyAnswer.
    degraded: tuple[str, ...] = ()
    running_scheduler: str | None = None
    leftovers: tuple[str, ...] = ()
    # `farfleet_on_fault` is skip.
    skips: bool = False
    # The declared concerns that the run's tags do not select. They are checked, but not previewed.
    left_out: tuple[str, ...] = ()
    # Each GPU's slices now, and once the node is converged.
    layouts: tuple[GpuChange, ...] = ()
    gpu_processes: int = 0
    busy_instances: tuple[BusyInstance, ...] = ()

    @property
    def failures(self) -> list[Failure]:
        """What is wrong, or could not be read."""
        return list(dict.fromkeys([*self.faults, *(each.failure for each in self.previews.values() if each.failure)]))

    @property
    def refusals(self) -> list[Failure]:
        return [preview.refusal for preview in self.previews.values() if preview.refusal]

    @property
    def problems(self) -> list[Failure]:
        """All that stops site.yml, as it is shown."""
        return list(dict.fromkeys([*self.failures, *map(before_any_change, self.refusals)]))

    @property
    def is_skipped(self) -> bool:
        """Whether it has problems that stop no other node. A wrong declaration always does."""
        return self.skips and bool(self.problems) and not any(each.blames_declaration for each in self.problems)

    @property
    def standing_warnings(self) -> list[str]:
        """A concern that differs gives its own warnings when it converges."""
        settled = (each for name, each in self.previews.items() if name == "scheduler" or not each.steps)
        warnings = [warning for each in settled for warning in (*each.warnings, *each.unverified)]
        return list(dict.fromkeys([*warnings, *self.leftovers, *self.scheduler_warnings]))

    @property
    def scheduler_warnings(self) -> list[str]:
        has_devices = not self.previews.keys().isdisjoint((*MIG_CONCERNS, "mlu"))
        if self.membership.scheduler or not self.running_scheduler or not (has_devices or self.is_disruptive):
            return []
        return [
            f"{self.running_scheduler} starts work here, but `farfleet_scheduler` is not declared. So farfleet drains"
            " nothing, cannot see a job that holds a slice with no process on it, and changes such nodes one at a time."
            f" Declare `farfleet_scheduler: {{name: {self.running_scheduler}}}`."
        ]

    def without(self, concerns: Collection[str]) -> Survey:
        """Return the survey of a run that leaves these concerns as they are."""
        previews = {name: preview for name, preview in self.previews.items() if name not in concerns}
        return replace(self, previews=previews).with_layouts([replace(each, after=each.now) for each in self.layouts])

    def with_layouts(self, present: Sequence[GpuChange]) -> Survey:
        """`mig` and `reconcile` each preview the other's GPUs as they are now."""
        layouts = {gpu.index: gpu for gpu in present}
        for preview in map(self.preview, MIG_CONCERNS):
            for gpu in preview.values.get("gpus", ()) if preview.steps else ():
                if (known := layouts.get(gpu["index"])) and (after := Layout.of(gpu)) != known.now:
                    layouts[known.index] = replace(known, after=after)
        return replace(self, layouts=tuple(layouts.values()))

    def preview(self, concern: str) -> Preview:
        return self.previews.get(concern) or Preview()

    def plus(self, previews: Mapping[str, Preview]) -> Survey:
        """Add the cluster's side of some concerns to the node's."""
        joined = {concern: self.preview(concern).plus(preview) for concern, preview in previews.items()}
        return replace(self, previews={**self.previews, **joined})

    def steps(self, *concerns: str) -> list[Step]:
        """Return the steps of some concerns, or of all."""
        return [step for name in concerns or self.previews for step in self.preview(name).steps]

    def converging_steps(self, concern: str) -> list[Step]:
        return [step for step in self.steps(concern) if step.action not in BATCH_STEPS]

    @property
    def differs(self) -> list[str]:
        return [name for name in CONCERNS if self.steps(name)]

    @property
    def to_converge(self) -> list[str]:
        """The concerns that differ, and those that describe the node, which any change may outdate."""
        return [
            name
            for name, concern in CONCERNS.items()
            if concern.role and (self.converging_steps(name) or (name in self.previews and concern.describes_node))
        ]

    @property
    def drain_record(self) -> Mapping[str, Any]:
        """What a node outside Kubernetes remembers of a drain."""
        return dict(self.preview("scheduler").values.get("record", {}))

    @property
    def is_disruptive(self) -> bool:
        return any(map(is_disruptive, self.steps()))

    @property
    def needs_drain(self) -> bool:
        """Also true for a restart or a reboot, where a drain is allowed."""
        if self.membership.scheduler is None:
            return False
        demanded = any(OptIn.DRAIN in step.needs or step.occupants for step in self.steps())
        return demanded or (self.is_disruptive and OptIn.DRAIN in self.membership.allow)

    @property
    def changes_devices(self) -> bool:
        return any(step.changes_devices for step in self.steps())

    @property
    def declared_cards(self) -> list[Card]:
        """The GPUs as `mig` and `reconcile` would leave them. Each previews the other's GPUs as they are now."""
        now = {card.uuid: card for card in self.cards or ()}
        previewed = (card for name in MIG_CONCERNS for card in cards_in(self.preview(name).values.get("gpus", ())))
        return list((now | {card.uuid: card for card in previewed if card != now.get(card.uuid)}).values())

    @property
    def owns_gpus(self) -> bool:
        """Whether farfleet manages the layout of any GPU once the node is converged."""
        return not self.previews.keys().isdisjoint(MIG_CONCERNS) and any(card.owner for card in self.declared_cards)

    @property
    def is_repartitioning(self) -> bool:
        batch = batch_in(self.preview("reconcile").values)
        return batch is not None and batch.state == RUNNING

    @property
    def unverified(self) -> list[str]:
        return [reason for preview in self.previews.values() for reason in preview.unverified]

    def baseline(self) -> dict[str, str]:
        """Identify the state that each disruptive concern starts from, by a hash of the steps that it has to take."""
        return {name: _digest(self._work(name)) for name in self.previews if any(map(is_disruptive, self.steps(name)))}

    def reasons_to_stay_out(self, baseline: Mapping[str, str]) -> list[str]:
        """A node is fit for service if it can be read, and each concern is as declared or as it was."""
        halfway = [
            f"farfleet_{name} is neither as declared nor as it was ({', '.join(work)})"
            for name, before in baseline.items()
            if (work := self._work(name)) and _digest(work) != before
        ]
        return [*map(str, self.problems), *halfway]

    def _work(self, concern: str) -> list[str]:
        """Only the steps that jobs would notice count. Stored baselines are hashes of this, so it must not change."""
        noticed = (step for step in self.steps(concern) if step.disruption != Disruption.NONE or step.changes_devices)
        return [f"{step.target}: {step.summary}" for step in noticed]


def is_disruptive(step: Step) -> bool:
    return bool(set(step.needs) - {OptIn.TAKEOVER} or step.occupants or step.disruption in HARMFUL)


def _digest(work: list[str]) -> str:
    return digest(work)[:12]
