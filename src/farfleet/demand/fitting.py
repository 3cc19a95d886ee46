"""Finds waiting pods a place on the pool's hosts, as if each host could have any slices that it needs."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import labels_of
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.pods import is_terminating
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, host_list

from .asks import ANY_GPU, ANY_SLICE, Unfit
from .cluster import Snapshot
from .hosts import Host, most_of
from .needs import Needs, Sizes
from .neighbours import Neighbours
from .resources import PORT, UNIT, amounts, requests_of


@dataclass(frozen=True)
class Fit:
    # For each pod that has a place: its devices by size.
    placed: Sequence[Mapping[str, Fraction]] = ()
    # Why the others have none.
    obstacle: str = ""
    # What a manifest cannot say of the placed ones, so that they may still wait.
    caveats: Sequence[str] = ()


class Fitter:
    """Each pod that is given a place uses up its CPUs, its memory and so on, so the order of calls matters."""

    def __init__(self, cluster: Snapshot, hosts: Sequence[Host]) -> None:
        self._hosts = [host for host in hosts if host.gpus]
        self._free = {host: amounts(host.node["status"].get("allocatable")) for host in self._hosts}
        self._labels = {name: labels_of(node) for name, node in cluster.nodes.items()}
        self._neighbours = Neighbours()
        self._verdicts: dict[Needs, dict[Host, list[Sizes] | str]] = {}
        by_node = {host.node_name: host for host in self._hosts}
        for pod in cluster.pods.values():
            node = pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName")
            if node in self._labels and not is_terminating(pod):
                self._neighbours.add(pod, self._labels[node])
                if node in by_node:
                    self._free[by_node[node]].subtract(requests_of(pod["spec"]))

    def fit(self, needs: Needs, count: int, usual: Mapping[str, int]) -> Fit:
        """`usual` counts the sizes that the owner's bound pods have."""
        judge = self._neighbours.judge_for(needs.pod)

        def obstacle_on(host: Host) -> str | None:
            return self._shortage(needs, host) or judge(self._labels[host.node_name])

        obstacles, choices = {}, defaultdict(list)
        for host, verdict in self._verdicts_for(replace(needs, requests=())).items():
            if obstacle := verdict if isinstance(verdict, str) else obstacle_on(host):
                obstacles[host] = obstacle
            for sizes in () if obstacle or isinstance(verdict, str) else verdict:
                choices[sizes].append(host)
        if not choices:
            return Fit(obstacle=_worded(obstacles))
        sizes = _likeliest(choices, usual)
        rooms = {host: self._room(needs, host) for host in choices[sizes]}
        placed: list[Mapping[str, Fraction]] = []
        turns = deque(sorted(rooms, key=lambda host: -rooms[host]))
        while turns and len(placed) < count:
            host = turns.popleft()
            if obstacle := obstacle_on(host):
                obstacles[host] = obstacle
                continue
            self._free[host].subtract(dict(needs.requests))
            self._neighbours.add(needs.pod, self._labels[host.node_name])
            placed.append(needs.devices_on(host, sizes))
            turns.append(host)
        caveats = list(self._caveats(needs, sizes, rooms, len(placed)))
        if len(choices) > 1 and any(ask.profile in (ANY_GPU, ANY_SLICE) for ask, _ in needs.asks):
            caveats.append(f"Its pods name no size, so {' and '.join(sizes)} is assumed.")
        return Fit(placed, _worded(obstacles) if len(placed) < count else "", caveats)

    def _verdicts_for(self, needs: Needs) -> Mapping[Host, list[Sizes] | str]:
        """Return, by host, the sizes that would do, or why none would. Many owners' pods have the same verdicts."""
        if needs not in self._verdicts:
            verdicts = self._verdicts[needs] = {}
            for host in self._hosts:
                try:
                    verdicts[host] = needs.sizes_on(host)
                except Unfit as unfit:
                    verdicts[host] = str(unfit)
        return self._verdicts[needs]

    def _left(self, host: Host, resource: str) -> int:
        return self._free[host][resource] + (UNIT if resource.startswith(PORT) else 0)

    def _room(self, needs: Needs, host: Host) -> int:
        return min(self._left(host, name) // amount for name, amount in needs.requests)

    def _shortage(self, needs: Needs, host: Host) -> str | None:
        """The amounts are left out, so that the manifest does not change with each of them."""
        name = next((name for name, amount in needs.requests if self._left(host, name) < amount), None)
        if name is None:
            return None
        if name == "pods":
            return "the node has room for no more pods"
        return f"its {name} is taken" if name.startswith(PORT) else f"too little {name} is free"

    def _caveats(self, needs: Needs, sizes: Sizes, rooms: Mapping[Host, int], placed: int) -> Iterator[str]:
        """The planner may put a replica on any host that has the size, and all replicas on one."""
        if any(host not in rooms and any(most_of(size, host.models) for size in sizes) for host in self._hosts):
            yield f"Its waiting pods can use only {host_list([host.name for host in rooms])}."
        if len(self._hosts) == 1:
            return
        devices = {host: needs.devices_on(host, sizes) for host in rooms}
        if (most := max(sum(map(math.ceil, each.values())) for each in devices.values())) > 1:
            yield f"Each waiting pod needs {counted(most, 'device')} on one node."
        by_slices = {host: min(most_of(size, host.models) // n for size, n in devices[host].items()) for host in rooms}
        if placed > 1 and (needs.must_spread or any(rooms[host] < min(placed, by_slices[host]) for host in rooms)):
            yield "Its waiting pods cannot all share one node."


def _likeliest(choices: Mapping[Sizes, Sequence[Host]], usual: Mapping[str, int]) -> Sizes:
    """Where several would do, take what the owner's other pods have, or what most hosts offer now, or the first."""

    def rank(sizes: Sizes) -> tuple[int, int]:
        return sum(usual.get(size, 0) for size in sizes), sum(host.gpu_size in sizes for host in choices[sizes])

    return max(choices, key=rank)


def _worded(obstacles: Mapping[Host, str]) -> str:
    by_obstacle = defaultdict(list)
    for host, obstacle in sorted(obstacles.items(), key=lambda each: each[0].name):
        by_obstacle[obstacle].append(host.name)
    if len(by_obstacle) == 1:
        return next(iter(by_obstacle))
    return "; ".join(f"on {host_list(hosts)}, {obstacle}" for obstacle, hosts in by_obstacle.items())
