"""Lays out a workload's services on its pool. A new layout starts from what stands on the cards, drift and all."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ....module_utils.concerns.reconcile.plans.plan import GpuPlan, Place, PlannedInstance
from ....module_utils.concerns.reconcile.plans.share import Share
from ....module_utils.core.errors import InvalidInput, Refused
from ....module_utils.hardware.gpu.model import WHOLE, Gpu, Instance
from ....module_utils.hardware.gpu.names import placement_of
from ...inputs.manifest import Task
from ...planner.inputs import NodeState, PoolGpu, StandingInstance, require_within_limits
from ...planner.services.devices import Worth, model_in_plan, worth_of
from ...planner.services.planning import plan_services
from ...planner.services.pool import Need, Replica
from ...planner.services.room_for_tasks import leaving_room
from ...planner.workloads import ServiceLayout
from .members import Member
from .workload import Workload

# Takes hosts that declare a scheduler, and returns those on which it has work, each with whether that may hold a GPU.
ScheduledWork = Callable[[Sequence[str]], Mapping[str, bool]]


def no_scheduled_work(hosts: Sequence[str]) -> Mapping[str, bool]:
    return {}


def lay_out(
    workload: Workload,
    members: Sequence[Member],
    previous: Mapping[str, Sequence[GpuPlan]],
    kept: Collection[Share],
    scheduled_work: ScheduledWork,
    tasks: Sequence[Task],
    task_gpus: Sequence[PoolGpu],
) -> ServiceLayout:
    """Plan for `members`. The hosts of the `kept` shares go on serving what they have.

    Room is left for `tasks`, whose planner sees the members' GPUs as `task_gpus`.
    """
    gpus = [gpu for member in members for gpu in _pool_gpus(workload, member, previous.get(member.host, ()))]
    require_within_limits(gpus, workload.options)
    working = scheduled_work([member.host for member in members if member.has_scheduler]) if workload.services else {}
    nodes = {member.host: _node_state(member, working) for member in members}
    settled = [replica for need in _needs(workload, kept).values() for replica in need.settled]
    where, held = f"workload {workload.name}", {gpu.uuid for gpu in gpus if gpu.fixed}
    try:
        figures, planned = leaving_room(
            tasks,
            task_gpus,
            lambda more: plan_services([*workload.services, *more], gpus, workload.options, nodes, settled, where),
            lambda plan: ServiceLayout(*plan, held).left_of(task_gpus),
        )
    except InvalidInput as error:
        if error.where != where or not held:
            raise
        raise Refused(
            f"while its batch runs, {error.cause}. The batch's GPUs get no new replica until it ends",
            where=where,
            remedy="Run again after the batch, or end it with `farfleet cancel`."
            f" To do without the batch's GPUs: {error.remedy}",
        ) from error
    elsewhere = sum(bool(gpu.replicas) for share in kept for gpu in share.gpus)
    figures = figures._replace(gpus=figures.gpus + elsewhere, lower_bound=figures.lower_bound + elsewhere)
    return ServiceLayout(figures if workload.services else None, planned, held)


def as_stored(members: Sequence[Member], shares: Collection[Share]) -> ServiceLayout:
    """Return the layout that these shares have, to plan other tasks around."""
    gpus = [replace(gpu, instances=gpu.reserved) for share in shares for gpu in share.gpus]
    held = {uuid for member in members for uuid in member.answer.held_gpus}
    return ServiceLayout(next((share.figures.services for share in shares), None), gpus, held)


def meets_demand(workload: Workload, shares: Collection[Share]) -> bool:
    """Shares from different plans, as an interrupted rollout leaves them, may not add up."""
    return not any(need.shortfall() for need in _needs(workload, shares).values())


def note_on_gpus_to_free(workload: Workload, members: Sequence[Member], shares: Mapping[str, Share]) -> list[str]:
    """Said when a plan is handed out, and not in the runs after that."""
    new = (shares[each.host].figures.services for each in members if shares.get(each.host, each.share) != each.share)
    figures = next(new, None)
    return [f"In workload {workload.name}, {figures}."] if figures and figures.would_free else []


def replicas_of(gpus: Iterable[GpuPlan]) -> set[tuple[str | None, str, str | None]]:
    return {(gpu.uuid, str(each), each.service) for gpu in gpus for each in gpu.replicas}


def without_replicas(share: Share, but: Collection[str] = ()) -> Share:
    """Keep only the replicas of the services in `but`."""

    def renamed(gpu: GpuPlan) -> GpuPlan:
        kept = (each if each.service in but else replace(each, service=None) for each in gpu.instances)
        return replace(gpu, instances=tuple(kept))

    return replace(share, gpus=tuple(map(renamed, share.gpus)))


def layout_by_name(gpu: Gpu, planned: GpuPlan | None) -> dict[str, PlannedInstance]:
    """The names are as the driver spells them now, which may not be as it did while MIG was off."""
    layout = planned.layout if planned else ()
    return {str(each if each.profile == WHOLE else placement_of(gpu.model, str(each))): each for each in layout}


def work_in_the_way(member: Member, gpu: Gpu, planned: GpuPlan | None) -> list[str]:
    """Return the instances that a static plan could no longer destroy, as work has come since. It is made anew."""
    layout = layout_by_name(gpu, planned)
    return [name for name in _untouchable(member, gpu) if layout and name not in layout and not member.drains]


def has_work_in_the_way(member: Member, share: Share) -> bool:
    """The same for a timed plan, which says only where the replicas go. A batch's own GPUs get no new one."""

    def is_in_the_way(gpu: Gpu, planned: GpuPlan) -> bool:
        replicas = [planned.place_of(each) for each in planned.replicas]
        own = {name for name, each in layout_by_name(gpu, planned).items() if each.service}
        others = (place for name, place in _untouchable(member, gpu).items() if name not in own)
        return any(place.overlaps(replica) for place in others for replica in replicas)

    found = {gpu.uuid: gpu for gpu in member.gpus if gpu.uuid not in member.answer.held_gpus and not member.drains}
    return any(is_in_the_way(found[each.uuid], each) for each in share.gpus if each.uuid in found)


def _node_state(member: Member, working: Mapping[str, bool]) -> NodeState:
    uses_gpus = working.get(member.host, False) or _has_processes(member)
    has_work = uses_gpus or member.host in working
    return NodeState(member.has_scheduler, has_work, member.drains, has_only_cpu_work=has_work and not uses_gpus)


def _untouchable(member: Member, gpu: Gpu) -> dict[str, Place]:
    """Return by name what cannot go without ending work. Under a scheduler, that is all on a node that has any."""
    is_all = member.has_scheduler and _has_processes(member)
    placements = (each.placement for each in gpu.instances if is_all or _is_busy(each))
    places = [Place(gpu.uuid, each.profile.name, each.start, each.profile.memory_slices) for each in placements]
    if gpu.processes or (is_all and not gpu.mig_enabled):
        places.append(Place(gpu.uuid, WHOLE, 0, 1))
    return {str(place): place for place in places}


def _needs(workload: Workload, shares: Collection[Share]) -> dict[str, Need]:
    """Count the replicas in these shares that their services can still use."""
    services = {service.name: service for service in workload.services}
    found: dict[str, list[Replica]] = {name: [] for name in services}
    known: dict[tuple[str, str, str], Worth | None] = {}
    placed = [(gpu, each) for share in shares for gpu in share.gpus for each in gpu.replicas]
    for gpu, instance in placed:
        if service := services.get(instance.service or ""):
            if (key := (service.name, gpu.model, instance.profile)) not in known:
                known[key] = worth_of(service, model_in_plan(gpu.model, [instance.profile]), instance.profile)
            own, worth = found[service.name], known[key]
            if worth and not (service.one_size and own and own[0].worth.size != worth.size):
                own.append(Replica(service.name, gpu.node, worth))
    return {name: Need(services[name], {}, tuple(replicas)) for name, replicas in found.items()}


def _pool_gpus(workload: Workload, member: Member, previous: Sequence[GpuPlan]) -> list[PoolGpu]:
    planned = {gpu.uuid: gpu for gpu in previous}
    return [
        _with_standing(bare, gpu, layout_by_name(gpu, planned.get(gpu.uuid)), is_held=_is_held(workload, member, gpu))
        for bare, gpu in zip(member.pool_gpus(), member.gpus, strict=True)
    ]


def _is_held(workload: Workload, member: Member, gpu: Gpu) -> bool:
    return not workload.options.static and gpu.uuid in member.answer.held_gpus


def _with_standing(bare: PoolGpu, gpu: Gpu, planned: Mapping[str, PlannedInstance], *, is_held: bool) -> PoolGpu:
    """A batch may make an instance on its GPUs at any moment, so only those that are closed to it are of use."""

    def state(name: str, is_busy: bool, is_split: bool = False) -> tuple[float, bool, str | None]:
        before = planned.get(name)
        service = before.service if before else None
        runs_a_task = is_busy and before is not None and bool(before.tasks)
        is_reusable = not (is_split or runs_a_task) and (bool(service) or not is_held)
        return math.inf if is_busy or is_held else 0.0, is_reusable, service

    def is_seen(name: str) -> bool:
        return not is_held or (name in planned and math.isinf(planned[name].ready_at))

    if not gpu.mig_enabled and is_seen(f"{WHOLE}@0"):
        busy_until, reusable, service = state(f"{WHOLE}@0", bool(gpu.processes))
        return replace(
            bare, mig_enabled=False, busy_until=busy_until, reusable=reusable, service=service, fixed=is_held
        )
    standing = (
        StandingInstance(each.placement, *state(str(each.placement), _is_busy(each), _is_split(each)))
        for each in gpu.instances
        if is_seen(str(each.placement))
    )
    return replace(bare, standing=tuple(standing), fixed=is_held)


def _is_busy(instance: Instance) -> bool:
    return any(device.processes for device in instance.devices)


def _is_split(instance: Instance) -> bool:
    return instance.shape.sizes != (instance.placement.profile.compute_slices,)


def _has_processes(member: Member) -> bool:
    return any(gpu.all_processes for gpu in (*member.gpus, *member.others))
