"""Decides whether a pool's stored plan stands, and which hosts a new one may change."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils.errors import Refused
from ...module_utils.workload.shares import Share, task_names
from . import stored
from .members import Member, require_gpus
from .replan import replan
from .workload import Workload


@dataclass(frozen=True)
class PoolPlan:
    # For each observed host.
    shares: dict[str, Share]
    # The whole plan; None where it stands but some hosts' shares were not seen.
    whole: dict[str, Any] | None
    # The hosts whose share may stand while a task in it has changed, as in a value of its `env`.
    outdated: frozenset[str] = frozenset()


def known_shares(
    workload: Workload, hosts: Sequence[str], members: Sequence[Member], filed: Mapping[str, Any] | None
) -> tuple[dict[str, Share], dict[str, Share]]:
    """Return the pool's shares in the plan file, and those on its nodes. Those of the other mode do not count."""
    in_file = stored.split(filed) if filed and filed["workload"] == workload.name else {}
    in_file = {host: in_file[host] for host in hosts if host in in_file}
    # A share that names another host came with a renamed or cloned node.
    on_nodes = {each.host: each.share for each in members if each.share and each.host in each.share["hosts"]}

    def of_this_mode(shares: Mapping[str, Share]) -> dict[str, Share]:
        return {host: share for host, share in shares.items() if share["static"] == workload.options.static}

    return of_this_mode(in_file), of_this_mode(on_nodes)


def require_filed(workload: Workload, is_current: bool) -> None:
    """A node that pulls sees no other, so if each planned for itself, each would take the same new tasks."""
    if not is_current:
        raise Refused(
            "in pull mode a pool's shares come from its `plan` file, and that is missing or was made for other "
            "tasks, settings or GPUs",
            where=f"workload {workload.name}",
            remedy="Run `farfleet plan -i INVENTORY --out FILE` and commit the file. Nothing was changed.",
        )


def plan_pool(
    workload: Workload, hosts: Sequence[str], members: Sequence[Member], filed: Mapping[str, Any] | None = None
) -> PoolPlan:
    """`hosts` is the pool, `members` those of it that were observed, and `filed` the plan file's content."""
    in_file, on_nodes = known_shares(workload, hosts, members, filed)
    basis = workload.basis(hosts)

    def stamp(member: Member, share: Share | None) -> dict[str, str]:
        return {"basis": basis, "hardware": _hardware(workload, member, share)}

    for shares in (in_file, on_nodes):
        current = all(
            each.host in shares and shares[each.host]["hosts"][each.host] == stamp(each, shares[each.host])
            for each in members
        )
        complete = len(shares) == len(hosts)
        if current and _belong_together(shares, workload, complete=complete):
            standing = {each.host: held_or(each, shares[each.host]) for each in members}
            return PoolPlan(standing, stored.join(shares) if complete else None)
        require_filed(workload, not workload.pulled or len(hosts) == 1)

    previous = {**in_file, **on_nodes}
    stamps = {member.host: stamp(member, previous.get(member.host)) for member in members}
    inputs = stored.digest([basis, stamps])
    kept = shares_of_unobserved(workload, hosts, members, in_file, on_nodes)
    # Hosts that a rollout reached before it was interrupted, or in an earlier batch, are not changed again.
    reached = {host: share for host, share in on_nodes.items() if share["inputs"] == inputs}
    if any(each.gpus for each in members if each.host not in reached) and _belong_together(kept | reached, workload):
        kept |= reached
    free = [member for member in members if member.host not in kept]
    if not kept:
        require_gpus(free, workload.name)
    plan = replan(workload, free, previous, kept).to_json()
    plan |= {"workload": workload.name, "inputs": inputs, "hosts": {host: {} for host in hosts}}
    planned = stored.split(plan)
    plan["hosts"] = {host: share["hosts"][host] for host, share in kept.items()} | {
        member.host: stamp(member, planned[member.host]) for member in free
    }
    planned = stored.split(plan)
    return PoolPlan({each.host: held_or(each, planned[each.host]) for each in members}, stored.join(planned))


def held_or(member: Member, share: Share) -> Share:
    """Figures about the rest of the pool are no reason to change a node."""
    held = member.share
    return held if held and all(held[key] == share[key] for key in ("inputs", "hosts", "gpus")) else share


def _hardware(workload: Workload, member: Member, share: Share | None) -> str:
    """Profiles are left out: a driver may list them differently once MIG is on."""
    counts_cores = any(task.cpus for task in workload.tasks)
    return stored.digest(
        sorted(
            [
                gpu.uuid,
                gpu.model.key,
                gpu.strategy,
                gpu.single_profile,
                gpu.cores if counts_cores else None,
                sorted(each.placement.identity for each in gpu.standing if math.isinf(each.busy_until)),
            ]
            for gpu in member.pool_gpus(share)
        )
    )


def _belong_together(shares: Mapping[str, Share], workload: Workload, *, complete: bool = False) -> bool:
    """True if no task is placed twice and, for the `complete` pool, none is left out."""
    placed = [name for share in shares.values() for name in task_names(share)]
    if len(set(placed)) < len(placed):
        return False
    return not complete or set(placed) == {task.name for task in workload.tasks}


def shares_of_unobserved(
    workload: Workload,
    hosts: Sequence[str],
    members: Sequence[Member],
    in_file: Mapping[str, Share],
    on_nodes: Mapping[str, Share],
) -> dict[str, Share]:
    observed = {member.host for member in members}
    unobserved = [host for host in hosts if host not in observed]
    # Where the nodes hold another plan than the file, the file does not tell what the rest hold.
    file_is_live = all(
        share["inputs"] == in_file[host]["inputs"] for host, share in on_nodes.items() if host in in_file
    )
    unknown = [host for host in unobserved if host not in in_file or not file_is_live]
    if unknown:
        raise Refused(
            f"a new plan is needed, but {', '.join(unknown)} could not be observed, and which tasks "
            f"{'it holds' if len(unknown) == 1 else 'they hold'} is not known",
            where=f"workload {workload.name}",
            remedy="Run on the whole pool, or take those hosts out of the pool's group. Keeping the plan in a file "
            "(`plan`) lets later runs plan around absent hosts. Nothing was changed.",
        )
    return {host: in_file[host] for host in unobserved}
