"""Draining and resuming one Node, against a real API server."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Lock

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import NotConverged, Refused
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.declaration import Scheduler
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.drainers import KubernetesDrainer
from tests.support.kubernetes_workloads import (
    PLUGIN_APP,
    PLUGIN_LABEL,
    add_budget,
    add_daemon_set,
    add_operator_plugin,
    add_pod,
    add_replicas,
    as_operator,
    bookkeeping,
    cordon_history,
    cordoned,
    ready_pods,
    uids,
)

DCGM_LABEL = "nvidia.com/gpu.deploy.dcgm"


def drainer(cluster, node="a", check_mode=False, turn=nullcontext, **options):
    return KubernetesDrainer(cluster.api, Scheduler.parse({"name": "kubernetes", **options}, node), turn, check_mode)


def assert_untouched(cluster, labels):
    node = cluster.node("a")
    assert (cordoned(cluster), bookkeeping(node), node["metadata"]["labels"]) == (set(), [], labels)


@pytest.fixture
def labels(cluster):
    cluster.add_node("a", {PLUGIN_LABEL: "true", DCGM_LABEL: "false"})
    return cluster.node("a")["metadata"]["labels"]


def test_a_drain_evicts_and_pauses_and_resuming_undoes_it(cluster, labels):
    add_replicas(cluster, "web", 2)
    add_operator_plugin(cluster, 1)
    add_daemon_set(cluster, "standalone", {"name": "nvidia-device-plugin-ds"}, 1)
    add_daemon_set(cluster, "logs", {"app": "logs"}, 1)
    cluster.add_node("b")
    standalone, logs = uids(cluster, "name=nvidia-device-plugin-ds", "a"), uids(cluster, "app=logs", "a")

    preview = drainer(cluster, check_mode=True).drain()
    assert [step["action"] for step in preview["steps"]] == ["cordon", "evict", "pause"]
    assert_untouched(cluster, labels)

    assert drainer(cluster).drain()["steps"] == preview["steps"]
    assert cordoned(cluster) == {"a"}
    assert not cluster.pods(labelSelector=f"app in (web,{PLUGIN_APP})", fieldSelector="spec.nodeName=a")
    assert cluster.node("a")["metadata"]["labels"][DCGM_LABEL] == "false"
    assert not drainer(cluster).drain()["changed"]

    assert drainer(cluster).resume()["changed"]
    assert_untouched(cluster, labels)
    assert ready_pods(cluster, f"app={PLUGIN_APP}", "a")
    restarted = uids(cluster, "name=nvidia-device-plugin-ds", "a")
    assert restarted and restarted != standalone
    assert uids(cluster, "app=logs", "a") == logs
    assert not drainer(cluster).resume()["changed"]


def test_a_pod_that_arrives_just_ahead_of_the_cordon_is_evicted_too(cluster, labels):
    arrivals = ["web"]

    def turn():
        # The drain is planned by now, and the node not yet cordoned.
        while arrivals:
            add_replicas(cluster, arrivals.pop(), 1)
        return nullcontext()

    assert [step["action"] for step in drainer(cluster, turn=turn).drain()["steps"]][:2] == ["cordon", "evict"]
    assert cordoned(cluster) == {"a"}
    assert not cluster.pods(labelSelector="app=web", fieldSelector="spec.nodeName=a")


def test_a_budget_that_never_allows_eviction_is_named_and_the_node_goes_back(cluster, labels):
    add_replicas(cluster, "web", 1)
    add_budget(cluster, "keep-all", "web", 1)
    before = uids(cluster, "app=web")
    with pytest.raises(Refused, match=r"a: not drained after 1 s: default/web-\w+ is protected .*keep-all"):
        drainer(cluster, drain_timeout=1).drain()
    assert_untouched(cluster, labels)
    assert uids(cluster, "app=web") == before


def test_two_budgets_on_one_pod_fail_at_once(cluster, labels):
    add_replicas(cluster, "web", 1)
    add_budget(cluster, "one", "web", 0)
    add_budget(cluster, "two", "web", 0)
    with pytest.raises(Refused, match=r"cannot be evicted: .*more than one PodDisruptionBudget"):
        drainer(cluster).drain()
    assert_untouched(cluster, labels)


def test_a_component_that_outlasts_the_wait_is_unpaused_and_a_second_run_finishes(cluster, labels):
    add_operator_plugin(cluster, 1)
    cluster.pod_stops = lambda pod: False
    with pytest.raises(Refused, match=r"default/plugin-\w+ has not stopped"):
        drainer(cluster, drain_timeout=1).drain()
    assert_untouched(cluster, labels)
    cluster.pod_stops = lambda pod: True
    assert drainer(cluster).drain()["drained"]


def test_a_pod_that_nothing_would_replace_is_evicted_only_on_request(cluster, labels):
    add_pod(cluster, "notebook", "a")
    with cordon_history(cluster) as history, pytest.raises(Refused, match=r"default/notebook.*evict_unmanaged"):
        drainer(cluster).drain()
    assert history == [set()]
    drainer(cluster, evict_unmanaged=True).drain()
    assert not cluster.pods()


def test_finished_and_static_pods_hold_up_no_drain(cluster, labels):
    add_pod(cluster, "done", "a")
    cluster.api.patch("/api/v1/namespaces/default/pods/done/status", {"status": {"phase": "Succeeded"}})
    mirror = {"name": "etcd", "annotations": {"kubernetes.io/config.mirror": "1"}}
    spec = {"nodeName": "a", "containers": [{"name": "main", "image": "none"}]}
    cluster.api.create("/api/v1/namespaces/default/pods", {"metadata": mirror, "spec": spec})
    drainer(cluster).drain()
    assert len(cluster.pods()) == 2


@pytest.mark.parametrize("when", ["before the drain", "after lifting ours"])
def test_someone_elses_cordon_is_never_lifted(cluster, labels, when):
    if when == "after lifting ours":
        drainer(cluster).drain()
        as_operator(cluster, "a", {"spec": {"unschedulable": None}})
    as_operator(cluster, "a", {"spec": {"unschedulable": True}})
    drainer(cluster).drain()
    assert "someone else cordoned it" in drainer(cluster).resume()["warnings"][0]
    assert cordoned(cluster) == {"a"}
    assert cluster.node("a")["metadata"]["labels"] == labels


def test_a_node_whose_plugin_does_not_come_back_stays_cordoned_until_it_does(cluster, labels):
    add_operator_plugin(cluster, 1)
    drainer(cluster).drain()
    cluster.pod_starts = lambda pod: False
    with pytest.raises(NotConverged, match="a: after 1 s, DaemonSet default/plugin has no ready pod on it; it stays"):
        drainer(cluster, resume_timeout=1).resume()
    assert cordoned(cluster) == {"a"}
    assert cluster.node("a")["metadata"]["labels"][PLUGIN_LABEL] == "true"
    cluster.pod_starts = lambda pod: True
    drainer(cluster).resume()
    assert_untouched(cluster, labels)


def test_a_plugin_that_no_selector_finds_is_warned_of(cluster, labels):
    add_daemon_set(cluster, "vendor", {"k8s-app": "gpu-plugin"}, 1)

    def warnings(**options):
        drainer(cluster, **options).drain()
        return drainer(cluster, **options).resume()["warnings"]

    assert not warnings()
    cluster.api.patch("/api/v1/nodes/a/status", {"status": {"capacity": {"nvidia.com/mig-1g.10gb": "7"}}})
    assert "add its labels to `restart_pods`" in warnings()[0]
    assert not warnings(restart_pods=["k8s-app=gpu-plugin"])


def test_a_plugin_that_a_taint_would_keep_away_is_not_stopped(cluster, labels):
    tolerated = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    add_daemon_set(cluster, "plugin", {"app": PLUGIN_APP}, 1, tolerations=[{**tolerated, "operator": "Exists"}])
    harmless = [tolerated, {"key": "spot", "effect": "PreferNoSchedule"}]
    as_operator(cluster, "a", {"spec": {"taints": [*harmless, {"key": "pool", "effect": "NoSchedule"}]}})
    with pytest.raises(Refused, match="DaemonSet default/plugin, and the taint pool:NoSchedule would keep it away"):
        drainer(cluster).drain()
    assert_untouched(cluster, labels)
    as_operator(cluster, "a", {"spec": {"taints": harmless}})
    drainer(cluster).drain()
    drainer(cluster).resume()
    assert_untouched(cluster, labels)


def test_a_node_that_is_not_ready_stays_cordoned(cluster, labels):
    drainer(cluster).drain()
    cluster.api.patch("/api/v1/nodes/a/status", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    with pytest.raises(NotConverged, match="the Node is not Ready; it stays cordoned"):
        drainer(cluster, resume_timeout=0.1).resume()
    assert cordoned(cluster) == {"a"}


def test_a_component_turned_off_meanwhile_stays_off_and_is_not_awaited(cluster, labels):
    add_operator_plugin(cluster, 1)
    drainer(cluster).drain()
    as_operator(cluster, "a", {"metadata": {"labels": {PLUGIN_LABEL: "false"}}})
    drainer(cluster).resume()
    assert_untouched(cluster, {**labels, PLUGIN_LABEL: "false"})


def test_an_operators_drain_takes_over_an_interrupted_one(cluster, labels):
    drainer(cluster).drain({"mig": "1"})
    assert drainer(cluster).baseline(None) == {"mig": "1"}
    assert drainer(cluster).drain()["changed"]
    assert drainer(cluster).baseline(None) is None


def race(cluster, turn):
    def attempt(name):
        try:
            return drainer(cluster, name, turn=turn, max_unavailable=2).drain()["changed"]
        except Refused as error:
            assert "max_unavailable is 2" in str(error)
            return False

    names = [f"n{number}" for number in range(8)]
    for name in names:
        cluster.add_node(name)
    with cordon_history(cluster) as history, ThreadPoolExecutor(len(names)) as pool:
        admitted = {name for name, succeeded in zip(names, pool.map(attempt, names), strict=True) if succeeded}
    assert cordoned(cluster) == admitted
    return admitted, history


def test_forks_that_take_turns_never_pass_the_limit(cluster):
    lock = Lock()
    admitted, history = race(cluster, lambda: lock)
    assert len(admitted) == max(map(len, history)) == 2


def test_separate_controllers_never_evict_from_more_nodes_than_the_limit(cluster):
    admitted, _ = race(cluster, nullcontext)
    assert len(admitted) <= 2
