"""Adds a cluster's pods up to services."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia.offer import Offers
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.nodes import unknown_node
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import host_list

from .asks import ANY_GPU, AskReader, Asks, Unfit, as_in_resource
from .cluster import Snapshot
from .fitting import Fitter
from .hosts import Host, could_hold, sizes_named
from .needs import Needs
from .pool import Pool
from .resources import requests_of
from .workloads import Candidate, Owner, State, candidates, not_exported

# What a service's name has in the place of an owner, where several owners' pods share devices.
SHARED = "shared"
ODD_CHARACTER = re.compile(r"[^A-Za-z0-9./-]")
# The size follows, and the whole name must stay within 200 characters.
LONGEST_OWNER = 160


@dataclass(frozen=True)
class Service:
    name: str
    size: str
    replicas: int
    # Its pods, by State.
    pods: Mapping[str, int]
    # What the manifest cannot say, so that some pods may still wait.
    caveats: Sequence[str]


@dataclass(frozen=True)
class LeftOut:
    owner: Owner
    # For a suspended Job, its own name once for each pod to come.
    pods: Sequence[str]
    reason: str


@dataclass(frozen=True)
class Demand:
    services: Sequence[Service]
    left_out: Sequence[LeftOut]
    # About the pool as a whole.
    notes: Sequence[str]


@dataclass(frozen=True)
class _Use:
    """One counted pod's devices of one size."""

    candidate: Candidate
    size: str
    devices: Fraction
    caveats: Sequence[str] = ()


def read_demand(pool: Pool, own: Manifest) -> Demand:
    """`own` is what the user has written in the manifest that the demand is for."""
    cluster, offers = Snapshot(pool.api), Offers(pool.api)
    hosts = []
    for each in pool.hosts:
        name = each.scheduler.node_name
        if name not in cluster.nodes:
            raise unknown_node(pool.api, name, cluster.nodes)
        hosts.append(Host.of(each, offers.of(cluster.nodes[name], each.scheduler, is_changing=False)))
    tally = _Tally(cluster, hosts)
    tally.count(not_exported(candidates(cluster, {host.node_name for host in hosts}), own, cluster))
    services = _services(tally.uses)
    left_out = [LeftOut(owner, pods, reason) for (owner, reason), pods in sorted(tally.left_out.items())]
    return Demand(services, left_out, [*pool.notes, *_notes(hosts, services)])


class _Tally:
    def __init__(self, cluster: Snapshot, hosts: Sequence[Host]) -> None:
        self._cluster, self._hosts = cluster, {host.node_name: host for host in hosts}
        self._models = {model for host in hosts for model in host.models}
        # The devices of GPUs outside the pool that no pod has been put down to yet.
        self._spare = {host: {size: Fraction(n) for size, n in host.other_devices.items()} for host in hosts}
        self.uses: list[_Use] = []
        self.left_out: dict[tuple[Owner, str], list[str]] = defaultdict(list)

    def count(self, found: Iterable[Candidate]) -> None:
        reader = AskReader(self._cluster)
        waiting: dict[tuple[Owner, Needs], list[Candidate]] = defaultdict(list)
        for each in sorted(found, key=_turn):
            requests = requests_of(each.pod["spec"])
            try:
                if not (asks := reader.asks_of(each.pod, requests)):
                    continue
                if each.held_by:
                    raise Unfit(each.held_by)
                if each.node:
                    self._count_bound(each, asks, self._hosts[each.node])
                else:
                    waiting[each.owner, Needs.of(each.pod, asks, requests, self._cluster)].append(each)
            except Unfit as unfit:
                self._leave_out([each], str(unfit))
        self._count_waiting(waiting)

    def _count_bound(self, candidate: Candidate, asks: Asks, host: Host) -> None:
        """Kubernetes does not say which device a pod has, so those outside the pool are taken to be used first."""
        uses, spare = [], self._spare[host]
        models = {gpu.model for gpu in (*host.gpus, *host.others)} or self._models
        for ask, count in asks:
            size = sizes_named(as_in_resource(host.gpu_size) if ask.profile == ANY_GPU else ask.profile, models)[0]
            devices = host.devices_for(ask, count)
            outside = min(devices, spare.get(size, Fraction(0)))
            spare[size] = spare.get(size, Fraction(0)) - outside
            if devices > outside:
                # This raises if only a card outside the pool has the profile.
                sizes_named(as_in_resource(size), self._models)
                uses.append(_Use(candidate, size, devices - outside))
        if not uses:
            raise Unfit("it is served by a GPU that is not the pool's")
        self.uses += uses

    def _count_waiting(self, waiting: Mapping[tuple[Owner, Needs], Sequence[Candidate]]) -> None:
        fitter = Fitter(self._cluster, list(self._hosts.values()))
        usual: dict[Owner, Counter[str]] = defaultdict(Counter)
        for use in self.uses:
            usual[use.candidate.owner][use.size] += 1
        for (owner, needs), members in waiting.items():
            fit = fitter.fit(needs, len(members), usual[owner])
            for candidate, devices in zip(members, fit.placed, strict=False):
                self.uses += [_Use(candidate, size, count, fit.caveats) for size, count in devices.items()]
            self._leave_out(members[len(fit.placed) :], fit.obstacle)

    def _leave_out(self, members: Sequence[Candidate], reason: str) -> None:
        for each in members:
            self.left_out[each.owner, reason].append(each.pod["metadata"]["name"])


def _turn(candidate: Candidate) -> tuple[bool, int, int, str]:
    """Where not all pods fit, those come first that the scheduler would try first."""
    priority, created = candidate.pod["spec"].get("priority", 0), candidate.pod["metadata"].get("creationTimestamp")
    return bool(candidate.held_by), list(State).index(candidate.state), -priority, created or ""


def _services(uses: Sequence[_Use]) -> list[Service]:
    """Make one for each owner and size. Where those are too many for a manifest, go by namespace, and then by size."""
    most = schemas.load("workload")["properties"]["services"]["maxItems"]
    namings: list[Callable[[Owner], str]] = [
        lambda owner: f"{owner.namespace}/{owner.kind.lower()}/{owner.name}",
        lambda owner: owner.namespace,
        lambda owner: "all",
    ]
    for naming in namings:
        grouped = defaultdict(list)
        for use in uses:
            # Rounding up for each owner would ask for a device each.
            is_shared = use.devices.denominator > 1
            grouped[SHARED if is_shared else naming(use.candidate.owner), use.size].append(use)
        if len(grouped) <= most:
            break
    return sorted((_service(*key, own) for key, own in grouped.items()), key=lambda each: each.name)


def _service(owner: str, size: str, uses: Sequence[_Use]) -> Service:
    # Whoever makes a pod can write any text as its owner's kind and name.
    plain = ODD_CHARACTER.sub("-", owner)[:LONGEST_OWNER]
    if plain != owner:
        plain += f"-{hashlib.sha256(ascii(owner).encode()).hexdigest()[:8]}"
    states = Counter(use.candidate.state for use in uses)
    return Service(
        f"{plain}/{size}",
        size,
        math.ceil(sum(use.devices for use in uses)),
        {state.value: states[state] for state in State},
        list(dict.fromkeys(caveat for use in uses for caveat in use.caveats)),
    )


def _notes(hosts: Sequence[Host], services: Sequence[Service]) -> Iterator[str]:
    undeclared = defaultdict(list)
    for host in hosts:
        if host.gpus and host.serves_resources and host.strategy != host.declared_strategy:
            undeclared[host.strategy].append(host.name)
    for strategy, names in undeclared.items():
        yield f"Declare `mig_strategy: {strategy}` for {host_list(names)}: that is the device plugin's strategy."
    wanted: dict[str, Fraction] = defaultdict(Fraction)
    for each in services:
        wanted[each.size] += each.replicas
    if not could_hold(wanted, Counter(gpu.model for host in hosts for gpu in host.gpus)):
        yield "This is more than the pool's GPUs can hold. `farfleet plan -i` says what is short."
