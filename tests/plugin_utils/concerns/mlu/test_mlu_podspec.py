import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu import manifests
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.cluster_state import ClusterState, DaemonSet
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.comparison import Comparison
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.options import MluOptions, PluginGroup
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.podspec import (
    FENCE,
    POOL_LABEL,
    TERMS,
    PodSpec,
)
from tests.support.mlu import DEFAULT, SHARING, their_daemonset

PROGRAM = "/usr/bin/k8s-device-plugin"
THEIRS = [["--log-level=debug"], ["--cnmon-path", "/opt/cnmon"], ["--model=x"]]
OURS = [["--mode=mim"], ["-mode", "default"], ["--enable-device-type"], ["--min-dsmlu-unit", "1"]]
FLAGS = st.lists(st.sampled_from(THEIRS + OURS), max_size=4)
DECLARATIONS = [SHARING, DEFAULT, DEFAULT | {"mode": "env-share", "virtualization_num": 4, "device_type": "mlu370"}]


def spec_of(container=None, **pod):
    return DaemonSet(their_daemonset(container=container, **pod)).spec


def needs(options, spec, own=False):
    return manifests.required_settings(MluOptions.parse(options), spec, own=own, account=None)


@settings(max_examples=80)
@given(FLAGS, FLAGS.filter(bool), st.sampled_from(DECLARATIONS))
def test_any_arguments_are_changed_minimally_and_come_back_exactly(in_command, in_args, options):
    def flat(flags):
        return [word for flag in flags for word in flag]

    found = spec_of({"command": [PROGRAM, *flat(in_command)], "args": flat(in_args)})
    wanted = needs(options, found)
    changed = found.changed(wanted)
    assert changed.mode == options["mode"]
    assert [word for word in changed.words if word in flat(THEIRS)] == flat(
        flag for flag in in_command + in_args if flag in THEIRS
    )
    assert changed.differences(changed.changed(needs(options, changed)), wanted) == {}
    assert changed.changed(changed.differences(found, wanted)).data == found.data


def test_a_mount_that_cannot_keep_state_is_replaced_and_put_back():
    mounts = [{"name": "scratch", "mountPath": "/etc/cambricon/"}, {"name": "dev", "mountPath": "/dev"}]
    volumes = [{"name": "scratch", "emptyDir": {}}, {"name": "dev", "hostPath": {"path": "/dev"}}]
    found = spec_of({"volumeMounts": mounts}, volumes=volumes)
    wanted = needs(SHARING, found)
    changed = found.changed(wanted)
    assert [mount["name"] for mount in changed.container["volumeMounts"]] == ["dev", "farfleet-etc-cambricon"]
    assert changed.changed(changed.differences(found, wanted)).data == found.data


def test_arguments_never_replace_the_images_command():
    found = PodSpec({"containers": [{"name": "plugin", "image": "cambricon-device-plugin"}]})
    assert found.changed(needs(SHARING, found)).words[:2] == [PROGRAM, "--mode=dynamic-smlu"]


@pytest.mark.parametrize(
    ("declared", "image"),
    [
        (None, "registry.example.com:5000/cambricon-device-plugin:v2.0.21"),
        ("mirror:5000/plugin", "mirror:5000/plugin:v2.0.21"),
        ("plugin@sha256:0123", "plugin@sha256:0123"),
    ],
)
def test_the_image_of_farfleets_own_follows_the_version(declared, image):
    assert needs(DEFAULT | {"plugin_version": "2.0.21", "image": declared}, spec_of(), own=True)["image"] == image


def test_the_fence_holds_in_every_alternative_of_an_affinity():
    affinity = [
        {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["5"]}]},
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]},
    ]
    for part in reversed(TERMS):
        affinity = {part: affinity}
    found = spec_of(**affinity)
    fenced = found.changed({FENCE: True})
    for name, labels, selected in (("a", {}, True), ("b", {"rack": "7"}, True), ("b", {"rack": "5"}, False)):
        assert fenced.selects(name, labels) == found.selects(name, labels) == selected
        assert not fenced.selects(name, labels | {POOL_LABEL: ""})
    assert fenced.changed({FENCE: False}).data == found.data


STATIC_POD = {
    "metadata": {
        "name": "cambricon-device-plugin-static-pod-a",
        "namespace": "kube-system",
        "annotations": {"kubernetes.io/config.mirror": "1"},
    }
}


@pytest.mark.parametrize(
    ("daemonsets", "pods", "message"),
    [
        ([their_daemonset(container={"command": ["sh", "-c"], "args": [f"{PROGRAM} --mode=mim"]})], [], "shell script"),
        ([their_daemonset(nodeSelector={"zone": "west"})], [], "excludes a"),
        ([their_daemonset(), their_daemonset("second")], [], "would both run the plugin"),
        ([], [STATIC_POD], "runs as the static pod"),
    ],
)
def test_deployments_that_cannot_be_taken_over(daemonsets, pods, message):
    by_key = {each.key: each for each in map(DaemonSet, daemonsets)}
    cluster = ClusterState(by_key, {"a": {"metadata": {"name": "a"}}}, {"a": pods}, {}, frozenset(), frozenset(), ())
    with pytest.raises(FarfleetError, match=message):
        Comparison(cluster, PluginGroup(MluOptions.parse(SHARING), ("a",)), Policy()).steps()
