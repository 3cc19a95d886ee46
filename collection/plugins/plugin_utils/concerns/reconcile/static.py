"""Plans a pool whose GPUs each keep one layout, changing no more layouts than the gain is worth."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....module_utils.concerns.reconcile.plans.plan import GpuPlan, Makespans, Plan
from ....module_utils.concerns.reconcile.plans.share import PoolPlan, Share, Stamp
from ....module_utils.core.errors import InvalidInput
from ....module_utils.hardware.gpu.catalogue import first_key
from ....module_utils.hardware.gpu.model import Gpu
from ...inputs.manifest import Task
from ...planner.inputs import PoolGpu
from ...planner.workloads import NO_SERVICES, ServiceLayout
from . import services
from .decision import Decision, KnownShares, needs_plan_file, shares_to_send
from .measured import with_times
from .members import Member, require_gpus
from .services import ScheduledWork
from .sidelined import NOBODY, Sidelined, stand_in
from .workload import Workload, digest


def plan_static(
    workload: Workload,
    hosts: Sequence[str],
    members: Sequence[Member],
    filed: PoolPlan | None = None,
    sidelined: Sidelined = NOBODY,
    scheduled_work: ScheduledWork = services.no_scheduled_work,
) -> Decision:
    """`hosts` is the pool, `members` its healthy hosts that were observed, and `filed` the plan file's content."""
    is_pulled_by_several = workload.pulled and len(hosts) > 1
    hosts = workload.planned_hosts(hosts, sidelined.under_repair)
    known, basis = KnownShares.find(workload, hosts, members, filed), workload.basis(hosts)
    known = replace(known, sidelined=_shares_of_sick(workload, hosts, sidelined.sick))

    def decision(shares: Mapping[str, Share]) -> Decision:
        plan = PoolPlan.of(shares.values()) if len(shares) == len(hosts) else None
        held = {host: shares[host].task_names if host in shares else [] for host in sidelined.hosts}
        notes = [*sidelined.notes(workload, held), *sidelined.replica_notes(workload, shares)]
        return Decision(shares_to_send(members, shares), plan, notes=notes)

    for shares in (known.in_file, {**known.on_nodes, **known.sidelined}):
        is_complete = len(shares) == len(hosts)
        own = ((member, shares.get(member.host)) for member in members)
        is_current = all(share and share.stamp == _stamp(workload, basis, member, share.gpus) for member, share in own)
        if is_current and _belong_together(shares, workload, complete=is_complete):
            return decision(shares)
        if is_pulled_by_several:
            raise needs_plan_file(workload)
    with sidelined.planning_around(workload):
        return decision(_new_plan(workload, hosts, members, known, scheduled_work).shares())


def _shares_of_sick(workload: Workload, hosts: Sequence[str], sick: Sequence[Member]) -> dict[str, Share]:
    stored, stamp = KnownShares.find(workload, hosts, sick, None).on_nodes, Stamp(workload.basis(hosts), "")
    return _trimmed(workload, {each.host: stand_in(workload, each.host, stamp, stored.get(each.host)) for each in sick})


def _trimmed(workload: Workload, shares: Mapping[str, Share]) -> dict[str, Share]:
    """Drop the tasks and services that have left the manifest, and those that two hosts have from different plans."""
    left, trimmed = {task.name for task in workload.tasks}, {}
    for host, share in sorted(shares.items()):
        served = services.without_replicas(share, but={service.name for service in workload.services})
        trimmed[host] = replace(share, gpus=tuple(_with_only(gpu, left) for gpu in served.gpus))
        left.difference_update(share.task_names)
    return trimmed


def _with_only(gpu: GpuPlan, names: Collection[str]) -> GpuPlan:
    instances = (replace(each, tasks=tuple(run for run in each.tasks if run.name in names)) for each in gpu.instances)
    return replace(gpu, instances=tuple(instances))


def _stamp(workload: Workload, basis: str, member: Member, planned: Sequence[GpuPlan]) -> Stamp:
    """The GPUs' profiles are left out of the hash: a driver may list them differently once MIG is on."""
    counts_cores = any(task.cpus for task in workload.tasks)
    by_uuid = {gpu.uuid: gpu for gpu in planned}
    hardware = sorted(
        [
            gpu.uuid,
            first_key(card),
            gpu.strategy,
            gpu.single_profile,
            gpu.cores if counts_cores else None,
            _work_that_counts(workload, member, card, gpu, by_uuid.get(card.uuid)),
        ]
        for card, gpu in zip(member.gpus, member.pool_gpus(planned), strict=True)
    )
    return Stamp(basis, digest(hardware))


def _work_that_counts(
    workload: Workload, member: Member, card: Gpu, gpu: PoolGpu, planned: GpuPlan | None
) -> list[Any]:
    """Tasks are planned around other work until it ends. Services care only for work that their plan would destroy."""
    replicas = {name for name, each in services.layout_by_name(card, planned).items() if each.service}
    busy = [each.placement for each in gpu.standing if math.isinf(each.busy_until)]
    around = sorted(each.identity for each in busy if str(each) not in replicas)
    if not workload.services:
        return around
    return [around if workload.tasks else [], services.work_in_the_way(member, card, planned)]


def _belong_together(shares: Mapping[str, Share], workload: Workload, *, complete: bool = False) -> bool:
    """True if no task is placed twice and, for the `complete` pool, no task or replica is missing."""
    placed = [name for share in shares.values() for name in share.task_names]
    if len(set(placed)) < len(placed):
        return False
    has_all_tasks = set(placed) == {task.name for task in workload.tasks}
    return not complete or (has_all_tasks and services.meets_demand(workload, shares.values()))


def _new_plan(
    workload: Workload,
    hosts: Sequence[str],
    members: Sequence[Member],
    known: KnownShares,
    scheduled_work: ScheduledWork,
) -> PoolPlan:
    basis = workload.basis(hosts)
    previous = {host: share.gpus for host, share in {**known.in_file, **known.on_nodes}.items()}
    before = {each.host: _stamp(workload, basis, each, previous.get(each.host, ())).to_json() for each in members}
    inputs = digest([basis, before])
    kept = _kept_shares(workload, hosts, members, known, inputs)
    free = sorted((member for member in members if member.host not in kept), key=lambda member: member.host)
    if not any(share.gpus for share in kept.values()):
        require_gpus(free, workload.name)
    taken = {name for share in kept.values() for name in share.task_names}
    tasks = [task for task in workload.tasks if task.name not in taken]
    layout = NO_SERVICES
    if workload.services:
        gpus = [gpu for each in free for gpu in each.pool_gpus(previous.get(each.host, ()))]
        layout = services.lay_out(workload, free, previous, kept.values(), scheduled_work, tasks, gpus)
    plan = layout.alone() if workload.services and not tasks else _place(workload, tasks, free, previous, layout)
    stamps = {host: share.stamp for host, share in kept.items()}
    for member in free:
        stamps[member.host] = _stamp(workload, basis, member, [gpu for gpu in plan.gpus if gpu.node == member.host])
    plan = _with_kept(workload, plan, kept) if kept else plan
    return PoolPlan(workload.name, inputs, plan.figures, stamps, plan.gpus)


def _kept_shares(
    workload: Workload, hosts: Sequence[str], members: Sequence[Member], known: KnownShares, inputs: str
) -> dict[str, Share]:
    """Unobserved hosts keep their shares. So do those that an earlier wave or an interrupted rollout has reached."""
    absent = _trimmed(workload, known.of_unobserved(workload, hosts, members))
    reached = {host: share for host, share in known.on_nodes.items() if share.inputs == inputs}
    has_other_gpus = any(member.gpus for member in members if member.host not in reached)
    return absent | reached if has_other_gpus and _belong_together(absent | reached, workload) else absent


def _place(
    workload: Workload,
    tasks: Sequence[Task],
    members: Sequence[Member],
    previous: Mapping[str, Sequence[GpuPlan]],
    layout: ServiceLayout,
) -> Plan:
    tasks = with_times(workload, members, tasks)
    gpus = [gpu for each in members for gpu in each.pool_gpus(previous.get(each.host, ()))]
    try:
        return layout.added_to(_least_disturbing(workload, tasks, layout.left_of(gpus)), gpus)
    except InvalidInput:
        if not any(math.isinf(standing.busy_until) for gpu in gpus for standing in gpu.standing):
            raise
    # There is no room beside the running work. The nodes will refuse this plan, and name that work.
    gpus = [gpu for each in members for gpu in each.pool_gpus(previous.get(each.host, ()), avoid_work=False)]
    return layout.added_to(_least_disturbing(workload, tasks, layout.left_of(gpus)), gpus)


def _least_disturbing(workload: Workload, tasks: Sequence[Task], gpus: Sequence[PoolGpu]) -> Plan:
    from ...planner.planning import make_plan  # Loads numpy, which a run whose plan still holds does not need.

    best = make_plan(tasks, gpus, workload.options)
    if not any(gpu.standing for gpu in gpus):
        return best
    try:
        staying = make_plan(tasks, [replace(gpu, fixed=bool(gpu.standing)) for gpu in gpus], workload.options)
    except InvalidInput:
        return best
    if best.makespan < staying.makespan * (1 - workload.min_gain):
        return best
    return replace(best, gpus=staying.gpus)


def _with_kept(workload: Workload, plan: Plan, kept: Mapping[str, Share]) -> Plan:
    gpus = [gpu for share in kept.values() for gpu in share.gpus]
    end = max((gpu.end for gpu in gpus), default=0.0)
    makespans = Makespans(*(None if makespan is None else max(makespan, end) for makespan in plan.makespans))
    merged = replace(plan, gpus=(*plan.gpus, *gpus), makespans=makespans)
    if plan.guessed or workload.rests_on_guesses(kept.values()):
        return replace(merged, lower_bound=0.0, guessed=True)
    # The planner's bound holds only for the hosts that it was given.
    timed = (task for task in workload.tasks if task.has_fixed_times)
    shortest = (min(min(times.values()) for times in task.seconds.values()) for task in timed)
    return replace(merged, lower_bound=min(max(shortest, default=0.0), merged.makespan))
