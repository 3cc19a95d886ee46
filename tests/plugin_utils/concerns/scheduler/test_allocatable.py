"""What a Node must offer for its GPUs, given how its device plugin was installed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia import allocatable
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia.cards import Card, Device
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia.comparison import Comparison
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia.components import Components
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia.plugin_settings import settings_of
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.errors import Forbidden
from tests.support.nvidia_pods import container, dra_plugin, operator_plugin, static_plugin, template

SMALL, LARGE = "1g.10gb", "3g.40gb"
MIXED, THIRDS = [[SMALL, SMALL, LARGE], None], [[LARGE, LARGE]]
MIXED_OFFER = {"mig-1g.10gb": 2, "mig-3g.40gb": 1, "gpu": 1}
SLICING = "version: v1\nsharing:\n  timeSlicing:\n    resources:\n      - {name: mig-3g.40gb, replicas: 4}\n"
CONFIG_LABEL = "nvidia.com/device-plugin.config"
OTHER_PLUGIN = template({"app": "nvidia-device-plugin-daemonset"}, container("main"))


def cards(layouts):
    return [
        Card(at, f"GPU-{at}", "H100-80GB", None if names is None else tuple(Device(name, None) for name in names))
        for at, names in enumerate(layouts)
    ]


def pod(made, owner="DaemonSet"):
    owners = [{"kind": owner, "name": "plugin", "controller": True}]
    return {**made, "metadata": {**made["metadata"], "namespace": "gpu", "name": "plugin", "ownerReferences": owners}}


def compare(layouts, offer, plugin, files=None, labels=None, declared=None, capacity=None):
    def read(path):
        assert path == "/api/v1/namespaces/gpu/configmaps/settings"
        if isinstance(files, Exception):
            raise files
        return files and {"data": files}

    status = {
        kind: {"cpu": "4", **{f"nvidia.com/{name}": str(count) for name, count in counts.items()}}
        for kind, counts in (("allocatable", offer), ("capacity", capacity or offer))
    }
    settings = settings_of(Components.among([pod(plugin)]).device_plugin, labels or {}, read)
    return allocatable.compare(cards(layouts), {"status": status}, settings, declared)


@pytest.mark.parametrize(
    ("layouts", "plugin", "offer"),
    [
        (MIXED, operator_plugin("mixed"), MIXED_OFFER),
        (MIXED, operator_plugin("mixed"), {**MIXED_OFFER, "mig-7g.80gb": 0, "hostdev": 8}),
        ([[], [LARGE]], operator_plugin("mixed"), {"mig-3g.40gb": 1}),
        ([["1g.10gb+me", SMALL]], operator_plugin("mixed"), {"mig-1g.10gb.me": 1, "mig-1g.10gb": 1}),
        ([["1g.23gb", "1g.47gb"]], operator_plugin("mixed"), {"mig-1g.24gb": 1, "mig-1g.47gb": 1}),
        (THIRDS * 2, operator_plugin("single"), {"gpu": 4}),
        ([None, None], operator_plugin("single"), {"gpu": 2}),
        ([None, None], static_plugin(), {"gpu": 2}),
        (MIXED, static_plugin("--mig-strategy=mixed", MIG_STRATEGY="single"), MIXED_OFFER),
        (MIXED, static_plugin("--fail-on-init-error=false", "--mig-strategy", "mixed"), MIXED_OFFER),
        (MIXED, static_plugin(MIG_STRATEGY="mixed", NVIDIA_VISIBLE_DEVICES="1"), {"gpu": 1}),
        (THIRDS, OTHER_PLUGIN, {"gpu": 2}),
        (THIRDS, OTHER_PLUGIN, {"mig-3g.40gb": 2}),
    ],
)
def test_an_offer_that_matches_is_verified(layouts, plugin, offer):
    assert compare(layouts, offer, plugin) == Comparison()


@pytest.mark.parametrize(
    ("layouts", "plugin", "offer", "said"),
    [
        (THIRDS, operator_plugin("mixed"), {}, "expected nvidia.com/mig-3g.40gb: 2, found none"),
        (THIRDS, operator_plugin("mixed"), {"mig-3g.40gb": 0}, "found none"),
        (THIRDS, operator_plugin("mixed"), {"mig-3g.40gb": 2, "mig-1g.10gb": 7}, "found nvidia.com/mig-1g.10gb: 7 and"),
        ([[SMALL]], operator_plugin("mixed"), {"mig-1g.20gb": 1}, "expected nvidia.com/mig-1g.10gb: 1"),
        # Seven old devices are not seven replicas of the new one.
        ([["7g.80gb"]], operator_plugin("single"), {"gpu": 7}, "expected nvidia.com/gpu: 1, found nvidia.com/gpu: 7"),
        (THIRDS, OTHER_PLUGIN, {"gpu": 1}, "expected nvidia.com/mig-3g.40gb: 2 or nvidia.com/gpu: 2, found"),
    ],
)
def test_an_old_or_empty_offer_says_what_was_expected_and_found(layouts, plugin, offer, said):
    found = compare(layouts, offer, plugin)
    assert said in found.mismatch and found.restart_may_help


@pytest.mark.parametrize(
    ("layouts", "plugin", "declared", "said"),
    [
        (MIXED, operator_plugin("single"), None, "strategy `single`, and .* one kind of device"),
        (THIRDS, static_plugin(), None, "strategy `none`, and .* offers no MIG devices"),
        ([["1c.3g.40gb"]], operator_plugin("mixed"), None, "split compute instance"),
        (
            THIRDS,
            operator_plugin("single"),
            "mixed",
            "not the declared `mixed`, so it offers nvidia.com/gpu: 2 instead",
        ),
    ],
)
def test_the_plugins_own_strategy_decides(layouts, plugin, declared, said):
    settings = settings_of(pod(plugin), {}, None)
    with pytest.raises(Exception, match=said):
        raise allocatable.refusal(cards(layouts), settings, declared)
    found = compare(layouts, {"gpu": 2}, plugin, declared=declared)
    assert found.mismatch and not found.restart_may_help


def test_strategies_that_offer_the_same_do_not_conflict():
    assert compare([None], {"gpu": 1}, operator_plugin("single"), declared="mixed") == Comparison()


def test_the_environment_beats_the_file_and_the_file_beats_the_default():
    files = {"any": "flags: {migStrategy: mixed}"}
    assert compare(THIRDS, {"gpu": 2}, operator_plugin("single", "settings", "any"), files) == Comparison()
    assert compare(THIRDS, {"mig-3g.40gb": 2}, operator_plugin(None, "settings", "any"), files) == Comparison()
    assert "`none`" in compare(THIRDS, {"gpu": 1}, operator_plugin(None, "settings"), files).mismatch


MOUNTED = {"name": "file", "configMap": {"name": "settings", "items": [{"key": "sliced", "path": "c.yaml"}]}}


@pytest.mark.parametrize(
    ("plugin", "files", "labels", "count"),
    [
        (operator_plugin("mixed", "settings", "plain"), {"plain": "", "sliced": SLICING}, {}, 2),
        (operator_plugin("mixed", "settings", "plain"), {"plain": "", "sliced": SLICING}, {CONFIG_LABEL: "sliced"}, 8),
        (operator_plugin("mixed", "settings"), {"sliced": SLICING}, {}, 2),
        (operator_plugin("mixed", "settings", fallbacks="named,single"), {"sliced": SLICING}, {}, 8),
        (operator_plugin("mixed", "settings", fallbacks="named,single"), {"a": "", "default": SLICING}, {}, 8),
        (operator_plugin("mixed", "settings", "a"), {"a": "\ufeff\r\n" + SLICING.replace("\n", "\r\n")}, {}, 8),
        (operator_plugin("mixed", "settings", "a"), {"a": SLICING.replace("mig-", "nvidia.com/mig-")}, {}, 8),
        (operator_plugin("mixed", "settings", "a"), {"a": SLICING.replace("4}", "500}")}, {}, "1k"),
        (operator_plugin("mixed", "settings", "a"), {"a": SLICING.replace("timeSlicing", "timeSlcing")}, {}, 2),
        (
            operator_plugin("mixed", "settings", "a"),
            Forbidden("", remedy=""),
            {"nvidia.com/mig-3g.40gb.replicas": "4"},
            8,
        ),
        (
            static_plugin(
                "--config-file=/etc/plugin/c.yaml",
                mounts=[{"name": "file", "mountPath": "/etc/plugin"}],
                volumes=[MOUNTED],
                MIG_STRATEGY="mixed",
            ),
            {"sliced": SLICING},
            {},
            8,
        ),
    ],
)
def test_replicas_come_from_the_file_that_the_plugin_reads(plugin, files, labels, count):
    assert compare(THIRDS, {"mig-3g.40gb": count}, plugin, files, labels) == Comparison()
    assert compare(THIRDS, {"mig-3g.40gb": 6}, plugin, files, labels).mismatch


def test_renamed_replicas_leave_their_old_name_behind():
    files = {"a": SLICING + "    renameByDefault: true\n"}
    offer = {"mig-1g.10gb": 2, "mig-3g.40gb.shared": 4, "mig-3g.40gb": 0, "gpu": 1}
    assert compare(MIXED, offer, operator_plugin("mixed", "settings", "a"), files) == Comparison()


def test_an_edited_file_is_not_put_into_effect_under_running_pods():
    found = compare(THIRDS, {"mig-3g.40gb": 2}, operator_plugin("mixed", "settings", "a"), {"a": SLICING})
    assert "drain the node" in found.remedy and not found.restart_may_help


def test_mps_cannot_share_mig_devices():
    files = {"a": SLICING.replace("timeSlicing", "mps")}
    assert "MPS" in compare(THIRDS, {}, operator_plugin("mixed", "settings", "a"), files).mismatch


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (Forbidden("", remedy=""), "may not get it"),
        (None, "no such ConfigMap"),
        ({"b": ""}, "no key a"),
        ({"a": "[1"}, "is not a"),
    ],
)
def test_replicas_that_cannot_be_checked_are_accepted_with_a_doubt(files, said):
    plugin = operator_plugin("mixed", "settings", "a")
    found = compare(THIRDS, {"mig-3g.40gb": 8}, plugin, files)
    assert found.mismatch is None and said in found.doubts[0]
    assert compare(THIRDS, {"mig-3g.40gb": 7}, plugin, files).mismatch


def test_an_unhealthy_device_is_not_hidden_by_a_restart():
    capacity = {"mig-3g.40gb": 2, "mig-7g.80gb": 1}
    found = compare(THIRDS, {"mig-3g.40gb": 1}, operator_plugin("mixed"), capacity=capacity)
    assert "unhealthy" in found.mismatch and not found.restart_may_help


def test_the_plugins_companions_are_not_taken_for_it():
    chart = {"app.kubernetes.io/name": "nvidia-device-plugin"}
    domains = template({"nvidia-dra-driver-gpu-component": "kubelet-plugin"}, container("compute-domains"))
    others = [
        pod(template(chart, container("gpu-feature-discovery-ctr", "gpu-feature-discovery"))),
        pod(template(chart, container("mps-control-daemon-ctr", "mps-control-daemon"))),
        pod(template({}, container("nvidia-device-plugin-validator")), owner="ClusterPolicy"),
        pod(domains),
    ]
    assert Components.among(others) == Components()
    renamed = pod(template({"app": "ours"}, container("plugin", "nvidia-device-plugin")))
    assert Components.among([*others, renamed, pod(dra_plugin())]).plugins == [renamed, pod(dra_plugin())]


LAYOUTS = st.lists(st.none() | st.lists(st.sampled_from([SMALL, "1g.20gb", LARGE]), max_size=3), min_size=1, max_size=3)


@given(LAYOUTS, LAYOUTS)
def test_one_layouts_offer_passes_for_another_only_if_they_have_the_same_devices(before, after):
    def names(layouts):
        return sorted(each for card in layouts for each in (["gpu"] if card is None else [f"mig-{n}" for n in card]))

    offer = {name: names(before).count(name) for name in names(before)}
    assert (compare(after, offer, operator_plugin("mixed")) == Comparison()) == (names(before) == names(after))
