"""All that a waiting pod needs of a node, and what a host lacks of that whatever its layout and its load."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import product

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.change_record import (
    is_cordoned,
    is_drained,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.evictions import CORDON
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Object
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.labels import tolerates
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.nodes import is_down

from .asks import Asks, Unfit, is_gpu_resource
from .cluster import Snapshot
from .hosts import Host, could_hold
from .neighbours import REQUIRED, terms_of
from .selectors import NODE_NAME, NodeRule, equalities

TOO_MANY = "it asks for more devices than the node could hold"
# One size for each of a pod's asks.
Sizes = tuple[str, ...]


@dataclass(frozen=True)
class Needs:
    """Pods with equal needs are fitted together."""

    asks: Asks
    # All but the GPUs.
    requests: tuple[tuple[str, int], ...]
    rules: tuple[NodeRule, ...]
    # Its tolerations, and its rules about other pods, as JSON.
    constraints: str
    # One of the pods, with its tolerations as the scheduler sees them.
    pod: Object = field(compare=False)

    @classmethod
    def of(cls, pod: Object, asks: Asks, requests: Mapping[str, int], cluster: Snapshot) -> "Needs":
        """Raise Unfit if a volume of the pod's is missing."""
        spec = {**pod["spec"], "tolerations": list(_tolerations(pod, asks))}
        return cls(
            asks,
            tuple(sorted((name, amount) for name, amount in requests.items() if not is_gpu_resource(name))),
            (*_own_rules(spec), *_volume_rules(pod, cluster)),
            json.dumps([spec.get(key) for key in ("tolerations", "affinity", "topologySpreadConstraints")]),
            {**pod, "spec": spec},
        )

    @property
    def must_spread(self) -> bool:
        """Whether a rule keeps such pods from all sharing one node."""
        spreads = self.pod["spec"].get("topologySpreadConstraints") or ()
        shuns_own = any(term.selects(self.pod) for term in terms_of(self.pod, "podAntiAffinity"))
        return shuns_own or any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spreads)

    def devices_on(self, host: Host, sizes: Sizes) -> dict[str, Fraction]:
        devices: dict[str, Fraction] = defaultdict(Fraction)
        for (ask, count), size in zip(self.asks, sizes, strict=True):
            devices[size] += host.devices_for(ask, count)
        return devices

    def sizes_on(self, host: Host) -> list[Sizes]:
        """Return each choice of sizes with which the host could take one such pod, or raise Unfit."""
        choices = list(product(*(host.sizes_for(ask) for ask, _ in self.asks)))
        obstacles = [self._obstacle(host, sizes) for sizes in choices]
        if all(obstacles):
            # If some size meets its selectors, they are not what is in the way.
            raise Unfit(TOO_MANY if TOO_MANY in obstacles else obstacles[0])
        if taint := self._taint_in_the_way(host.node):
            raise Unfit(taint)
        return [sizes for sizes, obstacle in zip(choices, obstacles, strict=True) if not obstacle]

    def _obstacle(self, host: Host, sizes: Sizes) -> str | None:
        labels = host.labels_with(sizes) if self.rules else {}
        if unmet := next(filter(None, (rule.obstacle(labels) for rule in self.rules)), None):
            return unmet
        return None if could_hold(self.devices_on(host, sizes), host.models) else TOO_MANY

    def _taint_in_the_way(self, node: Object) -> str | None:
        """farfleet's own cordon ends with its change."""
        if is_down(node):
            return "the node is not Ready"
        if is_cordoned(node) and not is_drained(node) and not tolerates(self.pod, CORDON):
            return "the node is cordoned"
        for taint in ({"value": "", **each} for each in node["spec"].get("taints") or ()):
            blocks = taint["effect"] != "PreferNoSchedule" and taint["key"] != CORDON["key"]
            if blocks and not tolerates(self.pod, taint):
                return f"it does not tolerate the taint {taint['key']}:{taint['effect']}"
        return None


def _tolerations(pod: Object, asks: Asks) -> Iterator[Object]:
    """A toleration with a time limit lets a pod be scheduled too."""
    for each in pod["spec"].get("tolerations") or ():
        yield {key: value for key, value in each.items() if key != "tolerationSeconds"}
    # Many clusters give each new pod these. A Job's template, which has no status, has not got them yet.
    if "status" not in pod:
        yield from (
            {"key": ask.resource, "operator": "Exists", "effect": "NoSchedule"} for ask, _ in asks if ask.resource
        )


def _own_rules(spec: Object) -> Iterator[NodeRule]:
    if spec.get("nodeName"):
        yield NodeRule("template", (equalities({NODE_NAME: spec["nodeName"]}),))
    if spec.get("nodeSelector"):
        yield NodeRule("node selector", (equalities(spec["nodeSelector"]),))
    if required := ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED):
        yield NodeRule.of_terms("node affinity", required["nodeSelectorTerms"])


def _volume_rules(pod: Object, cluster: Snapshot) -> Iterator[NodeRule]:
    """A volume may be on one node, or in one zone."""
    for source in filter(None, (each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes") or ())):
        claim = cluster.volume_claims.get((pod["metadata"]["namespace"], source["claimName"]))
        if claim is None:
            raise Unfit(f"its PersistentVolumeClaim {source['claimName']} does not exist")
        name = claim["spec"].get("volumeName")
        volume = cluster.volumes.get(("", name)) if name else None
        if required := volume and volume["spec"].get("nodeAffinity", {}).get("required"):
            yield NodeRule.of_terms("volume", required["nodeSelectorTerms"])
