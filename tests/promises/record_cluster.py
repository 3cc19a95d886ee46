"""Records Nodes and DaemonSets with farfleet's annotations, from a real API server."""

import json

from tests.promises import machines
from tests.support.fleet import Fleet
from tests.support.kubernetes_cluster import running_cluster
from tests.support.kubernetes_workloads import PLUGIN_LABEL, add_operator_plugin, add_replicas

DAEMONSETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
PLUGIN = "cambricon-device-plugin-daemonset"
LABELS = {
    "labels": {"example.com/pool": "halves", "example.com/rack": "7"},
    "taints": [{"key": "example.com/gpu", "value": "mig", "effect": "PreferNoSchedule"}],
}
SHARING = {"mode": "dynamic-smlu", "plugin_version": "2.0.23", "scheduler": {"name": "hami", "version": "2.7.0"}}
SITE_CONTAINER = {
    "name": "cambricon-device-plugin-ctr",
    "image": "cambricon-device-plugin:v2.0.23",
    "args": ["--mode=default", "--enable-device-type"],
}
SITE_DAEMONSET = {
    "metadata": {"name": PLUGIN},
    "spec": {
        "selector": {"matchLabels": {"name": PLUGIN}},
        "template": {"metadata": {"labels": {"name": PLUGIN}}, "spec": {"containers": [SITE_CONTAINER]}},
    },
}


def record(folder, release):
    (folder / "cluster").mkdir()
    with running_cluster(folder / "cluster") as cluster:
        for record_part in (_gpu_node, _mlu_plugin):
            fleet = Fleet(folder / record_part.__name__)
            fleet.environment["KUBECONFIG"] = str(cluster.kubeconfig)
            for name, things in record_part(cluster, fleet).items():
                machines.write(release / f"kubernetes/{name}.json", json.dumps(things, indent=1) + "\n")
            cluster.reset()


def _gpu_node(cluster, fleet):
    cluster.add_node("gpu", {PLUGIN_LABEL: "true", "example.com/pool": "spare"})
    add_operator_plugin(cluster, 1)
    add_replicas(cluster, "web", 1)
    machines.add(fleet, "gpu").set_layout(0, ["4g.24gb@0"])
    fleet.declare(
        "gpu",
        farfleet_scheduler={"name": "kubernetes"},
        farfleet_allow=["drain"],
        farfleet_mig={"gpus": [{"devices": "all", "profiles": {"2g.12gb": 2}}]},
        farfleet_labels=LABELS,
    )
    seen = {}
    # The last pod that stops while the node is drained sees the whole record.
    cluster.pod_stops = lambda pod: _note(seen, "mid-change", cluster, "paused-for-mig-change")
    fleet.site()
    return {"mid-change": seen["mid-change"], "labelled": _objects(cluster)}


def _mlu_plugin(cluster, fleet):
    cluster.add_node("mlu", {"mlu": "off"})
    cluster.api.create(DAEMONSETS, SITE_DAEMONSET)
    cluster.wait_until(cluster.pods)
    machines.add(fleet, "mlu")
    seen = {}
    cluster.pod_stops = lambda pod: _note(seen, "mlu-mid-rollout", cluster, "journal")
    fleet.tasks([{"farfleet.node.mlu_plugin": SHARING}])
    seen["mlu-taken-over"] = _objects(cluster)
    cluster.pod_stops = lambda pod: _note(seen, "mlu-mid-move", cluster, "journal", kinds=["Node"])
    fleet.tasks([{"farfleet.node.mlu_plugin": SHARING | {"pool": "other"}}])
    return {name: seen[name] for name in ("mlu-mid-rollout", "mlu-taken-over", "mlu-mid-move")}


def _note(seen, name, cluster, word, kinds=("Node", "DaemonSet")):
    """Keep the objects if one of them has `word` in it, and let the pod stop."""
    things = _objects(cluster)
    if word in json.dumps([thing for thing in things if thing["kind"] in kinds]):
        seen[name] = things
    return True


def _objects(cluster):
    """Leave out what the API server fills in."""
    return [
        {
            "kind": kind,
            "metadata": {key: thing["metadata"].get(key, {}) for key in ("name", "labels", "annotations")},
            "spec": thing["spec"],
        }
        for kind, path in (("Node", "/api/v1/nodes"), ("DaemonSet", DAEMONSETS))
        for thing in cluster.api.items(path)
    ]
