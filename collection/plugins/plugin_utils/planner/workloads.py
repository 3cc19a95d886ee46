"""Plans a whole manifest: its services first, and then its tasks on the slices that those leave."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...module_utils.concerns.reconcile.plans.plan import GpuPlan, Makespans, Plan, PlannedInstance, ServiceFigures
from ...module_utils.core.errors import InvalidInput
from ...module_utils.hardware.gpu.model import WHOLE
from ...module_utils.hardware.gpu.names import placement_of
from ..inputs.manifest import Manifest
from .gpu_list import OFFLINE
from .inputs import PlanOptions, PoolGpu, StandingInstance, require_within_limits
from .services.planning import plan_services
from .services.room_for_tasks import leaving_room


@dataclass(frozen=True)
class ServiceLayout:
    """Where the replicas are. Their instances are closed to tasks."""

    figures: ServiceFigures | None = None
    gpus: Sequence[GpuPlan] = ()
    # The UUIDs of GPUs on which all that is never ready is closed too: a batch leaves a former replica alone.
    held: Collection[str | None] = ()

    def alone(self) -> Plan:
        return Plan(True, "best", 0.0, Makespans(0.0, 0.0, 0.0, 0.0), tuple(self.gpus), services=self.figures)

    def left_of(self, gpus: Sequence[PoolGpu]) -> list[PoolGpu]:
        """Return the GPUs as the tasks' planner must see them."""
        return [self._left_of(gpu) for gpu in gpus]

    def added_to(self, plan: Plan, gpus: Sequence[PoolGpu]) -> Plan:
        """`plan` was made for what `left_of(gpus)` returned."""
        # Under `single`, tasks on one GPU decide the layout of the node's others.
        uniform = {gpu.node for gpu in gpus if gpu.strategy == "single"}
        uniform &= {gpu.node for gpu in plan.gpus if not gpu.idle}
        merged = (self.merged(gpu, is_unused=plan.static and gpu.idle and gpu.node not in uniform) for gpu in plan.gpus)
        return replace(plan, gpus=tuple(merged), services=self.figures)

    def merged(self, tasks: GpuPlan, *, is_unused: bool = False) -> GpuPlan:
        """Return one GPU's plan for tasks, with its replicas. One that `is_unused` stays as the services leave it."""
        own = self._by_gpu.get((tasks.node, tasks.index))
        if own is None:
            return tasks
        closed = {each.start: each for each in self._closed(own)}
        if is_unused or any(each.profile == WHOLE for each in closed.values()):
            return own
        gone = (each for each in own.instances if each.destroy_at is not None and closed)
        instances = [*gone, *closed.values(), *(each for each in tasks.instances if each.start not in closed)]
        return replace(tasks, instances=tuple(sorted(instances, key=lambda each: each.create_at is not None)))

    @cached_property
    def _by_gpu(self) -> dict[tuple[str, int], GpuPlan]:
        return {(gpu.node, gpu.index): gpu for gpu in self.gpus}

    @cached_property
    def _profile_of_node(self) -> dict[str, str]:
        return {gpu.node: replica.profile for gpu in self.gpus for replica in gpu.replicas}

    def _closed(self, gpu: GpuPlan) -> Sequence[PlannedInstance]:
        return gpu.reserved if gpu.uuid in self.held else gpu.replicas

    def _left_of(self, gpu: PoolGpu) -> PoolGpu:
        if gpu.strategy == "single" and (profile := self._profile_of_node.get(gpu.node)):
            gpu = replace(gpu, strategy="none") if profile == WHOLE else replace(gpu, single_profile=profile)
        planned = self._by_gpu.get((gpu.node, gpu.index))
        if not planned or not (closed := self._closed(planned)):
            return gpu
        if closed[0].profile == WHOLE:
            return replace(gpu, strategy="none", standing=(), busy_until=math.inf)
        places = [placement_of(gpu.model, str(each)) for each in closed]
        taken = {at for place in places for at in place.slices}
        gone = {str(each) for each in planned.instances if each.destroy_at is not None}
        beside = (s for s in gpu.standing if taken.isdisjoint(s.placement.slices) and str(s.placement) not in gone)
        return replace(gpu, standing=(*(StandingInstance(place, math.inf) for place in places), *beside))


NO_SERVICES = ServiceLayout()


def plan_manifest(manifest: Manifest, gpus: Sequence[PoolGpu], options: PlanOptions) -> Plan:
    """For empty GPUs, as `--gpus` gives them."""
    require_within_limits(gpus, options)
    layout = NO_SERVICES
    if manifest.services:
        _require_nodes(manifest, gpus)
        planned = leaving_room(
            manifest.tasks,
            gpus,
            lambda more: plan_services([*manifest.services, *more], gpus, options, where="--gpus"),
            lambda plan: ServiceLayout(*plan).left_of(gpus),
        )
        layout = ServiceLayout(*planned)
        if not manifest.tasks:
            return layout.alone()
    from .planning import make_plan  # Loads numpy, which services do not need.

    return layout.added_to(make_plan(manifest.tasks, layout.left_of(gpus), options), gpus)


def _require_nodes(manifest: Manifest, gpus: Sequence[PoolGpu]) -> None:
    if all(gpu.node == OFFLINE for gpu in gpus) and (service := next((s for s in manifest.services if s.spare), None)):
        raise InvalidInput(
            f"service {service.name!r} must survive the loss of a node, and --gpus describes one node",
            where=service.where(),
            remedy="Give nodes times GPUs, as in --gpus H100-80GB:4x8.",
        )
