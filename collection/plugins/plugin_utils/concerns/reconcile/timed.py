"""Plans a pool's batch around what its nodes have done and are doing.

A task stays on the host that it was first given to. That host's runner may start it at any moment, even while it
is being planned, so moving it could run it twice.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from ....module_utils.concerns.reconcile.plans.plan import GpuPlan, Makespans, Place, Plan
from ....module_utils.concerns.reconcile.plans.share import PoolPlan, Share, Stamp
from ....module_utils.concerns.reconcile.runner.progress import DONE
from ....module_utils.core.errors import InvalidInput
from ....module_utils.hardware.gpu.catalogue import first_key
from ....module_utils.hardware.gpu.model import WHOLE
from ....module_utils.hardware.gpu.names import placement_of
from ...inputs.manifest import Task
from ...planner.guesses import with_guesses
from ...planner.inputs import PlanOptions, PoolGpu, StandingInstance
from ...planner.sizes import misfits
from ...planner.workloads import NO_SERVICES, ServiceLayout
from . import holders, rehoming, services
from .decision import Decision, KnownShares, needs_plan_file, shares_to_send
from .measured import with_times
from .members import Member, require_gpus
from .services import ScheduledWork
from .sidelined import NOBODY, Sidelined, stand_in
from .workload import Workload, digest, spec_of, task_basis

UNKNOWN_PLACE = Place("", "", 0, 0)


def plan_timed(
    workload: Workload,
    hosts: Sequence[str],
    members: Sequence[Member],
    filed: PoolPlan | None = None,
    sidelined: Sidelined = NOBODY,
    scheduled_work: ScheduledWork = services.no_scheduled_work,
) -> Decision:
    everyone = sorted([*members, *sidelined.sick], key=lambda member: member.host)
    damaged = [member for member in members if member.batch.damage]
    members = [member for member in sorted(members, key=lambda member: member.host) if not member.batch.damage]
    for member in everyone:
        if member.batch.damage and not (member.share and members):
            raise member.batch.damage.on(member.host).as_error()
    sidelined = replace(sidelined, sick=[*sidelined.sick, *damaged])
    is_partial = len(everyone) < len(hosts) and not workload.pulled
    if is_partial and holders.is_rival_file(hosts, everyone, KnownShares.find(workload, hosts, everyone, filed)):
        filed = None
    known, basis = KnownShares.find(workload, hosts, members, filed), workload.basis(hosts, sidelined.under_repair)
    stamps = {member.host: Stamp(basis, _hardware(member)) for member in members}
    stored = KnownShares.find(workload, hosts, everyone, filed)
    given = holders.tasks_by_host(workload, hosts, everyone, stored)
    is_on_record = known.file_is_live or _has_latest_record(stored.on_nodes)
    accounted = [host for host in sidelined.hosts if is_on_record or host not in sidelined.under_repair]
    kept = {host: _kept(workload, basis, host, given[host], stored) for host in accounted}
    kept |= {host: services.without_replicas(kept[host]) for host in sidelined.under_repair if host in kept}
    known = replace(known, sidelined=kept)
    pool = _TimedPool(workload, hosts, members, known, stamps, given, scheduled_work)
    if workload.pulled and len(hosts) > 1:
        if not pool.is_current(known.in_file):
            raise needs_plan_file(workload)
        return holders.guarded(pool.decision(known.in_file, None), workload, everyone, given)
    with sidelined.planning_around(workload):
        shares = pool.updated_shares()
    plan = PoolPlan.of(shares.values()) if len(shares) == len(hosts) else None
    # The plan file is not rewritten if only its totals differ.
    is_filed = plan and filed and replace(filed, figures=plan.figures, workload=plan.workload) == plan
    notes = sidelined.notes(workload, {host: [task.name for task in given[host]] for host in accounted})
    notes += sidelined.replica_notes(workload, shares)
    decision = pool.decision(shares, filed if is_filed else plan)
    # A host whose journal is damaged is sent its own share again, and fails on it.
    resent = {member.host: member.share for member in damaged if member.share}
    decision = replace(decision, shares={**decision.shares, **resent}, outdated=decision.outdated.union(resent))
    return holders.guarded(replace(decision, notes=notes), workload, everyone, given)


@dataclass
class _TimedPool:
    workload: Workload
    hosts: Sequence[str]
    members: Sequence[Member]
    known: KnownShares
    # What each member's share must have been made for.
    stamps: Mapping[str, Stamp]
    # The tasks that each host has been given. Planning adds the new ones.
    given: Mapping[str, list[Task]]
    scheduled_work: ScheduledWork

    def is_current(self, *sources: Mapping[str, Share]) -> bool:
        """True if each member has, in one of `sources`, a share that was made for today's tasks and GPUs."""
        return all(
            any(host in shares and replace(shares[host].stamp, work=None, earlier=None) == stamp for shares in sources)
            for host, stamp in self.stamps.items()
        )

    def decision(self, shares: Mapping[str, Share], plan: PoolPlan | None) -> Decision:
        tasks = {task.name: task for task in self.workload.tasks}
        outdated = frozenset(
            member.host
            for member in self.members
            if any(member.has_changed(tasks[name]) for name in shares[member.host].task_names)
        )
        return Decision(shares_to_send(self.members, self._with_records(shares)), plan, outdated)

    def _with_records(self, shares: Mapping[str, Share]) -> dict[str, Share]:
        """Fill in `elsewhere`. While some hosts' shares are not known, the stored record stands."""
        held = {host: sorted(task.name for task in tasks) for host, tasks in self.given.items()}
        keepers, recorded = sorted(self.hosts)[: holders.RECORD_KEEPERS], {}
        for host in self.stamps:
            elsewhere = self.known.on_nodes[host].elsewhere if host in self.known.on_nodes else None
            if len(shares) == len(self.hosts):
                elsewhere = {other: held[other] for other in held if other != host} if host in keepers else None
            recorded[host] = replace(shares[host], elsewhere=elsewhere)
        return recorded

    def updated_shares(self) -> dict[str, Share]:
        new, absent = self._new_tasks_and_absent_shares()
        usable = {
            member.host: share
            for member in self.members
            for share in (self.known.in_file.get(member.host), self.known.on_nodes.get(member.host))
            if share and _is_usable(share, member, self.given[member.host])
        }
        if new:
            require_gpus(self.members, self.workload.name)
        layout = self._service_layout(new, absent)
        replicas = {host: services.replicas_of(gpu for gpu in layout.gpus if gpu.node == host) for host in usable}
        usable = {host: share for host, share in usable.items() if services.replicas_of(share.gpus) == replicas[host]}
        stale = [member.host for member in self.members if member.host not in usable]
        plans = self._plan_hosts(new, stale, layout) if new or stale else {}
        is_changed = plans or not self.is_current(usable)
        return self._assemble(plans, absent | usable, layout) if is_changed else absent | usable

    def _service_layout(self, new: Sequence[Task], absent: Mapping[str, Share]) -> ServiceLayout:
        """A manifest that has lost its last service needs a layout too, which frees the replicas' slices."""
        stored = {**self.known.in_file, **self.known.on_nodes}
        if not self.workload.services and not any(gpu.replicas for share in stored.values() for gpu in share.gpus):
            return NO_SERVICES
        for shares in (self.known.in_file, stored):
            own = [shares[host] for host in self.stamps if host in shares]
            is_partial = len(own) + len(absent) < len(self.hosts)
            is_met = is_partial or services.meets_demand(self.workload, [*own, *absent.values()])
            in_the_way = (services.has_work_in_the_way(each, shares[each.host]) for each in self.members)
            if self.is_current(shares) and is_met and not any(in_the_way):
                return services.as_stored(self.members, own)
        previous = {host: share.gpus for host, share in stored.items()}
        kept = self.known.of_unobserved(self.workload, self.hosts, self.members).values()
        gpus = [gpu for member in self.members for gpu in member.busy_pool_gpus()]
        return services.lay_out(self.workload, self.members, previous, kept, self.scheduled_work, new, gpus)

    def _new_tasks_and_absent_shares(self) -> tuple[list[Task], dict[str, Share]]:
        """Return the tasks that no host has yet, and the shares of the hosts that were not observed."""
        placed = {task.name for tasks in self.given.values() for task in tasks}
        new = [task for task in self.workload.tasks if task.name not in placed]
        is_settled = self.is_current(self.known.on_nodes, self.known.in_file)
        absent = {host: share for host, share in self.known.in_file.items() if host not in self.stamps}
        absent |= self.known.sidelined
        if is_settled and len(self.members) + len(absent) < len(self.hosts):
            # The rest were placed when these shares were made, on hosts that are not seen now.
            return [], absent
        if new or not is_settled:
            return new, self.known.of_unobserved(self.workload, self.hosts, self.members)
        return new, absent

    def _plan_hosts(self, new: Sequence[Task], stale: Sequence[str], layout: ServiceLayout) -> dict[str, Plan]:
        """Give out the `new` tasks, and return a plan for each host that gets one or is `stale`."""
        displaced = {task.name for each in self.members for task in self.given[each.host] if _is_displaced(task, each)}
        pending = {
            each.host: [task for task in self.given[each.host] if each.is_pending(task) or task.name in displaced]
            for each in self.members
        }
        timed = {task.name: task for task in with_times(self.workload, self.members, [*new, *chain(*pending.values())])}
        planner = _Planner(timed, {each.host: layout.left_of(each.busy_pool_gpus()) for each in self.members})
        # One that no card of its host can take is left where it was. The runner fails it, and the others go on.
        pending = {
            host: [task for task in tasks if task.name not in displaced or planner.fits(task, host)]
            for host, tasks in pending.items()
        }
        plans: dict[str, Plan] = {}
        if new:
            placing = planner.place(new, pending, self.workload.options)
            to_plan = {gpu.node for gpu in placing.gpus if not gpu.idle}.union(stale)
            plans = {host: placing for host, tasks in pending.items() if not tasks and host in to_plan}
            by_name = {task.name: task for task in new}
            for gpu, _, run in placing.runs():
                self.given[gpu.node].append(by_name[run.name])
                pending[gpu.node].append(by_name[run.name])
            stale = sorted(to_plan - plans.keys())
        options = replace(self.workload.options, effort=self.workload.options.effort / max(len(stale), 1))
        return plans | {host: planner.plan_host(host, pending[host], options) for host in stale}

    def _assemble(
        self, plans: Mapping[str, Plan], shares: Mapping[str, Share], layout: ServiceLayout
    ) -> dict[str, Share]:
        kept = [share for host, share in shares.items() if host not in plans]
        gpus = [gpu for share in kept for gpu in share.gpus]
        gpus += [gpu for host, plan in plans.items() for gpu in plan.gpus if gpu.node == host]
        stamps = {
            each.host: replace(self.stamps.get(each.host, each.stamp), work=each.stamp.work, earlier=each.stamp.earlier)
            for each in kept
        }
        planned = {run.name for gpu in gpus if gpu.node in plans for each in gpu.instances for run in each.tasks}
        stamps |= {member.host: self._new_stamp(member, planned) for member in self.members if member.host in plans}
        plan = next(iter(plans.values()), None)
        if plan is None or kept or any(other is not plan for other in plans.values()):
            # These shares come from several plans, so no lower bound holds for them together.
            end = max((gpu.end for gpu in gpus), default=0.0)
            guessed = any(each.guessed for each in plans.values()) or self.workload.rests_on_guesses(kept)
            plan = Plan(False, self.workload.options.algorithm, 0.0, Makespans(timed=end), tuple(gpus), guessed)
        inputs = digest({host: stamp.to_json() for host, stamp in self.stamps.items()})
        figures = plan.figures._replace(services=layout.figures)
        gpus = [layout.merged(gpu) if gpu.node in plans else gpu for gpu in plan.gpus]
        return PoolPlan(self.workload.name, inputs, figures, stamps, tuple(gpus)).shares()

    def _new_stamp(self, member: Member, planned: Collection[str]) -> Stamp:
        tasks = self.given[member.host]
        places = {task.name: member.batch.tasks[task.name].place for task in tasks if task.name not in planned}
        earlier = {name: place for name, place in places.items() if place}
        earlier |= rehoming.new_places(member, (task for task in tasks if task.name in earlier))
        return replace(self.stamps[member.host], work=_work(tasks), earlier=earlier)


@dataclass(frozen=True)
class _Planner:
    # By name, with their measured times.
    tasks: Mapping[str, Task]
    gpus: Mapping[str, Sequence[PoolGpu]]

    def plan(self, tasks: Sequence[Task], gpus: Sequence[PoolGpu], options: PlanOptions) -> Plan:
        from ...planner.planning import make_plan  # Loads numpy, which a run whose plan still holds does not need.

        return make_plan([self.tasks[task.name] for task in tasks], gpus, options)

    def fits(self, task: Task, host: str) -> bool:
        return not any(misfits(with_guesses([self.tasks[task.name]], self.gpus[host]), self.gpus[host]))

    def plan_host(self, host: str, tasks: Sequence[Task], options: PlanOptions) -> Plan:
        try:
            return self.plan(tasks, self.gpus[host], options)
        except InvalidInput as error:
            if error.where == host:
                raise
            remedy = "A task stays on the host that it was given to, so rename it to have it planned on another."
            raise InvalidInput(str(error), where=host, remedy=remedy) from error

    def place(self, new: Sequence[Task], pending: Mapping[str, Sequence[Task]], options: PlanOptions) -> Plan:
        """Put new tasks where they would end soonest, after all that the hosts have yet to do."""
        quick, free = replace(options, algorithm="far"), list[PoolGpu]()
        for host, tasks in pending.items():
            free += map(_after, self.gpus[host], self.plan_host(host, tasks, quick).gpus) if tasks else self.gpus[host]
        return self.plan(new, free, options)


def _is_displaced(task: Task, member: Member) -> bool:
    """True if the workload has lost the task's GPU, and the task may yet run: a failed one may be retried."""
    known = member.batch.tasks.get(task.name)
    if known is None or known.place is None or known.place.gpu in (gpu.uuid for gpu in member.gpus):
        return False
    return known.status != DONE and known.content == spec_of(task).fingerprint(member.key).content


def _hardware(member: Member) -> str:
    return digest(sorted([gpu.uuid, first_key(gpu), member.strategy] for gpu in member.gpus))


def _work(tasks: Sequence[Task]) -> str:
    return digest({task.name: task_basis(task, runs=True) for task in tasks})


def _has_latest_record(shares: Mapping[str, Share]) -> bool:
    """True unless some host holds a plan of which no host has the record."""
    recorded = {share.stamp.basis for share in shares.values() if share.elsewhere is not None}
    return all(share.stamp.basis in recorded for share in shares.values())


def _kept(workload: Workload, basis: str, host: str, tasks: Sequence[Task], stored: KnownShares) -> Share:
    """Return a share that names all of a sidelined host's tasks, so that a later plan gives none of them away."""
    filed, own, names = stored.in_file.get(host), stored.on_nodes.get(host), {task.name for task in tasks}
    if filed and names.issubset(filed.task_names):
        return filed
    stamp = Stamp(basis, "", "", dict.fromkeys(sorted(names), UNKNOWN_PLACE))
    return stand_in(workload, host, stamp, own if own and names.issubset(own.task_names) else None)


def _is_usable(share: Share, member: Member, tasks: Sequence[Task]) -> bool:
    """True if it was made for these tasks and GPUs, and has a time for each task that has to run anew."""
    if (share.stamp.work, share.stamp.hardware) != (_work(tasks), _hardware(member)):
        return False
    return not any(task.name in (share.stamp.earlier or ()) and member.has_changed(task) for task in tasks)


def _after(gpu: PoolGpu, plan: GpuPlan) -> PoolGpu:
    """Return the GPU as it will be once its plan has run."""
    if gpu.is_whole:
        return replace(gpu, busy_until=max(gpu.busy_until, plan.end))
    standing = tuple(
        StandingInstance(placement_of(gpu.model, str(each)), each.tasks[-1].end if each.tasks else each.ready_at)
        for each in plan.layout
        if each.profile != WHOLE
    )
    return replace(gpu, standing=standing)
