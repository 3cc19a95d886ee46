"""A cluster's objects behind a scripted API server, and a pool of hosts in it, for `farfleet demand`."""

from collections import Counter, defaultdict
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import description, names
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Gpu, Instance, MigDevice
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.declaration import Scheduler
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Cluster
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.cluster_host import ClusterHost
from farfleet.demand.pool import choose_pool
from farfleet.demand.tally import read_demand
from tests.support.kubernetes_mock import kubeconfig, mock_server, save

GPU, SMALL, HALF = "nvidia.com/gpu", "nvidia.com/mig-1g.6gb", "nvidia.com/mig-2g.12gb"
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
PAGE = 3


def card(model="A30", layout=()):
    """With `layout` None, MIG is off."""
    placements = [names.parse_placement(MODELS[model], text)[0] for text in layout or ()]
    instances = tuple(
        Instance(each, 1, (MigDevice(each.profile.name, 0, each.profile.compute_slices, "MIG-1"),))
        for each in placements
    )
    is_on = layout is not None
    return description.describe(Gpu(0, "GPU-1", "", 0, 0, 0, model, MODELS[model], True, is_on, is_on, instances))


def container(limits, **more):
    return {"name": "main", "image": "none", "resources": {"limits": {k: str(n) for k, n in limits.items()}}, **more}


def owned_by(kind, name):
    return {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": True}]}


class ScriptedCluster:
    """`objects` has each kind by its plural. Lists come in pages of three."""

    def __init__(self, server, folder):
        self.server, self.hosts, self.objects = server, [], defaultdict(list)
        self.cluster = Cluster(str(save(folder / "config", kubeconfig({"server": server.url}, {}))))
        self._made = Counter()
        server.otherwise = self._answer

    def add_host(self, name, gpus=None, others=(), strategy=None, labels=None, offers=None, fault="", **spec):
        allocatable = {"cpu": "8", "memory": "32Gi", "pods": "110", **(offers or {})}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
        self.objects["nodes"].append({"metadata": metadata, "spec": spec, "status": {"allocatable": allocatable}})
        scheduler = Scheduler.parse({"name": "kubernetes", "mig_strategy": strategy}, name)
        own = [] if fault else gpus or [card()]
        self.hosts.append(ClusterHost(name, scheduler, self.cluster, "pool", (), own, others, fault))
        return self.objects["nodes"][-1]

    def add_pods(self, app, limits, count=1, node=None, metadata=None, status=None, **spec):
        """They belong to a StatefulSet unless `metadata` says otherwise, and wait unless they have a `node`."""
        for _ in range(count):
            self._made[app] += 1
            named = {"namespace": "ml", "name": f"{app}-{self._made[app]}", "labels": {"app": app}}
            pod = {
                "metadata": {**named, **owned_by("StatefulSet", app), **(metadata or {})},
                "spec": {"containers": [container(limits)], **({"nodeName": node} if node else {}), **spec},
                "status": {"phase": "Pending", "conditions": [] if node else [UNSCHEDULABLE], **(status or {})},
            }
            self.objects["pods"].append(pod)

    def add_job(self, name, limits, metadata=None, status=None, pod=None, **spec):
        template = {"spec": {"containers": [container(limits)], **(pod or {})}}
        metadata = {"uid": name, **(metadata or {})}
        self.add("jobs", name, {"suspend": True, "template": template, **spec}, metadata, status=status or {})

    def add(self, plural, name, spec, metadata=None, **more):
        self.objects[plural].append({"metadata": {"namespace": "ml", "name": name, **(metadata or {})}, "spec": spec})
        self.objects[plural][-1].update(more)

    def demand(self):
        return read_demand(choose_pool(self.hosts), Manifest(()))

    def outcome(self):
        """Return the replicas by the end of each service's name, and the reasons for leaving out by owner."""
        demand = self.demand()
        counted = {"/".join(each.name.split("/")[-2:]): each.replicas for each in demand.services}
        return counted, {each.owner.name: each.reason for each in demand.left_out}

    def caveats(self):
        return {each.name.split("/")[-2]: " ".join(each.caveats) for each in self.demand().services if each.caveats}

    def _answer(self, request):
        target = urlsplit(request.path)
        query, (*_, plural, last) = dict(parse_qsl(target.query)), target.path.split("/")
        if last == "apis":
            return 200, {"groups": [{"name": "resource.k8s.io", "preferredVersion": {"version": "v1"}}]}, {}
        if "limit" not in query:
            return 200, next(each for each in self.objects[plural] if each["metadata"]["name"] == last), {}
        key, _, value = query.get("labelSelector", "").partition("=")
        excluded = query.get("fieldSelector", "").split(",")
        items = [
            each
            for each in self.objects[last]
            if (not key or each["metadata"].get("labels", {}).get(key) == value)
            and f"status.phase!={each.get('status', {}).get('phase')}" not in excluded
        ]
        start = int(query.get("continue", 0))
        end = start + (PAGE if len(items) < 100 else int(query["limit"]))
        return 200, {"metadata": {"continue": str(end) if end < len(items) else ""}, "items": items[start:end]}, {}


@contextmanager
def scripted_cluster(folder):
    with mock_server() as server:
        yield ScriptedCluster(server, folder)
