"""Which pods count, and for how many devices of which size."""

import random
from dataclasses import replace

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Cluster
from farfleet.demand.formats import as_json
from farfleet.demand.pool import choose_pool
from farfleet.demand.resources import amount_of
from tests.support.demand import GPU, HALF, SMALL, card, container, owned_by
from tests.support.kubernetes_mock import kubeconfig, save, status

ENDING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
PRODUCT = "nvidia.com/gpu.product"
FOUR = [f"1g.6gb@{start}" for start in range(4)]


def revision(name, digest):
    return {**owned_by("ReplicaSet", f"{name}-{digest}"), "labels": {"pod-template-hash": digest}}


def test_each_owner_and_size_is_a_service_under_a_lasting_name(cluster):
    cluster.add_host("a", [card()] * 4)
    cluster.add_pods("old", {SMALL: 1}, 2, "a", revision("web", "5d8f"))
    cluster.add_pods("new", {SMALL: 1}, 1, None, revision("web", "77c9"))
    cluster.add_pods("both", {HALF: 1, GPU: 1})
    cluster.add_pods("bare", {SMALL: 1}, metadata={"ownerReferences": []})
    cluster.add_job("nightly-2901", {SMALL: 1}, owned_by("CronJob", "nightly"), suspend=False)
    cluster.add_pods("run", {SMALL: 1}, metadata=owned_by("Job", "nightly-2901"))
    cluster.add_pods("no-gpu", {"cpu": 1, GPU: 0})

    demand = cluster.demand()
    assert [(each.name, each.size, each.replicas) for each in demand.services] == [
        ("ml/cronjob/nightly/1g.6gb", "1g.6gb", 1),
        ("ml/deployment/web/1g.6gb", "1g.6gb", 3),
        ("ml/pod/bare-1/1g.6gb", "1g.6gb", 1),
        ("ml/statefulset/both/2g.12gb", "2g.12gb", 1),
        ("ml/statefulset/both/whole", "whole", 1),
    ]
    assert demand.services[1].pods == {"bound": 2, "waiting": 1, "suspended": 0}
    assert (demand.left_out, demand.notes) == ([], [])
    assert {request.command for request in cluster.server.requests} == {"GET"}


def test_the_order_of_listings_changes_nothing(cluster):
    cluster.add_host("a")
    cluster.add_host("b")
    for name in "pqrst":
        cluster.add_pods(name, {SMALL: 1, "cpu": 3}, 2)
    first = as_json(cluster.demand())
    for listed in cluster.objects.values():
        random.Random(1).shuffle(listed)
    assert as_json(cluster.demand()) == first


def test_init_containers_count_by_their_peak_and_sidecars_add(cluster):
    cluster.add_host("a", [card()] * 8)
    init, sidecar = container({SMALL: 2}), container({SMALL: 2}, restartPolicy="Always")
    cluster.add_pods("init", {SMALL: 1}, initContainers=[init, init])
    cluster.add_pods("sidecar", {SMALL: 1}, initContainers=[sidecar])
    cluster.add_pods("init-first", {SMALL: 1}, initContainers=[init, sidecar])
    cluster.add_pods("init-last", {SMALL: 1}, initContainers=[sidecar, init])
    assert cluster.outcome()[0] == {
        "init/1g.6gb": 2,
        "sidecar/1g.6gb": 3,
        "init-first/1g.6gb": 3,
        "init-last/1g.6gb": 4,
    }


def test_a_pods_state_decides_whether_it_counts(cluster):
    cluster.add_host("a", [card()] * 2)
    cluster.add_host("b")
    cluster.add_pods("finished", {SMALL: 1}, node="a", status={"phase": "Succeeded"})
    cluster.add_pods("victim", {SMALL: 1}, node="a", metadata=ENDING)
    cluster.add_pods("preempting", {SMALL: 1}, status={"nominatedNodeName": "a"})
    cluster.add_pods("nominated", {SMALL: 1}, status={"nominatedNodeName": "b"})
    cluster.add_pods("nominated-elsewhere", {SMALL: 1}, status={"nominatedNodeName": "z"})
    cluster.add_pods("elsewhere", {SMALL: 1}, node="z")
    cluster.add_pods("untried", {SMALL: 1}, status={"conditions": []})
    cluster.add_pods("gated", {SMALL: 1}, schedulingGates=[{"name": "example.com/wait"}])
    cluster.add_pods("queued", {SMALL: 1}, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    cluster.add_pods("agent", {SMALL: 1}, node="a", metadata=owned_by("DaemonSet", "agent"))
    cluster.add_pods("agent", {SMALL: 1}, metadata=owned_by("DaemonSet", "agent"))
    mirror = {"annotations": {"kubernetes.io/config.mirror": "1"}, **owned_by("Node", "a")}
    cluster.add_pods("static", {SMALL: 1}, node="a", metadata=mirror)

    assert cluster.outcome() == (
        {"agent/1g.6gb": 1, "static-1/1g.6gb": 1, "preempting/1g.6gb": 1},
        {
            "agent": "a DaemonSet's pod needs a device on one certain node, which a manifest cannot ask for",
            "gated": "it is held by the scheduling gate example.com/wait",
            "nominated": "the scheduler has found it a place on b",
            "queued": "it waits for Kueue's quota, which new slices do not raise",
            "untried": "no scheduler has found it unschedulable",
        },
    )


def test_a_suspended_job_counts_for_the_pods_that_it_would_run_at_once(cluster):
    cluster.add_host("a", [card()] * 8)
    cluster.add_job("one", {SMALL: 1})
    cluster.add_job("wide", {SMALL: 2}, parallelism=3, completions=10)
    cluster.add_job("nearly", {SMALL: 1}, status={"succeeded": 8}, parallelism=3, completions=10)
    cluster.add_job("indexed", {SMALL: 1}, status={"failedIndexes": "0-2,5"}, parallelism=9, completions=6)
    cluster.add_job("stopping", {SMALL: 1}, parallelism=2)
    cluster.add_pods("stopping", {SMALL: 1}, node="a", metadata=owned_by("Job", "stopping"))
    cluster.add_job("queue-done", {SMALL: 1}, status={"succeeded": 1}, parallelism=3)
    cluster.add_job("failed", {SMALL: 1}, status={"conditions": [{"type": "Failed", "status": "True"}]})
    cluster.add_job("deleted", {SMALL: 1}, ENDING)
    cluster.add_job("paused", {SMALL: 1}, parallelism=0)
    cluster.add_job("active", {SMALL: 1}, suspend=False)
    cluster.add_job("kueue", {SMALL: 1}, {"labels": {"kueue.x-k8s.io/queue-name": "q"}})
    cluster.add_job("greedy", {SMALL: 1, "cpu": 9})

    counted, left_out = cluster.outcome()
    assert counted == {"one/1g.6gb": 1, "wide/1g.6gb": 6, "nearly/1g.6gb": 2, "indexed/1g.6gb": 2, "stopping/1g.6gb": 2}
    assert left_out.keys() == {"kueue", "greedy"} and "Kueue's quota" in left_out["kueue"]


def test_a_resources_name_becomes_the_cards_name_for_the_profile(cluster):
    cluster.add_host("a", [card("RTX-PRO-6000")] * 4)
    for at, name in enumerate(["1g.24gb.me", "1g.24gb-me", "2g.48gb.me.all", "2g.47gb", "1c.2g.48gb", "7g.80gb"]):
        cluster.add_pods(f"p{at}", {f"nvidia.com/mig-{name}": 1})
    assert cluster.outcome() == (
        {"p0/1g.24gb+me": 1, "p1/1g.24gb-me": 1, "p2/2g.48gb+me.all": 1, "p3/2g.48gb": 1},
        {"p4": "no GPU has the profile 1c.2g.48gb", "p5": "no GPU has the profile 7g.80gb"},
    )


def test_under_none_there_are_only_whole_cards(cluster):
    cluster.add_host("a", [card(layout=None)], strategy="none")
    cluster.add_pods("card", {GPU: 1})
    cluster.add_pods("slice", {SMALL: 1})
    assert cluster.outcome() == ({"card/whole": 1}, {"slice": f"the MIG strategy `none` offers no {SMALL}"})


def test_under_single_the_size_comes_from_the_node_or_the_selector(cluster):
    for name in "ab":
        labels = {PRODUCT: "NVIDIA-A30-MIG-1g.6gb"}
        cluster.add_host(name, [card(layout=FOUR)] * 2, strategy="single", labels=labels)
    cluster.add_host("c", [card(layout=None)], strategy="single", labels={PRODUCT: "NVIDIA-A30"})
    cluster.add_pods("runs", {GPU: 2}, node="a")
    cluster.add_pods("large", {GPU: 1}, node="c")
    cluster.add_pods("large", {GPU: 1})
    cluster.add_pods("any", {GPU: 1})
    cluster.add_pods("half", {GPU: 1}, nodeSelector={PRODUCT: "NVIDIA-A30-MIG-2g.12gb"})
    cluster.add_pods("card", {GPU: 1}, nodeSelector={PRODUCT: "NVIDIA-A30"})
    cluster.add_pods("many", {GPU: 5}, nodeSelector={PRODUCT: "NVIDIA-A30-MIG-2g.12gb"})
    cluster.add_pods("other", {GPU: 1}, nodeSelector={PRODUCT: "NVIDIA-H200-MIG-1g.18gb"})

    assert cluster.outcome() == (
        {"runs/1g.6gb": 2, "large/whole": 2, "any/1g.6gb": 1, "half/2g.12gb": 1, "card/whole": 1},
        {
            "many": "it asks for more devices than the node could hold",
            "other": f"its node selector wants {PRODUCT}=NVIDIA-H200-MIG-1g.18gb",
        },
    )
    assumed = "Its pods name no size, so {} is assumed."
    assert cluster.caveats() == {"any": assumed.format("1g.6gb"), "large": assumed.format("whole")}


def test_a_strategy_that_is_not_declared_is_found_and_named(cluster):
    cluster.add_host("a", [card(layout=FOUR)], offers={GPU: "4"})
    cluster.add_pods("web", {GPU: 1}, node="a")
    assert cluster.outcome()[0] == {"web/1g.6gb": 1}
    assert cluster.demand().notes == ["Declare `mig_strategy: single` for a: that is the device plugin's strategy."]


def add_plugin(cluster, config):
    cluster.add("configmaps", "plugin", {}, data={"config": config})
    program = container({}, env=[{"name": "CONFIG_FILE", "value": "/etc/config"}])
    program["volumeMounts"] = [{"name": "files", "mountPath": "/etc"}]
    volumes = [{"name": "files", "configMap": {"name": "plugin"}}]
    cluster.add_pods("nvidia-device-plugin-daemonset", {}, node="a", containers=[program], volumes=volumes)


def test_pods_that_share_devices_share_a_service(cluster):
    cluster.add_host("a", [card()] * 2)
    sharing = "{renameByDefault: true, resources: [{name: mig-1g.6gb, replicas: 4}]}"
    add_plugin(cluster, f"{{flags: {{migStrategy: mixed}}, sharing: {{timeSlicing: {sharing}}}}}")
    cluster.add_pods("x", {f"{SMALL}.shared": 1}, 2, node="a")
    cluster.add_pods("y", {f"{SMALL}.shared": 1}, 2)
    cluster.add_pods("z", {f"{SMALL}.shared": 1})
    cluster.add_pods("plain", {SMALL: 1})
    cluster.add_pods("half", {f"{HALF}.shared": 1})
    assert cluster.outcome() == (
        {"shared/1g.6gb": 2},
        {
            "plain": f"the device plugin would offer {SMALL}.shared, not {SMALL}",
            "half": f"the device plugin would offer {HALF}, not {HALF}.shared",
        },
    )


def test_sharing_shows_in_what_a_node_offers(cluster):
    cluster.add_host("a", [card(layout=FOUR[:2])], offers={SMALL: "6"})
    cluster.add_pods("x", {SMALL: 1}, 7)
    assert cluster.outcome()[0] == {"shared/1g.6gb": 3}


def test_gpus_outside_the_pool_serve_their_pods(cluster):
    cluster.add_host("a", others=[card(layout=FOUR[:2]), card("H200", None)])
    cluster.add_pods("web", {SMALL: 1}, 3, node="a")
    cluster.add_pods("train", {GPU: 1}, node="a")
    cluster.add_pods("big", {"nvidia.com/mig-1g.18gb": 1})
    counted, left_out = cluster.outcome()
    assert counted == {"web/1g.6gb": 1}
    assert left_out["train"] == "it is served by a GPU that is not the pool's" == left_out["web"]
    assert left_out["big"] == "no GPU has the profile 1g.18gb"


def test_pods_on_a_host_that_could_not_be_read_still_count(cluster):
    cluster.add_host("a")
    cluster.add_host("b", fault="it does not answer")
    cluster.add_pods("web", {HALF: 1}, 3, node="b")
    assert cluster.outcome()[0] == {"web/2g.12gb": 3}
    sick, short = cluster.demand().notes
    assert "b, as it does not answer" in sick and "more than the pool's GPUs can hold" in short


def test_more_owners_than_a_manifest_has_services_are_joined_by_namespace(cluster):
    cluster.add_host("a")
    cluster.add_pods("notebook", {SMALL: 1}, 2001, "a", {"ownerReferences": []})
    assert cluster.outcome()[0] == {"ml/1g.6gb": 2001}


def claim(*expressions, device_class="mig.nvidia.com", **more):
    selectors = [{"cel": {"expression": each}} for each in expressions]
    request = {"deviceClassName": device_class, "selectors": selectors, **more}
    return {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}


@pytest.fixture
def dra(cluster):
    cluster.add_host("a", [card()] * 2)
    device = {"name": "d0", "attributes": {"type": {"string": "mig"}, "profile": {"string": "2g.12gb"}}}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "a", "pool": {"name": "a", "generation": 1}, "devices": [device]}
    cluster.add("resourceslices", "a", spec)
    return cluster


ATTRIBUTES = "device.attributes['gpu.nvidia.com']"


@pytest.mark.parametrize(
    ("spec", "counted"),
    [
        (claim(f"{ATTRIBUTES}.profile == '1g.6gb+me'", count=2), {"job/1g.6gb+me": 2}),
        (claim(f'({ATTRIBUTES}.type == "mig") &&\n "2g.12gb" == {ATTRIBUTES}["profile"]'), {"job/2g.12gb": 1}),
        (claim(), {"job/1g.6gb": 1}),
        (claim(device_class="gpu.nvidia.com"), {"job/whole": 1}),
        (claim(device_class="compute-domain-daemon.nvidia.com"), {}),
        (claim(adminAccess=True, allocationMode="All"), {}),
        (claim(f"{ATTRIBUTES}.profile == '1g.6gb' || {ATTRIBUTES}.profile == '2g.12gb'"), None),
        (claim(f"{ATTRIBUTES}.profile != '1g.6gb'"), None),
        (claim(allocationMode="All"), None),
        (claim(device_class="big-gpu.example.com"), None),
    ],
)
def test_a_claim_is_read_only_in_a_simple_form(dra, spec, counted):
    dra.add("resourceclaimtemplates", "t", {"spec": spec})
    dra.add_job("job", {}, pod={"resourceClaims": [{"name": "c", "resourceClaimTemplateName": "t"}]})
    reasons = {"job": "farfleet cannot tell which size its claim c asks for"} if counted is None else {}
    assert dra.outcome() == (counted or {}, reasons)


def test_a_claim_counts_once_and_for_the_device_that_it_holds(dra):
    held = {"allocation": {"devices": {"results": [{"driver": "gpu.nvidia.com", "pool": "a", "device": "d0"}]}}}
    dra.add("resourceclaims", "common", claim("anything"), status=held)
    dra.add("resourceclaims", "own-x7", claim(f"{ATTRIBUTES}.profile == '1g.6gb'"))
    common = [{"name": "c", "resourceClaimName": "common"}]
    dra.add_pods("team", {}, 2, "a", resourceClaims=common)
    dra.add_pods("late", {}, resourceClaims=common)
    made = {"resourceClaimStatuses": [{"name": "c", "resourceClaimName": "own-x7"}]}
    dra.add_pods("own", {}, status=made, resourceClaims=[{"name": "c", "resourceClaimTemplateName": "t"}])
    dra.add_pods("lost", {}, resourceClaims=[{"name": "c", "resourceClaimTemplateName": "gone"}])
    dra.add_pods("classic", {SMALL: 1})
    assert dra.outcome() == (
        {"team/2g.12gb": 1, "own/1g.6gb": 1},
        {
            "lost": "its ResourceClaimTemplate gone does not exist",
            "classic": "the node has no device plugin to offer it a GPU",
        },
    )


def test_quantities():
    texts = ["250m", "1.5", "1k", "1Ki", "2e3", "1E", "1E2", "100u"]
    assert list(map(amount_of, texts)) == [250, 1500, 10**6, 1024_000, 2 * 10**6, 10**21, 10**5, 1]


def test_a_listing_that_is_refused_gives_no_partial_demand(cluster):
    cluster.add_host("a")
    answer = cluster.server.otherwise
    cluster.server.otherwise = lambda asked: status(403, "jobs is forbidden") if "jobs" in asked.path else answer(asked)
    with pytest.raises(FarfleetError, match="jobs is forbidden"):
        cluster.demand()


def test_one_pool_in_one_cluster_is_chosen(cluster, tmp_path):
    cluster.add_host("a")
    [a] = cluster.hosts
    b, c = replace(a, host="b", pool="second"), replace(a, host="c", pool=None)
    far = Cluster(str(save(tmp_path / "far", kubeconfig({"server": f"{cluster.server.url}/far"}, {}))))

    assert choose_pool([a, c]).hosts == [a]
    assert choose_pool([a, b], "second").hosts == [b]
    assert choose_pool([c, replace(c, host="cpu", gpus=())]).hosts == [c]
    assert "The pods on z are not counted" in choose_pool([replace(a, pool_hosts=["a", "z"])]).notes[0]
    for hosts, message in (
        ([], "no selected host has Kubernetes"),
        ([a, b], "several pools: pool, second. Choose one with --pool"),
        ([a, replace(a, cluster=far)], "several clusters"),
        ([replace(a, gpus=(), fault="it does not answer")], "a: it does not answer"),
    ):
        with pytest.raises(FarfleetError, match=message):
            choose_pool(hosts)
    cluster.objects["nodes"].clear()
    with pytest.raises(FarfleetError, match="has no such Node"):
        cluster.demand()
