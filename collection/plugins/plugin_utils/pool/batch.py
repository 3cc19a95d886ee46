"""Plans a pool's batch around what its nodes have done and are doing.

A task stays on the host that it was first given to. That host's runner may start it at any moment, even while it
is being planned, so moving it could run it twice.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from ...module_utils.errors import InvalidInput
from ...module_utils.mig.model import WHOLE
from ...module_utils.workload.shares import Share, task_names
from ..manifest import Task
from ..planner.inputs import Options, PoolGpu, Standing
from ..planner.plan import GpuPlan, Makespans, Plan
from . import stored
from .decide import PoolPlan, held_or, known_shares, require_filed, shares_of_unobserved
from .measured import with_times
from .members import Member, placement_of, require_gpus
from .progress import has_changed, is_pending, pool_gpus
from .workload import Workload, task_basis


def plan_batch(
    workload: Workload, hosts: Sequence[str], members: Sequence[Member], filed: Mapping[str, Any] | None = None
) -> PoolPlan:
    members = sorted(members, key=lambda member: member.host)
    in_file, on_nodes = known_shares(workload, hosts, members, filed)
    basis = workload.basis(hosts)
    stamps = {member.host: {"basis": basis, "hardware": _hardware(member)} for member in members}

    def is_current(member: Member, shares: Mapping[str, Share]) -> bool:
        share = shares.get(member.host)
        return share is not None and stamps[member.host].items() <= share["hosts"][member.host].items()

    own = _tasks_by_host(workload, hosts, members, in_file, on_nodes)
    if workload.pulled and len(hosts) > 1:
        require_filed(workload, all(is_current(member, in_file) for member in members))
        return _result(workload, members, in_file, None)
    placed = {task.name for tasks in own.values() for task in tasks}
    new = [task for task in workload.tasks if task.name not in placed]
    is_settled = all(is_current(member, on_nodes) or is_current(member, in_file) for member in members)
    absent = {host: in_file[host] for host in hosts if host not in stamps and host in in_file}
    if len(members) + len(absent) < len(hosts) and is_settled:
        # The rest were placed when these shares were made, on hosts that are not seen now.
        new = []
    elif new or not is_settled:
        absent = shares_of_unobserved(workload, hosts, members, in_file, on_nodes)
    standing = {
        member.host: share
        for member in members
        for share in (in_file.get(member.host), on_nodes.get(member.host))
        if share and _serves(share, member, own[member.host])
    }
    if new:
        require_gpus(members, workload.name)
    plans = _plan(workload, members, own, new, standing)
    shares = dict(absent) | standing
    if plans or not all(is_current(member, standing) for member in members):
        shares = _assemble(workload, members, own, plans, shares, stamps)
    whole = stored.join(shares) if len(shares) == len(hosts) else None
    if whole and filed and all(whole[key] == filed[key] for key in ("inputs", "hosts", "gpus")):
        whole = dict(filed)
    return _result(workload, members, shares, whole)


def _result(
    workload: Workload, members: Sequence[Member], shares: Mapping[str, Share], whole: dict[str, Any] | None
) -> PoolPlan:
    tasks = {task.name: task for task in workload.tasks}
    outdated = frozenset(
        member.host
        for member in members
        if any(has_changed(member, tasks[name]) for name in task_names(shares[member.host]))
    )
    return PoolPlan({each.host: held_or(each, shares[each.host]) for each in members}, whole, outdated)


def _hardware(member: Member) -> str:
    return stored.digest(sorted([gpu.uuid, gpu.model.key, member.strategy] for gpu in member.gpus))


def _work(tasks: Sequence[Task]) -> str:
    return stored.digest({task.name: task_basis(task, runs=True) for task in tasks})


def _tasks_by_host(
    workload: Workload, hosts: Sequence[str], members: Sequence[Member], *stored_shares: Mapping[str, Share]
) -> dict[str, list[Task]]:
    """The nodes know best. The file also binds, as a host that pulls it may not have done so yet."""
    host_of = {name: host for shares in stored_shares for host, share in shares.items() for name in task_names(share)}
    host_of |= {name: member.host for member in members for name in member.batch.tasks}
    host_of |= {name: member.host for member in members for name in member.batch.begun}
    own: dict[str, list[Task]] = {host: [] for host in hosts}
    for task in workload.tasks:
        if task.name in host_of:
            own[host_of[task.name]].append(task)
    return own


def _serves(share: Share, member: Member, tasks: Sequence[Task]) -> bool:
    """True if it was made for these tasks and GPUs, and has a time for each task that has to run anew."""
    stamp = share["hosts"][member.host]
    if (stamp["work"], stamp["hardware"]) != (_work(tasks), _hardware(member)):
        return False
    return not any(task.name in stamp["earlier"] and has_changed(member, task) for task in tasks)


def _plan(
    workload: Workload,
    members: Sequence[Member],
    own: dict[str, list[Task]],
    new: Sequence[Task],
    standing: Mapping[str, Share],
) -> dict[str, Plan]:
    """Add the `new` tasks to `own`, and return a plan for each host whose share does not stand."""
    if not new and len(standing) == len(members):
        return {}
    from ..planner.planning import make_plan  # Loads numpy, which a run with a standing plan does not need.

    pending = {each.host: [task for task in own[each.host] if is_pending(each, task)] for each in members}
    timed = {task.name: task for task in with_times(workload, members, [*new, *chain(*pending.values())])}
    gpus = {each.host: pool_gpus(each) for each in members}
    plans: dict[str, Plan] = {}

    def plan_host(host: str, options: Options) -> Plan:
        try:
            return make_plan([timed[task.name] for task in pending[host]], gpus[host], options)
        except InvalidInput as error:
            raise InvalidInput(
                str(error), where=host, remedy="A task stays on the host that it was given to, until it is renamed."
            ) from error

    to_plan = [each.host for each in members if each.host not in standing]
    if new:
        # New tasks go where they would end soonest, after all that the hosts have yet to do.
        quick = replace(workload.options, algorithm="far")
        free = [
            gpu
            for host, tasks in pending.items()
            for gpu in (map(_after, gpus[host], plan_host(host, quick).gpus) if tasks else gpus[host])
        ]
        placing = make_plan([timed[task.name] for task in new], free, workload.options)
        by_name = {task.name: task for task in new}
        takers = {gpu.node for gpu in placing.gpus if not gpu.idle}
        plans = {host: placing for host, tasks in pending.items() if not tasks and (host in takers or host in to_plan)}
        for gpu, _, run in placing.runs():
            own[gpu.node].append(by_name[run.name])
            pending[gpu.node].append(by_name[run.name])
        to_plan = sorted((takers | set(to_plan)) - plans.keys())
    options = replace(workload.options, effort=workload.options.effort / max(len(to_plan), 1))
    return plans | {host: plan_host(host, options) for host in to_plan}


def _after(gpu: PoolGpu, plan: GpuPlan) -> PoolGpu:
    if gpu.is_whole:
        return replace(gpu, busy_until=max(gpu.busy_until, plan.end))
    standing = tuple(
        Standing(placement_of(gpu.model, str(each)), each.tasks[-1].end if each.tasks else each.ready_at)
        for each in plan.layout
        if each.profile != WHOLE
    )
    return replace(gpu, standing=standing)


def _assemble(
    workload: Workload,
    members: Sequence[Member],
    own: Mapping[str, Sequence[Task]],
    plans: Mapping[str, Plan],
    shares: Mapping[str, Share],
    stamps: Mapping[str, Mapping[str, str]],
) -> dict[str, Share]:
    kept = {host: share for host, share in shares.items() if host not in plans}
    gpus = [GpuPlan.from_json(gpu) for share in kept.values() for gpu in share["gpus"]]
    gpus += [gpu for host, plan in plans.items() for gpu in plan.gpus if gpu.node == host]
    hosts = {host: {**share["hosts"][host], **stamps.get(host, {})} for host, share in kept.items()}
    for member in (each for each in members if each.host in plans):
        earlier = {
            task.name: member.batch.place(task.name) for task in own[member.host] if not is_pending(member, task)
        }
        hosts[member.host] = {**stamps[member.host], "work": _work(own[member.host]), "earlier": earlier}
    first = next(iter(plans.values()), None)
    if first and not kept and all(plan is first for plan in plans.values()):
        plan = first
    else:
        # No single search stands behind these, so there is no bound to give.
        end = max((gpu.end for gpu in gpus), default=0.0)
        plan = Plan(False, workload.options.algorithm, 0.0, Makespans(timed=end), tuple(gpus))
    return stored.split(plan.to_json() | {"workload": workload.name, "inputs": stored.digest(stamps), "hosts": hosts})
