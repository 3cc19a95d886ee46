"""site.yml repartitions simulated nodes under a real API server, with pods and a disruption budget."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from farfleet.simulator import GpuSpec
from tests.support.history import history_of
from tests.support.kubernetes_gpus import offer_of, running_plugins
from tests.support.kubernetes_workloads import (
    PLUGIN_APP,
    PLUGIN_LABEL,
    add_budget,
    add_daemon_set,
    add_operator_plugin,
    add_pod,
    add_replicas,
    as_operator,
    cordon_history,
    cordoned,
    ready_pods,
    uids,
)

WHOLE, HALVES = ["4g.24gb@0"], ["2g.12gb@0", "2g.12gb@2"]
HALVES_LABEL, POOL_LABEL = "farfleet.node/mig-2g.12gb", "example.com/pool"
PLUGIN = f"app={PLUGIN_APP}"


@pytest.fixture(autouse=True)
def _plugins(cluster, fleet):
    with running_plugins(cluster, fleet.nodes):
        yield


def build(cluster, fleet, layouts, **scheduler):
    """Nodes gpu-1, gpu-2 and so on, each with a pod and a device plugin, that are all to have HALVES."""
    for number, layout in enumerate(layouts, 1):
        cluster.add_node(f"gpu-{number}", {PLUGIN_LABEL: "true"})
        fleet.add(f"gpu-{number}", [GpuSpec("A30", layout=layout)], groups=["gpus"], systemd=False)
    add_operator_plugin(cluster, len(layouts))
    add_replicas(cluster, "web", len(layouts))
    cluster.wait_until(lambda: offer_of(cluster, f"gpu-{len(layouts)}"))
    fleet.declare(
        "gpus",
        farfleet_scheduler={"name": "kubernetes", "kubeconfig": str(cluster.kubeconfig), **scheduler},
        farfleet_allow=["drain"],
        farfleet_mig={"gpus": [{"devices": "all", "profiles": {"2g.12gb": 2}}]},
        farfleet_labels={"labels": {POOL_LABEL: "halves"}},
    )


def labels(cluster, name):
    return cluster.node(name)["metadata"]["labels"]


def assert_done(cluster, fleet, names=None):
    for name in names or fleet.nodes:
        assert fleet.nodes[name].layout(0) == HALVES
        assert name not in cordoned(cluster)
        assert labels(cluster, name) == {
            "kubernetes.io/hostname": name,
            "farfleet.node/mig.gpus": "1",
            HALVES_LABEL: "2",
            POOL_LABEL: "halves",
            PLUGIN_LABEL: "true",
        }
        assert list(cluster.node(name)["metadata"]["annotations"]) == ["farfleet.node/owned"]
        assert ready_pods(cluster, PLUGIN, name)
        assert offer_of(cluster, name) == {"nvidia.com/mig-2g.12gb": 2}


def versions(cluster, fleet):
    return [cluster.node(name)["metadata"]["resourceVersion"] for name in fleet.nodes]


def family(pid):
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(status.parent.name)] = int(status.read_text().rpartition(")")[2].split()[1])
    members = [pid]
    for member in members:
        members.extend(child for child, parent in parents.items() if parent == member)
    return members


def kill_site_when(cluster, fleet, condition):
    """Ansible's workers leave its process group, so each is killed by its id."""
    fleet.write("inventory.yml", fleet.inventory)
    argv = ["ansible-playbook", "site.yml"]
    with subprocess.Popen(argv, cwd=fleet.folder, env=fleet.environment, stdin=subprocess.DEVNULL) as run:
        try:
            cluster.wait_until(lambda: run.poll() is not None or condition(), timeout=300)
            assert run.poll() is None
        finally:
            for pid in family(run.pid) if run.poll() is None else ():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def is_web(pod):
    return pod["metadata"]["labels"]["app"] == "web"


def test_six_nodes_roll_within_the_limit_and_the_budget(cluster, fleet):
    build(cluster, fleet, [WHOLE, WHOLE, HALVES, WHOLE, [], WHOLE], max_unavailable="34%")
    add_budget(cluster, "web", "web", 5)
    undisturbed = uids(cluster, "app=web", "gpu-3") | uids(cluster, "app=web", "gpu-5")
    plugins = {name: uids(cluster, PLUGIN, name) for name in fleet.nodes}

    # gpu-1's pod has a process on the slice, which ends with it.
    fleet.nodes["gpu-1"].occupy(0, WHOLE[0])
    cluster.pod_stops = lambda pod: (pod["spec"].get("nodeName") == "gpu-1" and fleet.nodes["gpu-1"].release()) or True

    before = versions(cluster, fleet)
    preview = fleet.site("--check", "--diff")
    steps = [(line["host"], step["action"]) for line in preview.results for step in line["result"].get("steps", ())]
    assert {host for host, action in steps if action == "evict"} == {"gpu-1", "gpu-2", "gpu-4", "gpu-6"}
    assert preview.of("node_labels")["gpu-1"]["labels"][HALVES_LABEL] == "2"
    assert (versions(cluster, fleet), fleet.mutations()) == (before, {})

    with cordon_history(cluster) as history:
        fleet.site()
    assert max(map(len, history)) == 2
    assert set().union(*history) == {"gpu-1", "gpu-2", "gpu-4", "gpu-6"}
    assert undisturbed <= uids(cluster, "app=web")
    # gpu-5 gained devices with no drain, and its plugin must see them too.
    assert [name for name in fleet.nodes if uids(cluster, PLUGIN, name) == plugins[name]] == ["gpu-3"]
    assert_done(cluster, fleet)

    before = versions(cluster, fleet)
    again = fleet.site()
    assert (again.changed, again.of("node_labels"), versions(cluster, fleet)) == ([], {}, before)

    as_operator(cluster, "gpu-2", {"metadata": {"labels": {POOL_LABEL: None}}})
    as_operator(cluster, "gpu-4", {"metadata": {"labels": {POOL_LABEL: None}}})
    assert fleet.site("--limit", "gpu-2,gpu-3").changed == ["gpu-2"]


def test_the_next_run_finishes_what_a_killed_controller_began(cluster, fleet):
    build(cluster, fleet, [WHOLE] * 5 + [HALVES], max_unavailable=2)
    add_budget(cluster, "web", "web", 5)
    first = ["gpu-1", "gpu-2"]
    with cordon_history(cluster) as history:
        # A plugin that does not stop holds the run in the drain, and one that does not start holds it at the end.
        cluster.pod_stops = is_web
        kill_site_when(cluster, fleet, lambda: all(labels(cluster, name)[PLUGIN_LABEL] != "true" for name in first))
        assert (cordoned(cluster), fleet.mutations()) == (set(first), {})

        cluster.pod_stops, cluster.pod_starts = (lambda pod: True), is_web
        kill_site_when(cluster, fleet, lambda: all(labels(cluster, name)[PLUGIN_LABEL] == "true" for name in first))
        assert (cordoned(cluster), list(fleet.mutations())) == (set(first), first)

        cluster.pod_starts = lambda pod: True
        fleet.site()
    assert list(fleet.mutations()) == ["gpu-3", "gpu-4", "gpu-5"]
    assert max(map(len, history)) == 2
    assert "gpu-6" not in set().union(*history)
    assert_done(cluster, fleet)


def test_a_host_that_vanishes_stays_cordoned_stops_the_run_and_counts_against_the_limit(cluster, fleet):
    build(cluster, fleet, [WHOLE] * 5 + [HALVES], max_unavailable=2)
    add_budget(cluster, "web", "web", 5)
    gone = fleet.folder / "gone"
    fleet.set_reachable("gpu-1", False)
    fleet.declare("gpu-1", ansible_connection=f"{{{{ 'ssh' if '{gone}' is exists else 'local' }}}}")
    cluster.pod_stops = lambda pod: gone.touch() or True

    with cordon_history(cluster) as history:
        run = fleet.site(fails=True)
        assert "gpu-1: it cannot be verified, so it stays cordoned: it does not answer" in run.errors
        assert "gpu-3, gpu-4, gpu-5 (3 nodes): left as it was" in run.summaries[-1]
        assert "because the change failed on gpu-1." in run.summaries[-1]
        assert (cordoned(cluster), list(fleet.mutations())) == ({"gpu-1"}, ["gpu-2"])
        assert labels(cluster, "gpu-1")[PLUGIN_LABEL] == "true"
        assert POOL_LABEL not in labels(cluster, "gpu-1")

        without_it = fleet.site("--limit", "gpu-1,gpu-3,gpu-4", fails=True)
        assert "gpu-1: farfleet drained it earlier, and it stays drained" in str(without_it.results)
        assert_done(cluster, fleet, ["gpu-2", "gpu-3", "gpu-4"])

        fleet.set_reachable("gpu-1", True)
        fleet.site()
    assert max(map(len, history)) == 2
    assert_done(cluster, fleet)


def test_after_a_failure_a_restored_node_goes_back_and_a_half_changed_one_does_not(cluster, fleet):
    build(cluster, fleet, [WHOLE] * 3, max_unavailable=2)
    fleet.nodes["gpu-1"].inject("UNKNOWN", call="CreateGpuInstance", nth=2)
    fleet.nodes["gpu-2"].inject("UNKNOWN", call="CreateGpuInstance", times=None)
    said = fleet.site(fails=True).errors
    assert "gpu-2: it cannot be verified, so it stays cordoned: farfleet_mig is neither as declared nor as it" in said
    assert [node.layout(0) for node in fleet.nodes.values()] == [WHOLE, [], WHOLE]
    assert cordoned(cluster) == {"gpu-2"}
    assert labels(cluster, "gpu-1")["farfleet.node/mig-4g.24gb"] == "1"
    assert not any({POOL_LABEL, HALVES_LABEL} & labels(cluster, name).keys() for name in fleet.nodes)

    fleet.nodes["gpu-2"].clear_faults()
    fleet.site()
    assert_done(cluster, fleet)


def test_each_group_keeps_its_own_limit_and_an_operators_cordon_stands(cluster, fleet):
    build(cluster, fleet, [WHOLE] * 4, max_unavailable=2)
    scheduler = fleet.inventory["all"]["children"]["gpus"]["vars"]["farfleet_scheduler"]
    careful = {"farfleet_scheduler": {**scheduler, "max_unavailable": 1}, "ansible_group_priority": 2}
    fleet.inventory["all"]["children"]["careful"] = {"hosts": dict.fromkeys(["gpu-1", "gpu-3"]), "vars": careful}
    as_operator(cluster, "gpu-4", {"spec": {"unschedulable": True}})
    with cordon_history(cluster) as history:
        fleet.site()
    assert {frozenset(out - {"gpu-4"}) for out in history} == {frozenset(), *(frozenset([f"gpu-{n}"]) for n in "123")}
    assert cordoned(cluster) == {"gpu-4"}
    assert fleet.nodes["gpu-4"].layout(0) == HALVES


def test_a_budget_that_never_allows_eviction_stops_the_run_with_every_node_in_service(cluster, fleet):
    build(cluster, fleet, [WHOLE] * 2, drain_timeout=1)
    add_budget(cluster, "keep-all", "web", 2)
    assert "keep-all" in fleet.site(fails=True).errors
    assert (cordoned(cluster), fleet.mutations()) == (set(), {})


def test_with_skip_idle_nodes_go_first_and_one_that_cannot_be_drained_or_has_no_node_holds_up_no_other(cluster, fleet):
    build(cluster, fleet, [WHOLE] * 2)
    fleet.add("gpu-3", [GpuSpec("A30", layout=WHOLE)], groups=["gpus"], systemd=False)
    # The device plugin starts as soon as the Node exists, and then reads the cards.
    fleet.add("idle", [GpuSpec("A30", layout=WHOLE)], groups=["gpus"], systemd=False)
    cluster.add_node("idle", {PLUGIN_LABEL: "true"})
    cluster.wait_until(lambda: offer_of(cluster, "idle"))
    add_pod(cluster, "unmanaged", "gpu-1")
    fleet.declare("gpus", farfleet_on_fault="skip")

    with cordon_history(cluster) as history:
        run = fleet.site(fails=True)

    assert "pod default/unmanaged" in run.summaries[0] and "2 changed" in run.summaries[-1]
    assert [node.layout(0) for node in fleet.nodes.values()] == [WHOLE, HALVES, WHOLE, HALVES]
    assert next(filter(None, history)) == {"idle"} and cordoned(cluster) == set()
    assert "refusing to evict default/unmanaged" in run.errors and "gpu-3: the cluster at" in run.errors


def test_an_unknown_node_a_mig_manager_and_a_taint_that_bars_the_plugin_are_named_before_any_change(cluster, fleet):
    build(cluster, fleet, [WHOLE] * 3)
    manager = {"nvidia.com/gpu.deploy.mig-manager": "true"}
    as_operator(cluster, "gpu-1", {"metadata": {"labels": manager}})
    add_daemon_set(cluster, "manager", {"app": "nvidia-mig-manager"}, 1, nodeSelector=manager)
    fleet.declare("gpu-2", farfleet_labels={"taints": [{"key": "pool", "effect": "NoSchedule"}]})
    cluster.api.delete("/api/v1/nodes/gpu-3")
    with cordon_history(cluster) as history:
        said = fleet.site(fails=True).errors
    assert "gpu-1: the GPU Operator's MIG Manager (default/manager-" in said
    assert "gpu-2: the change would stop the pod of DaemonSet default/plugin, and the taint pool:NoSchedule" in said
    assert "gpu-3: the cluster at" in said
    assert (history, fleet.mutations()) == ([set()], {})


def test_site_leaves_a_node_that_an_operators_playbook_drained(cluster, fleet):
    build(cluster, fleet, [WHOLE])
    changing = {"farfleet.node.mig": {"gpus": [{"devices": "all", "profiles": {"1g.6gb": 1}}], "allow": ["drain"]}}
    own = fleet.tasks([{"farfleet.node.drain": {}}, changing])
    assert own.of("drain")["gpu-1"]["drained"]
    assert "until its device plugin is restarted" in own.of("mig")["gpu-1"]["unverified"][0]
    assert "unverified" not in fleet.site().of("mig")["gpu-1"]
    assert (cordoned(cluster), fleet.nodes["gpu-1"].layout(0)) == ({"gpu-1"}, HALVES)
    assert "unverified" not in fleet.tasks([{"farfleet.node.drain": {"state": "resumed"}}]).of("drain")["gpu-1"]
    assert_done(cluster, fleet)
    first, *_, last = ([(each.subject, each.steps) for each in run.entries] for run in history_of(fleet.nodes["gpu-1"]))
    assert [subject for subject, _ in first] == ["cluster", "mig"] and first[0][1][0].action == "cordon"
    assert "uncordon the node" in [step.summary for _, steps in last for step in steps]
