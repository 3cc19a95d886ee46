"""Which waiting pods a layout would help."""

import pytest

from tests.support.demand import GPU, HALF, SMALL, card

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOSTNAME = "kubernetes.io/hostname"
TAINT = {"key": "team", "value": "a", "effect": "NoExecute"}
LABELS = {"zone": "east", "disks": "4", "nvidia.com/gpu.product": "NVIDIA-A30", "farfleet.node/mig.gpus": "0"}


def affinity(*terms, field="matchExpressions"):
    listed = [
        {field: [{"key": key, "operator": how, "values": values} for key, how, *values in each]} for each in terms
    ]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": listed}}}}


def near(kind, app, key=HOSTNAME):
    return {"affinity": {kind: {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]}}}


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"nodeSelector": {"zone": "east"}}, None),
        ({"nodeSelector": {"zone": "west"}}, "its node selector wants zone=west"),
        (affinity([("zone", "In", "west")], [("disks", "Gt", "3"), ("slow", "DoesNotExist")]), None),
        (affinity([("zone", "NotIn", "east")], [("disks", "Lt", "4")]), "wants zone notin (east) or disks<4"),
        (affinity([("zone", "Gt", "1")]), "wants zone>1"),
        (affinity([("ssd", "NotIn", "no"), ("zone", "Exists")]), None),
        (affinity([]), "wants nothing that a node has"),
        (affinity([("metadata.name", "In", "a")], field="matchFields"), None),
        (affinity([("metadata.name", "In", "b")], field="matchFields"), "wants the node's name=b"),
        # These labels come with the slices.
        ({"nodeSelector": {f"{HALF}.product": "NVIDIA-A30-MIG-2g.12gb", "nvidia.com/gpu.product": "NVIDIA-A30"}}, None),
        (affinity([("farfleet.node/mig-2g.12gb", "Gt", "1"), ("farfleet.node/mig.gpus", "In", "1")]), None),
        (affinity([(f"{HALF}.count", "Gt", "2")]), f"wants {HALF}.count>2"),
        (affinity([("farfleet.node/mig-2g.12gb", "DoesNotExist")]), "wants !farfleet.node/mig-2g.12gb"),
        (affinity([(f"{SMALL}.count", "Exists")]), f"wants {SMALL}.count"),
        ({"nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-A30-MIG-2g.12gb"}}, "its node selector wants"),
    ],
)
def test_selectors_meet_the_labels_that_the_node_would_have(cluster, spec, reason):
    cluster.add_host("a", labels=LABELS)
    cluster.add_pods("web", {HALF: 1}, **spec)
    counted, left_out = cluster.outcome()
    assert (counted, left_out) == ({"web/2g.12gb": 1}, {}) if reason is None else reason in left_out["web"]


def test_labels_that_nobody_publishes_do_not_come(cluster):
    cluster.add_host("a")
    cluster.add_pods("ours", {HALF: 1}, **affinity([("farfleet.node/mig-2g.12gb", "Exists")]))
    cluster.add_pods("nvidias", {HALF: 1}, **affinity([(f"{HALF}.count", "Exists")]))
    assert cluster.outcome()[1].keys() == {"ours", "nvidias"}


def test_taints_cordons_and_dead_nodes(cluster):
    cluster.add_host("a", taints=[TAINT, {"key": "soft", "effect": "PreferNoSchedule"}])
    cluster.add_host("b", unschedulable=True)
    cluster.add_host("c")["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    cluster.add_pods("plain", {SMALL: 1})
    cluster.add_pods("tolerant", {SMALL: 1}, tolerations=[{**TAINT, "tolerationSeconds": 60}])
    assert cluster.outcome() == (
        {"tolerant/1g.6gb": 1},
        {
            "plain": "on a, it does not tolerate the taint team:NoExecute; on b, the node is cordoned;"
            " on c, the node is not Ready"
        },
    )
    assert cluster.caveats() == {"tolerant": "Its waiting pods can use only a."}


def test_farfleets_own_cordon_and_the_taint_of_a_jobs_resource_are_no_obstacle(cluster):
    taints = [{"key": key, "effect": "NoSchedule"} for key in (GPU, "node.kubernetes.io/unschedulable")]
    cluster.add_host("a", labels={"farfleet.node/drained": "true"}, unschedulable=True, taints=taints)
    cluster.add_job("job", {GPU: 1})
    cluster.add_pods("pod", {GPU: 1})
    assert cluster.outcome() == ({"job/whole": 1}, {"pod": f"it does not tolerate the taint {GPU}:NoSchedule"})


def test_other_resources_are_used_up_by_bound_pods_and_by_waiting_ones_in_turn(cluster):
    cluster.add_host("a", [card()] * 4, offers={"example.com/nic": "1"})
    cluster.add_pods("database", {"cpu": "1500m", "memory": "30Gi"}, node="a")
    cluster.add_pods("ending", {"cpu": 4}, node="a", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    cluster.add_pods("batch", {SMALL: 1, "cpu": 2}, 3)
    cluster.add_pods("urgent", {SMALL: 1}, priority=10, resources={"requests": {"cpu": "2"}}, overhead={"cpu": "500m"})
    cluster.add_pods("hungry", {SMALL: 1, "memory": "2049Mi"})
    cluster.add_pods("nic", {SMALL: 1, "example.com/nic": 1}, 2)
    cluster.add_pods("fpga", {SMALL: 1, "example.com/fpga": 1})
    listening = {"name": "main", "resources": {"limits": {SMALL: "1"}}, "ports": [{"hostPort": 80}]}
    cluster.add_pods("port", {}, 2, containers=[listening])

    assert cluster.outcome() == (
        {"urgent/1g.6gb": 1, "batch/1g.6gb": 2, "nic/1g.6gb": 1, "port/1g.6gb": 1},
        {
            "batch": "too little cpu is free",
            "hungry": "too little memory is free",
            "nic": "too little example.com/nic is free",
            "fpga": "too little example.com/fpga is free",
            "port": "its host port 80/TCP is taken",
        },
    )


@pytest.mark.parametrize(
    ("limits", "fits"),
    [
        ({SMALL: 8}, True),
        ({SMALL: 9}, False),
        ({f"{SMALL}.me": 3}, False),
        ({GPU: 1, HALF: 1, SMALL: 2}, True),
        ({GPU: 1, HALF: 1, SMALL: 3}, False),
    ],
)
def test_all_of_a_pods_devices_must_fit_on_one_node(cluster, limits, fits):
    for name in "ab":
        cluster.add_host(name, [card()] * 2)
    cluster.add_pods("web", limits)
    assert cluster.outcome()[1] == ({} if fits else {"web": "it asks for more devices than the node could hold"})
    assert cluster.caveats() == (
        {"web": f"Each waiting pod needs {sum(limits.values())} devices on one node."} if fits else {}
    )


def test_rules_about_other_pods(cluster):
    for name in "ab":
        cluster.add_host(name, [card()] * 2, labels={"zone": "east"})
    cluster.add_pods("cache", {}, node="a")
    cluster.add_pods("loner", {}, node="b", **near("podAntiAffinity", "noisy", "zone"))
    cluster.add_pods("apart", {SMALL: 1}, 3, **near("podAntiAffinity", "apart"))
    cluster.add_pods("beside", {SMALL: 1}, **near("podAffinity", "cache"))
    cluster.add_pods("flock", {SMALL: 1}, 2, **near("podAffinity", "flock", "zone"))
    cluster.add_pods("lonely", {SMALL: 1}, **near("podAffinity", "absent"))
    cluster.add_pods("noisy", {SMALL: 1})
    assert cluster.outcome() == (
        {"apart/1g.6gb": 2, "beside/1g.6gb": 1, "flock/1g.6gb": 2},
        {
            "apart": "its anti-affinity keeps it away",
            "lonely": "its pod affinity is not met",
            "noisy": "another pod's anti-affinity keeps it away",
        },
    )
    assert cluster.caveats() == {
        "apart": "Its waiting pods cannot all share one node.",
        "beside": "Its waiting pods can use only a.",
    }


def test_a_volume_ties_a_pod_to_its_nodes(cluster):
    cluster.add_host("a")
    cluster.add_host("b")
    for name, node in (("here", "b"), ("far", "z")):
        terms = [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}]
        reach = {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
        cluster.add("persistentvolumes", name, reach, {"namespace": ""})
        cluster.add("persistentvolumeclaims", name, {"volumeName": name})
    cluster.add("persistentvolumeclaims", "new", {})
    for name in ("here", "far", "new", "gone"):
        cluster.add_pods(name, {SMALL: 1}, volumes=[{"persistentVolumeClaim": {"claimName": name}}])
    assert cluster.outcome()[1] == {
        "far": f"its volume wants {HOSTNAME}=z",
        "gone": "its PersistentVolumeClaim gone does not exist",
    }
    assert cluster.caveats() == {"here": "Its waiting pods can use only b."}


def test_a_caveat_is_given_only_where_the_planner_could_go_wrong(cluster):
    cluster.add_host("a")
    cluster.add_host("b")
    cluster.add_host("c", [card("H200")])
    cluster.add_pods("free", {SMALL: 1}, 3)
    cluster.add_pods("heavy", {SMALL: 1, "cpu": 5}, 2)
    assert cluster.caveats() == {"heavy": "Its waiting pods cannot all share one node."}
