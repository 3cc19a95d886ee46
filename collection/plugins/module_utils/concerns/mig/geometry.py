"""The resource that converges GPUs: their owner, mode and instances."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from ...core.converge import Resource
from ...core.errors import Failure, FarfleetError, RebootRequired, Refused, placed
from ...core.host import Host
from ...core.steps import AT_BOOT, Policy, Step
from ...hardware.gpu import holders, nvml, records
from ...hardware.gpu.description import describe
from ...hardware.gpu.model import Gpu, GpuSnapshot, Process
from ...hardware.gpu.nvml_models import catalogue_warning
from ...hardware.gpu.nvml_session import SESSION
from ...hardware.gpu.nvml_writer import DEFAULT_BUSY_TIMEOUT, Writer
from ...hardware.gpu.records import GpuRecord
from ...system.systemd import unit_of
from . import mode
from .changes import GpuStep, InstanceStep, after_steps, instance_steps
from .goals import Goal
from .mode import ModePending, ModeStep
from .ownership import ClaimStep, claim
from .strategy import require_served

Item = TypeVar("Item")


@dataclass(frozen=True)
class GeometrySettings:
    busy_timeout: float = DEFAULT_BUSY_TIMEOUT
    pause_services: Sequence[str] = ()
    mig_strategy: str | None = None
    # For the check of `mig_strategy`: the node's other GPUs, as the preview of `mig` would leave them.
    previewed_gpus: Sequence[Gpu] = ()
    # UUIDs that the check leaves out: the workload's own run checks them, or they stay as they are.
    unchecked_gpus: Collection[str] = ()
    # UUIDs that the host's declaration gives to this owner alone, so that they need no `takeover`.
    movable: Collection[str] = ()
    warnings: Sequence[str] = ()
    unverified: Sequence[str] = ()
    # Names the declared cards that cannot be read, so that the others can go on. By default such a card stops the run.
    shortfall: Callable[[GpuSnapshot], Failure | None] = lambda _: None
    # Without it, nothing is kept for the next boot, and a GPU is claimed only when it is changed.
    persist: bool = True
    # UUIDs that the same run releases without changing them.
    let_go: Collection[str] = ()


@dataclass(frozen=True)
class Observed:
    snapshot: GpuSnapshot
    records: Mapping[str, GpuRecord]
    display_module: bool
    competitors: Sequence[str]
    # Processes of the services that are paused before any change.
    paused_processes: frozenset[Process]


@dataclass
class Geometry(Resource[Observed, GpuStep]):
    """`goals` gives, for an observation, what is wanted of each GPU by UUID. Other GPUs are not touched."""

    host: Host
    policy: Policy
    goals: Callable[[Observed], Mapping[str, Goal]]
    settings: GeometrySettings
    # Who claims the GPUs; None when a recorded layout is put back.
    owner: str | None
    name: str = "GPUs"
    latest: GpuSnapshot = field(default=GpuSnapshot("", ()), init=False)
    _touched: list[str] = field(default_factory=list, init=False)
    _awaiting_reboot: dict[str, ModePending] = field(default_factory=dict, init=False)

    @cached_property
    def _writer(self) -> Writer:
        return Writer(self.host, self.settings.busy_timeout)

    @cached_property
    def _switch(self) -> mode.Switch:
        return mode.Switch(self._writer, self.policy)

    def _read_gpus(self) -> GpuSnapshot:
        return nvml.observe(self.host)

    def observe(self) -> Observed:
        self.latest = self._read_gpus()
        paused = {name for unit in self.settings.pause_services for name in (unit, f"{unit}.service")}
        processes = [process for gpu in self.latest.gpus for process in gpu.all_processes] if paused else []
        return Observed(
            self.latest,
            records.load(self.host),
            holders.display_module_loaded(self.host),
            holders.competing_managers(self.host),
            frozenset(process for process in processes if unit_of(self.host, process.pid) in paused),
        )

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> Sequence[GpuStep]:
        """Claim, empty the GPUs whose MIG goes off, switch modes, then change instances: modes fail most often."""
        gpus = {gpu.uuid: _without_processes(gpu, observed.paused_processes) for gpu in observed.snapshot.gpus}
        work = _running_work(replace(observed.snapshot, gpus=tuple(gpus.values())), observed.records)
        claims: list[GpuStep] = []
        clearing: list[GpuStep] = []
        modes: list[ModeStep] = []
        shaping: list[GpuStep] = []
        for uuid, goal in self.goals(observed).items():
            if uuid not in gpus:
                if self.shortfall(observed) and uuid not in self._touched:
                    continue
                raise nvml.no_such_gpu(uuid, observed.snapshot.lost)
            gpu = gpus[uuid]
            if self.owner:
                claims += claim(gpu, observed.records.get(uuid), self.owner, is_moved=uuid in self.settings.movable)
            if gpu.mig_capable:
                modes += mode.plan(
                    gpu, goal.enabled, self.policy, display_module=observed.display_module, node_work=work
                )
                (shaping if goal.enabled else clearing).extend(instance_steps(gpu, goal.shapes_on(gpu), self.policy))
        if not self.settings.persist:
            recorded = {*observed.records, *(step.uuid for step in (*clearing, *modes, *shaping))}
            claims = [step for step in claims if step.uuid in recorded]
        steps = [*claims, *clearing, *modes[:-1], *(replace(last, is_last=True) for last in modes[-1:]), *shaping]
        self._require_served(observed, steps)
        return steps

    def _require_served(self, observed: Observed, steps: Sequence[GpuStep]) -> None:
        settings, own = self.settings, self.goals(observed)
        afterwards = {gpu.uuid: gpu for gpu in after_steps(observed.snapshot.gpus, steps)}
        afterwards.update((gpu.uuid, gpu) for gpu in settings.previewed_gpus if gpu.uuid not in own)
        require_served(
            (gpu for gpu in afterwards.values() if gpu.uuid not in settings.unchecked_gpus), settings.mig_strategy
        )

    def guard(self, steps: Sequence[Step]) -> AbstractContextManager[object]:
        return SESSION.kept_open()

    def apply(self, step: GpuStep) -> None:
        if step.uuid not in self._touched:
            self._touched.append(step.uuid)
        if isinstance(step, ClaimStep):
            records.update(self.host, {step.uuid: step.record})
        elif isinstance(step, InstanceStep):
            step.take(self._writer)
        elif isinstance(step, ModeStep):
            pending = self._switch.to(step.uuid, step.enabled)
            if pending and not step.may_reboot:
                raise pending
            if pending:
                self._awaiting_reboot[step.uuid] = pending
            if step.is_last and self._awaiting_reboot:
                raise self._stage_reboot()

    def _stage_reboot(self) -> FarfleetError:
        stored = records.load(self.host)
        cause = "; ".join(f"{pending.where}: {pending.cause}" for pending in self._awaiting_reboot.values())
        work = _running_work(self._writer.snapshot(), stored)
        if work:
            return Refused(f"{cause}. A reboot would end {', '.join(work)}", remedy="Let that work finish first.")
        # Otherwise the boot unit would switch the mode straight back.
        records.update(self.host, {uuid: replace(stored[uuid], boot=None) for uuid in self._awaiting_reboot})
        staged = RebootRequired(cause, remedy="Reboot the node and run again.")
        # With FARFLEET_ROOT set, Ansible would reboot a container, or the machine that runs the simulator.
        staged.details["can_reboot"] = self.host.root == Path("/")
        return staged

    def restore(self, observed: Observed) -> None:
        """Try every GPU. One that cannot be restored keeps its record of what was found."""
        before = {gpu.uuid: gpu for gpu in observed.snapshot.gpus}
        _try_each(self._touched, lambda uuid: self._restore_gpu(before[uuid], observed.records.get(uuid)))

    def _restore_gpu(self, before: Gpu, record: GpuRecord | None) -> None:
        now = self._writer.gpu(before.uuid)
        if not before.mig_enabled:
            self._restore_instances(now, before)
        newly_pending = now.mig_pending != before.mig_enabled == before.mig_pending
        if now.mig_enabled != before.mig_enabled or newly_pending:
            pending = self._switch.to(before.uuid, before.mig_enabled)
            if pending:
                raise pending
        if before.mig_enabled:
            self._restore_instances(self._writer.gpu(before.uuid), before)
        records.update(self.host, {before.uuid: record})

    def _restore_instances(self, now: Gpu, before: Gpu) -> None:
        steps = instance_steps(now, [instance.shape for instance in before.instances], self.policy)
        _try_each(steps, lambda step: step.take(self._writer))

    def view(self, observed: Observed, steps: Sequence[GpuStep]) -> Any:
        owners = _owners(observed, steps)
        return {
            str(gpu): {
                "owner": owners.get(gpu.uuid),
                "mig": mode.on_off(gpu.mig_enabled)
                + ("" if gpu.mig_enabled == gpu.mig_pending else f", {mode.on_off(gpu.mig_pending)} pending"),
                "instances": [
                    name
                    for instance in gpu.instances
                    for name in instance.shape.names or [f"{instance.placement} (no device)"]
                ],
            }
            for gpu in after_steps(observed.snapshot.gpus, steps)
            if gpu.uuid in self.goals(observed)
        }

    def report(self, observed: Observed, steps: Sequence[GpuStep]) -> dict[str, Any]:
        # Declared GPUs count as owned even without a record (`persist: false`), so that a workload leaves them alone.
        owners = dict.fromkeys(self.goals(observed), self.owner) | _owners(observed, steps)
        released = self.settings.let_go if self.owner else self.goals(observed)
        gpus = [
            describe(gpu, None if gpu.uuid in released else owners.get(gpu.uuid))
            for gpu in after_steps(observed.snapshot.gpus, steps)
        ]
        return {"gpus": gpus, "competing_managers": list(observed.competitors)}

    def warnings(self, observed: Observed) -> Sequence[str]:
        competing = [
            f"{name} also manages MIG on this node, and will undo layouts that it did not make. Disable it."
            for name in (observed.competitors if self.owner else ())
        ]
        lost = [card.warning for card in observed.snapshot.lost]
        unusual = filter(None, map(catalogue_warning, observed.snapshot.gpus))
        reset = [f"{gpu} was reset to change its MIG mode." for gpu in self._switch.reset] if self._touched else []
        return [*self.settings.warnings, *competing, *lost, *unusual, *reset]

    def unverified(self, observed: Observed) -> Sequence[str]:
        return self.settings.unverified

    def shortfall(self, observed: Observed) -> Failure | None:
        return self.settings.shortfall(observed.snapshot)


class GeometryAtBoot(Geometry):
    """Reads only its own GPU, so that a card that is slow to answer delays no other."""

    def __init__(self, host: Host, uuid: str, goals: Callable[[Observed], Mapping[str, Goal]]) -> None:
        super().__init__(host, AT_BOOT, goals, GeometrySettings(), None, uuid)

    def _read_gpus(self) -> GpuSnapshot:
        return GpuSnapshot("", (nvml.Reader(self.host).gpu(self.name),))


def _owners(observed: Observed, steps: Sequence[GpuStep]) -> dict[str, str]:
    claimed = {step.uuid: step.record for step in steps if isinstance(step, ClaimStep) and step.record}
    return {uuid: record.owner for uuid, record in {**observed.records, **claimed}.items()}


def _running_work(snapshot: GpuSnapshot, stored: Mapping[str, GpuRecord]) -> list[str]:
    batches = sorted({f"the batch of {record.owner}" for record in stored.values() if record.held})
    # A card that still tells its UUID is on the bus, and may have work that cannot be listed.
    unseen = [f"whatever runs on {card}, which cannot be read" for card in snapshot.lost if card.uuid]
    return [*batches, *(f"{process} on {gpu}" for gpu in snapshot.gpus for process in gpu.all_processes), *unseen]


def _without_processes(gpu: Gpu, gone: frozenset[Process]) -> Gpu:
    def staying(processes: Sequence[Process]) -> tuple[Process, ...]:
        return tuple(process for process in processes if process not in gone)

    instances = tuple(
        replace(instance, devices=tuple(replace(each, processes=staying(each.processes)) for each in instance.devices))
        for instance in gpu.instances
    )
    return replace(gpu, instances=instances, processes=staying(gpu.processes))


def _try_each(items: Sequence[Item], action: Callable[[Item], None]) -> None:
    """Go on after a failure, and report all of them at the end."""
    failures = []
    for item in items:
        try:
            action(item)
        except FarfleetError as error:
            failures.append(error)
    if failures:
        causes = "; ".join(placed(each.where, each.cause) for each in failures)
        raise FarfleetError(causes, remedy=" ".join(dict.fromkeys(each.remedy for each in failures)))
