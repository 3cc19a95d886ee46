"""Which host of a pool has which task, and how a run keeps that from changing under it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....module_utils.concerns.reconcile.member_answer import ReservationRequest
from ....module_utils.concerns.reconcile.runner.progress import DONE, RUNNING
from ...inputs.manifest import Task
from .decision import Decision, KnownShares
from .members import Member
from .workload import Workload, digest

# This many hosts of a pool also store which tasks the others have, for when one of those cannot be asked.
RECORD_KEEPERS = 8


def tasks_by_host(
    workload: Workload, hosts: Sequence[str], answering: Sequence[Member], known: KnownShares
) -> dict[str, list[Task]]:
    """The nodes override the plan file. That counts too, because a host may be about to pull it."""
    host_of = {name: share.host for share in known.in_file.values() for name in share.task_names}
    host_of |= _told_by_nodes(hosts, answering, known)
    given: dict[str, list[Task]] = {host: [] for host in hosts}
    for task in workload.tasks:
        if task.name in host_of:
            given[host_of[task.name]].append(task)
    return given


def is_rival_file(hosts: Sequence[str], answering: Sequence[Member], known: KnownShares) -> bool:
    """True if the nodes follow another run's plan. The file then cannot speak for the hosts that did not answer."""
    told = _told_by_nodes(hosts, answering, known)
    stamps = (
        (share.stamp, known.in_file[host].stamp) for host, share in known.on_nodes.items() if host in known.in_file
    )
    return any(own.basis == filed.basis and own.work != filed.work for own, filed in stamps) or any(
        told.get(name, host) != host for host, share in known.in_file.items() for name in share.task_names
    )


def _told_by_nodes(hosts: Sequence[str], answering: Sequence[Member], known: KnownShares) -> dict[str, str]:
    """Return each task's host. A journal overrides a share, and a share the record of another host's tasks."""
    silent = set(hosts).difference(member.host for member in answering)
    records = [share.elsewhere or {} for share in known.on_nodes.values()]
    records += [member.batch.reservation.elsewhere for member in answering]
    host_of = {name: host for record in records for host in record if host in silent for name in record[host]}
    host_of |= {name: share.host for share in known.on_nodes.values() for name in share.task_names}
    host_of |= {name: member.host for member in answering for name in member.batch.tasks}
    for member in answering:
        host_of |= {name: member.host for name, task in member.batch.tasks.items() if task.status in (DONE, RUNNING)}
    return host_of


def guarded(
    decision: Decision, workload: Workload, answering: Sequence[Member], given: Mapping[str, Sequence[Task]]
) -> Decision:
    """Tie each share to the state of its node. If a task is new to its host, reserve every host that answered."""
    readable = {member.host: member for member in answering if not member.batch.damage}
    states = {host: member.batch.surveyed(member.share) for host, member in readable.items()}
    arriving = {
        host: sorted(task.name for task in tasks if host not in readable or task.name not in readable[host].batch.tasks)
        for host, tasks in given.items()
    }
    reservations = {}
    if len(given) > 1 and not workload.pulled and any(arriving[host] for host in decision.shares if host in readable):
        # Two runs get one id only if they saw the same and decided the same, and then neither can harm the other.
        own = digest([states, arriving])
        states = {host: state._replace(own=own) for host, state in states.items()}
        for position, host in enumerate(sorted(states)):
            others = (other for other in arriving if position < RECORD_KEEPERS and other != host)
            elsewhere = {other: arriving[other] for other in others if arriving[other]}
            reservations[host] = ReservationRequest(workload.name, states[host], elsewhere)
    shares = {host: replace(share, onto=states.get(host)) for host, share in decision.shares.items()}
    # A reserved host needs a share that names the reservation, even if it is otherwise the one that it has.
    outdated = decision.outdated.union(reservations.keys() & shares.keys())
    return replace(decision, shares=shares, outdated=outdated, reservations=reservations)
