import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import GpuModel
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mig.declaration import capture
from tests.support.mig import H100, converged, entry, make_node, mig, node_info
from tests.support.mig_declaration import faults, node_options

SLICES = {"profiles": {"1g.10gb": 7}}
NODE = (MODELS[H100], MODELS["A30"], GpuModel("NVIDIA L4", 23034, ()))


def kubernetes(strategy):
    return {"farfleet_scheduler": {"name": "kubernetes", "mig_strategy": strategy}}


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({}, "farfleet_mig: no layout is given"),
        ({"gpus": [entry(**SLICES)], "mig_parted": {"file": "x"}}, "both gpus and mig_parted"),
        ({"gpu": []}, "Did you mean gpus?"),
        ({"gpus": [entry(0)]}, "gpus[0]: this entry asks for nothing"),
        ({"gpus": [entry(0, placements=[], **SLICES)]}, "both profiles and placements"),
        ({"gpus": [entry(0, enabled=False, **SLICES)]}, "no instances while MIG is off"),
        ({"gpus": [{"devices": 0, **SLICES}]}, "Write `all`, or a list"),
        ({"gpus": [{"devices": "0,1", **SLICES}]}, "Write `all`, or a list"),
        ({"gpus": [entry(-1, **SLICES)]}, "gpus[0].devices[0]"),
        ({"gpus": [entry(True, **SLICES)]}, "Give an index"),
        # YAML 1.1 reads a bare 0000:17:00.0 as a number in base 60.
        ({"gpus": [entry(1020.0, **SLICES)]}, "a PCI address in quotes"),
        ({"gpus": [entry("MIG-1234", **SLICES)]}, "a UUID that starts with GPU-"),
        ({"gpus": [entry(profiles={"3g": 1})]}, "Name a profile in full"),
        ({"gpus": [entry(profiles={"3g.40gb": -1})]}, "0 or more"),
        ({"gpus": [entry(profiles={"3g.40gb": 1, "3G.40GB": 1})]}, "2 spellings"),
        ({"gpus": [entry(placements=["3g.40gb"])]}, "such as 3g.40gb@4"),
        ({"gpus": [entry(device_filter="H100-80G", **SLICES)]}, "Did you mean H100-80GB?"),
        ({"gpus": [entry(device_filter="0x2330", **SLICES)]}, "such as 0x233010DE"),
        ({"gpus": [entry(device_filter="A100-80GB", profiles={"2g.10gb": 1})]}, "Did you mean 2g.20gb?"),
        ({"gpus": [entry(device_filter=0x20B010DE, profiles={"1g.10gb": 5})]}, "cannot fit on A100-40GB"),
        ({"gpus": [entry(**SLICES)], "pause_services": ["a b"]}, "Name one systemd unit"),
        ({"gpus": [entry(0, 1, **SLICES), entry("1", enabled=False)]}, "GPU 1 is claimed twice"),
        ({"gpus": [entry(**SLICES), entry(3, enabled=False)]}, "gpus[1]: GPU 3 is claimed twice"),
        ({"gpus": [entry("1B:00.0", **SLICES), entry("00000000:1b:00.0", enabled=False)]}, "claimed twice"),
        ({"gpus": [entry(device_filter=H100, **SLICES)] * 2}, "claimed twice"),
    ],
)
def test_faults_that_need_no_hardware(declaration, message):
    (fault,) = faults(declaration)
    assert message in fault


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([entry(**SLICES)], "gpus[0]: GPU 1: A30 has no profile 1g.10gb. Did you mean 1g.6gb?"),
        ([entry(0, placements=["4g.40gb@0", "3g.40gb@0"])], "overlap"),
        ([entry(2, enabled=True)], "GPU 2 (NVIDIA L4) does not support MIG"),
        ([entry(3, enabled=True)], "no GPU 3 among the 3 declared"),
        ([entry(0, enabled=True), entry(device_filter=H100, **SLICES)], "GPU 0 is claimed twice"),
    ],
)
def test_faults_against_declared_gpus(entries, message):
    (fault,) = faults({"gpus": entries}, gpus=NODE)
    assert message in fault


@pytest.mark.parametrize(
    "declaration",
    [
        {"state": "absent"},
        {"gpus": [entry(device_filter=H100, **SLICES), entry(1, profiles={"1g.6gb": 4}), entry(2, enabled=False)]},
        {"gpus": [entry(device_filter="0x233010DE", **SLICES), entry(device_filter="0x233110DE", enabled=False)]},
        {"gpus": [entry("GPU-5c89852c", **SLICES), entry(1, enabled=False)]},
        {"gpus": [entry(0, profiles={"3g.39gb": 1, "1c.3g.40gb": 2})]},
        {"gpus": [entry(enabled=True)]},
    ],
)
@pytest.mark.parametrize("gpus", [None, (MODELS["A100-80GB"], *NODE[1:])])
def test_what_may_be_right_passes(declaration, gpus):
    assert faults(declaration, gpus=gpus) == []


@pytest.mark.parametrize(
    ("workload", "conflicts"),
    [({"devices": [1, 2]}, True), ({"devices": "all"}, True), ({"devices": [2]}, False), ({}, False)],
)
def test_a_gpu_that_the_workload_claims_too(workload, conflicts):
    found = faults({"gpus": [entry(0, 1, **SLICES)]}, farfleet_reconcile=workload)
    assert ["claimed twice, here and by farfleet_reconcile.devices" in fault for fault in found] == [True] * conflicts


@pytest.mark.parametrize("gpus", [None, (MODELS[H100],) * 2])
@pytest.mark.parametrize(
    ("strategy", "entries", "is_served"),
    [
        ("single", [entry(profiles={"1g.10gb": 4, "3g.40gb": 1})], False),
        ("single", [entry(0, **SLICES), entry(1, enabled=False)], False),
        ("single", [entry(0, **SLICES), entry(1, placements=["1c.1g.10gb@0"])], True),
        ("mixed", [entry(profiles={"1c.3g.40gb": 1})], False),
        ("mixed", [entry(profiles={"3c.3g.40gb": 1, "1g.10gb": 1})], True),
        ("none", [entry(**SLICES)], False),
    ],
)
def test_the_strategy_is_checked_offline(strategy, entries, is_served, gpus):
    found = faults({"gpus": entries}, gpus=gpus, **kubernetes(strategy))
    assert [f"`{strategy}` cannot serve" in fault for fault in found] == [True] * (not is_served)


def test_the_node_is_told_the_strategy_and_names_places_as_the_user_knows_them(tmp_path):
    node = make_node(tmp_path, H100, H100)
    result = mig(node, **node_options({"gpus": [entry(0, **SLICES)]}, **kubernetes("single")))
    assert "off for GPU 1" in result["msg"]
    result = mig(node, **node_options({"gpus": [entry(0, profiles={"1g.5gb": 1})]}))
    assert result["msg"].startswith("farfleet_mig.gpus[0]: GPU 0")


LAYOUTS = [H100, "L4", [], ["7g.80gb@0"], ["1g.10gb+me@1", "3g.40gb@4:2c,1c"], ["2g.20gb@0:", "1g.20gb@6"]]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(LAYOUTS), min_size=1, max_size=4))
def test_a_captured_declaration_is_valid_and_changes_no_gpu(tmp_path_factory, gpus):
    node = make_node(tmp_path_factory.getbasetemp(), ["4g.40gb@0"], *gpus)
    converged(node, **node_options(capture(node_info(node)["gpus"])))
    assert node.calls() == []


def test_capture_groups_equal_gpus_and_leaves_out_a_workloads(tmp_path):
    gpus = node_info(make_node(tmp_path, ["7g.80gb@0"], H100, ["7g.80gb@0"], ["7g.80gb@0"], "L4"))["gpus"]
    gpus[3]["owner"] = "workload:nightly"
    assert capture(gpus) == {"gpus": [entry(0, 2, placements=["7g.80gb@0"]), entry(1, enabled=False)]}
    assert capture(gpus[3:]) == {}
