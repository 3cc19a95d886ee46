"""Which hosts have work that a drain would disturb. tests/system has the real Slurm and Kubernetes."""

from unittest.mock import Mock
from urllib.parse import parse_qs, urlsplit

import pytest
from ansible.playbook.task import Task

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.plugin_utils.actions import scheduled_work
from ansible_collections.farfleet.node.plugins.plugin_utils.actions.base import FarfleetAction
from ansible_collections.farfleet.node.plugins.plugin_utils.actions.scheduled_work import hosts_with_work
from tests.support.kubernetes_mock import kubeconfig, mock_server, save, status

SLURM = {"name": "slurm"}


def action_for(schedulers, **variables):
    action = FarfleetAction(Task(), Mock(), Mock(), Mock(), Mock())
    action.variables, action.task_environment = {"inventory_hostname": "planner"}, dict
    action.templated_for = lambda host, name: {"farfleet_scheduler": schedulers[host], **variables}.get(name)
    return action


def pod(node, kind="ReplicaSet", name="web", gpus="0", **metadata):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": True}
    spec = {"nodeName": node, "containers": [{"resources": {"limits": {"nvidia.com/gpu": gpus}}}]}
    return {"metadata": {"namespace": "default", "ownerReferences": [owner], **metadata}, "spec": spec}


@pytest.fixture
def server(tmp_path):
    with mock_server() as running:
        path = save(tmp_path / "config", kubeconfig({"server": running.url}, {}))
        running.scheduler = {"name": "kubernetes", "kubeconfig": str(path)}
        yield running


def test_a_cluster_is_read_once_and_only_pods_that_a_drain_removes_count(server):
    pods = [
        *(pod(node, "DaemonSet", "plugin") for node in ("idle", "static", "web", "node-7")),
        pod("static", "Node", annotations={"kubernetes.io/config.mirror": "1"}),
        pod("orphaned", "DaemonSet", "gone"),
        pod("terminating", deletionTimestamp="2026-01-01T00:00:00Z"),
        pod("web"),
        pod("web", gpus="1"),
        pod("web"),
        pod("node-7"),
        pod("outside-the-pool"),
    ]

    def answer(request):
        if request.path.startswith("/api/v1/pods"):
            return 200, {"metadata": {}, "items": pods}, {}
        return status(404) if request.path.endswith("/gone") else (200, {}, {})

    server.otherwise = answer
    schedulers = dict.fromkeys(["idle", "static", "orphaned", "terminating", "web"], server.scheduler)
    action = action_for({**schedulers, "renamed": {**server.scheduler, "node_name": "node-7"}})

    assert hosts_with_work(action, schedulers) == {"orphaned": False, "terminating": False, "web": True}
    assert hosts_with_work(action, ["renamed"]) == {"renamed": False}
    listing, *others = (urlsplit(request.path) for request in server.requests)
    assert "status.phase!=Succeeded,status.phase!=Failed" in parse_qs(listing.query)["fieldSelector"][0]
    assert [each.path.rpartition("/")[2] for each in others] == ["plugin", "gone"]


def test_a_cluster_that_cannot_be_read_is_not_taken_for_idle(server):
    server.otherwise = lambda request: status(403, "pods is forbidden")
    with pytest.raises(FarfleetError, match="pods is forbidden"):
        hosts_with_work(action_for({"a": server.scheduler}), ["a"])


def test_a_scheduler_that_cannot_be_asked_counts_as_having_work(server):
    commands = {"drain_command": ["true"], "resume_command": ["true"]}
    schedulers = {"none": None, "nomad": {"name": "nomad"}, "own": SLURM | commands, "pulls": server.scheduler}
    assert hosts_with_work(action_for(schedulers, farfleet_pull_mode=True), schedulers) == dict.fromkeys(
        ["nomad", "own", "pulls"], True
    )
    assert not server.requests


def test_a_wrong_declaration_names_its_host():
    with pytest.raises(FarfleetError, match=r"^b: farfleet_scheduler"):
        hosts_with_work(action_for({"a": None, "b": {**SLURM, "context": "x"}}), ["a", "b"])


def test_one_host_answers_for_each_slurm_cluster(monkeypatch):
    answers = {"a1": {"has_jobs": {"a1": False, "a2": True, "a3": False}}, "b1": {"has_jobs": {"b1": False}}}
    answers["down"] = FarfleetError("slurmctld does not answer", remedy="").as_result()
    asked = []

    def ask(action, hosts, question):
        asked.extend(hosts)
        return {host: answers[host] for host in hosts if host in answers}

    monkeypatch.setattr(scheduled_work.peers, "ask", ask)
    action = action_for(dict.fromkeys(["silent", "a1", "a2", "a3", "b1", "down"], SLURM))

    assert hosts_with_work(action, ["silent", "a1", "a2", "b1"]) == {"silent": True, "a2": True}
    assert hosts_with_work(action, ["a3"]) == {}
    assert asked == ["silent", "a1", "b1"]
    with pytest.raises(FarfleetError, match="down: slurmctld does not answer"):
        hosts_with_work(action, ["down"])
