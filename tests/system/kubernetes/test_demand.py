"""`farfleet demand`, and then site.yml, with the real API server and kube-scheduler."""

import json

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.declaration import Scheduler
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest, read_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Cluster
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.cluster_host import ClusterHost
from farfleet.demand.pool import choose_pool
from farfleet.demand.tally import read_demand
from farfleet.simulator import GpuSpec, SimulatedNode
from tests.support.demand import HALF, SMALL, card, container
from tests.support.kubernetes_gpus import DRA_PLUGIN, offer_of, published_uuids, running_plugins
from tests.support.kubernetes_workloads import (
    PLUGIN_LABEL,
    add_daemon_set,
    add_operator_plugin,
    add_replicas,
    cordon_history,
    cordoned,
    ready_pods,
    uids,
)

FULL = "nvidia.com/mig-4g.24gb"
QUARTERS = [f"1g.6gb@{start}" for start in range(4)]
JOBS = "/apis/batch/v1/namespaces/default/jobs"
DRA = "/apis/resource.k8s.io/v1"


def add_job(cluster, name, limits, count, suspend=False, **pod_spec):
    pod = {"containers": [container(limits)], "restartPolicy": "Never", **pod_spec}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"template": template, "parallelism": count, "completions": count, "suspend": suspend}
    cluster.api.create(JOBS, {"metadata": {"name": name}, "spec": spec})


def unschedulable(cluster):
    conditions = ((pod, each) for pod in cluster.pods() for each in pod["status"].get("conditions", ()))
    return sorted(pod["metadata"]["labels"]["app"] for pod, each in conditions if each.get("reason") == "Unschedulable")


def test_pending_pods_get_their_slices_and_no_running_pod_is_evicted(cluster, fleet):
    """The fewest instances would go if gpu-1 or gpu-2 were emptied. Their pods have no process on any slice."""
    layouts = {"gpu-1": [["2g.12gb@0", "2g.12gb@2"]], "gpu-2": [["2g.12gb@0"]], "gpu-3": [QUARTERS, QUARTERS]}
    for name, cards in layouts.items():
        cluster.add_node(name, {PLUGIN_LABEL: "true"})
        fleet.add(name, [GpuSpec("A30", layout=each) for each in cards], groups=["gpus"], systemd=False)
    fleet.declare(
        "gpus",
        farfleet_scheduler={"name": "kubernetes", "kubeconfig": str(cluster.kubeconfig)},
        farfleet_allow=["drain"],
        farfleet_reconcile={"workload": "services.yml", "pool": "gpus"},
    )
    manifest = fleet.folder / "services.yml"
    with running_plugins(cluster, fleet.nodes):
        add_operator_plugin(cluster, 3)
        cluster.wait_until(lambda: all(offer_of(cluster, name) for name in layouts))
        for app, node in (("chat", "gpu-1"), ("rank", "gpu-2")):
            pinned = {"kubernetes.io/hostname": node}
            add_replicas(cluster, app, 1, containers=[container({HALF: 1})], nodeSelector=pinned)
        add_job(cluster, "train", {FULL: 1}, 2)
        add_job(cluster, "greedy", {FULL: 1, "cpu": 64}, 1)
        add_job(cluster, "later", {SMALL: 1}, 2, suspend=True)
        cluster.wait_until(lambda: unschedulable(cluster) == ["greedy", "train", "train"])
        running = uids(cluster, "app in (chat,rank)")

        done = fleet.command("farfleet", "demand", "-i", "inventory.yml", "--out", manifest, "--json")
        assert done.returncode == 0, done.stderr
        assert {each.name: each.replicas for each in read_manifest(manifest).services} == {
            "default/job/later/1g.6gb": 2,
            "default/job/train/4g.24gb": 2,
            "default/replicaset/chat/2g.12gb": 1,
            "default/replicaset/rank/2g.12gb": 1,
        }
        [left_out] = json.loads(done.stdout)["left_out"]
        assert (left_out["name"], left_out["reason"]) == ("greedy", "too little cpu is free")
        assert fleet.mutations() == {}

        with cordon_history(cluster) as history:
            fleet.site()
        assert (set().union(*history), cordoned(cluster)) == ({"gpu-3"}, set())
        cluster.api.patch(f"{JOBS}/later", {"spec": {"suspend": False}})
        cluster.wait_until(lambda: len(ready_pods(cluster, "app in (train,later)")) == 4)
        assert uids(cluster, "app in (chat,rank)") == running

        assert fleet.command("farfleet", "demand").stdout == manifest.read_text()


def test_claims_are_read_as_the_api_server_writes_them(cluster, tmp_path):
    cluster.add_node("gpu-1")
    node = SimulatedNode.create(tmp_path / "node", [GpuSpec("A30", layout=["2g.12gb@0"])])
    cluster.api.create(f"{DRA}/deviceclasses", {"metadata": {"name": "mig.nvidia.com"}, "spec": {}})
    tests = {"any": "profile != ''", "small": "profile == '1g.6gb'", "odd": "profile.startsWith('4g')"}
    for name, test in tests.items():
        selector = {"cel": {"expression": f"device.attributes['gpu.nvidia.com'].{test}"}}
        request = {"name": "gpu", "exactly": {"deviceClassName": "mig.nvidia.com", "selectors": [selector]}}
        template = {"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": [request]}}}}
        cluster.api.create(f"{DRA}/namespaces/default/resourceclaimtemplates", template)
    with running_plugins(cluster, {"gpu-1": node}):
        add_daemon_set(cluster, "dra", {"app": DRA_PLUGIN}, 1)
        cluster.wait_until(lambda: published_uuids(cluster))
        for name in tests:
            add_job(cluster, name, {}, 1, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": name}])
        add_job(cluster, "later", {}, 1, True, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "small"}])
        cluster.wait_until(lambda: ready_pods(cluster, "app=any") and unschedulable(cluster) == ["odd", "small"])
        scheduler, reached = Scheduler.parse({"name": "kubernetes"}, "gpu-1"), Cluster(str(cluster.kubeconfig))
        demand = read_demand(choose_pool([ClusterHost("gpu-1", scheduler, reached, gpus=[card()])]), Manifest(()))

    names = [each.name.removeprefix("default/job/") for each in demand.services]
    assert names == ["any/2g.12gb", "later/1g.6gb", "small/1g.6gb"]
    assert [each.owner.name for each in demand.left_out] == ["odd"]
