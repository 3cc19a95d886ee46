"""`farfleet_labels` and `farfleet_scheduler`."""

from pathlib import Path

import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.declarations import faults_in, options_for_node
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.labels.declaration import Labels
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import Context
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Cluster

KUBERNETES = {"name": "kubernetes", "kubeconfig": "prod.yml", "context": "east", "node_name": "ip-10"}
TAINT = {"key": "pool", "effect": "NoSchedule"}


def context(concern="labels", **variables):
    return Context("gpu-1", variables.get, Path("/project").joinpath, Document(None, f"farfleet_{concern}").locate)


def faults(concern, options, **variables):
    return "\n".join(map(str, faults_in(concern, options, context(concern, **variables))))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"labels": {"mig": "1g.10gb+me"}}, ["labels.mig: '1g.10gb+me' is not a legal value", "such as 1g.10gb.me"]),
        ({"labels": {"cpus": "0-3,8"}}, ["such as 0-3_8"]),
        ({"labels": {"a": "x" * 64}}, ["up to 63"]),
        ({"labels": {"a": "b\nc=d"}}, ["not a legal value"]),
        ({"labels": {"Example.com/pool": "a"}}, ["not a legal key", "lower-case DNS name"]),
        ({"labels": {"mlu": True}}, ["labels.mlu: True is not text. Put it in quotes."]),
        ({"labels": {True: "x"}}, ["the key True is not text"]),
        ({"labels": {"kubernetes.io/hostname": "x"}}, ["reserved for Kubernetes"]),
        ({"labels": {"farfleet.node/mig.gpus": "8"}}, ["reserved for farfleet"]),
        ({"labels": {f"key{number}": "" for number in range(129)}}, ["too many"]),
        ({"taints": [{**TAINT, "effect": "noschedule"}]}, ["Did you mean NoSchedule?"]),
        ({"taints": [TAINT, {**TAINT, "value": "b"}]}, ["taints[1]: an earlier taint"]),
        ({"taints": [{**TAINT, "key": "node.kubernetes.io/unschedulable"}]}, ["reserved"]),
    ],
)
def test_an_illegal_label_is_named_with_its_remedy(options, expected):
    said = faults("labels", options)
    assert [part for part in expected if part not in said] == [], said


def test_the_labels_that_administrators_usually_set_are_legal():
    labels = {"node-role.kubernetes.io/gpu": "", "topology.kubernetes.io/zone": "a", "mlu": "on"}
    assert not faults("labels", {"labels": labels, "taints": [TAINT, {**TAINT, "effect": "NoExecute"}]})


def test_mig_managers_command_conflicts_with_a_declared_layout():
    options = {"labels": {"nvidia.com/mig.config": "all-1g.10gb"}}
    assert not faults("labels", options)
    assert "MIG Manager" in faults("labels", options, farfleet_mig={"gpus": []})


@pytest.mark.parametrize(
    ("options", "scheduler", "environment", "cluster"),
    [
        ({}, None, "", None),
        ({}, None, "/k", Cluster()),
        ({"via": "api"}, None, "", Cluster()),
        ({"kubeconfig": "~/k"}, None, "", Cluster("~/k")),
        ({}, {"name": "slurm"}, "/k", None),
        ({}, KUBERNETES, "", Cluster("/project/prod.yml", "east")),
        ({"context": "west"}, KUBERNETES, "", Cluster("/project/prod.yml", "west")),
        ({"via": "feature_file"}, KUBERNETES, "/k", None),
    ],
)
def test_the_declaration_decides_where_labels_go(monkeypatch, tmp_path, options, scheduler, environment, cluster):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", environment)
    labels = Labels.parse(options, context(farfleet_scheduler=scheduler))
    assert (labels.cluster, labels.node_name) == (cluster, "ip-10" if scheduler == KUBERNETES else "gpu-1")


def test_kubectls_default_file_counts_and_its_lack_is_passed_on_for_a_warning(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))

    def way(options, **variables):
        request = options_for_node("labels", options, context(**variables))
        return request["via"], request["lacks_kubeconfig"]

    assert way({}) == ("feature_file", True)
    assert way({"via": "feature_file"}) == way({}, farfleet_scheduler={"name": "slurm"}) == ("feature_file", False)
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").touch()
    assert way({}) == ("api", False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"name": "k8s"}, "Use one of: kubernetes"),
        ({"name": "slurm", "max_unavailable": 0}, "1 or more"),
        ({"name": "slurm", "max_unavailable": "0%"}, "from 1% to 100%"),
        ({"name": "slurm", "max_unavailable": "101%"}, "from 1% to 100%"),
        ({"name": "slurm", "max_unavailable": "2"}, "Give a number of nodes"),
        ({"name": "slurm", "node_name": "gpu[1-8]"}, "Name one node"),
        ({"name": "slurm", "mig_strategy": "single"}, "mig_strategy: this option does not apply to slurm"),
        ({"name": "kubernetes", "drain_command": ["x"]}, "does not apply to kubernetes"),
        ({"name": "nomad", "drain_command": ["x"]}, "resume_command is missing"),
        ({"name": "nomad", "drain_command": "a b", "resume_command": ["x"]}, "Give a list"),
    ],
)
def test_a_wrong_scheduler_is_explained(options, expected):
    assert expected in faults("scheduler", options)


@pytest.mark.parametrize("contents", ["users:\n- token: hush\n", '{"token": "hush"}', {"token": "hush"}])
@pytest.mark.parametrize(("concern", "options"), [("scheduler", {"name": "kubernetes"}), ("labels", {})])
def test_a_kubeconfig_given_inline_is_refused_unquoted(concern, options, contents):
    said = faults(concern, {**options, "kubeconfig": contents})
    assert "not its contents" in said and "hush" not in said
