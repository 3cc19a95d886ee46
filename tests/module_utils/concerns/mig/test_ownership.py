import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.mig import concern, goals
from ansible_collections.farfleet.node.plugins.module_utils.concerns.mig.geometry import GeometrySettings
from ansible_collections.farfleet.node.plugins.module_utils.core.converge import converge
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import description, records
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from tests.support.mig import H100, converged, entry, make_node, mig, refused, stored

NIGHTLY = records.workload_owner("nightly")
SLICES = {"profiles": {"1g.10gb": 7}}


def run(node, build, allow=()):
    policy = Policy.from_json({"allow": allow})
    with node.activate():
        host = Host.local(read_only=False)
        return converge(build(host, policy), policy, check_mode=False, host=host)


def workload(node, gpu, layout, allow=(), **options):
    if isinstance(layout, list):
        layout = goals.of_placement_names(MODELS[H100], layout)
    layouts, settings = {node.gpu_uuid(gpu): layout}, GeometrySettings(**options)
    return run(node, lambda host, policy: concern.layout_resources(host, policy, NIGHTLY, layouts, settings), allow)


def owners(result):
    return [gpu["owner"] for gpu in result["gpus"]]


def test_a_gpu_changes_hands_only_by_takeover_or_after_absent(tmp_path):
    node = make_node(tmp_path, H100, H100)
    assert owners(workload(node, 0, ["7g.80gb@0"])) == [NIGHTLY, None]
    assert "it belongs to workload:nightly" in refused(node, entry(**SLICES))["msg"]
    assert owners(converged(node, entry(**SLICES), allow=["takeover"])) == ["mig", "mig"]
    with pytest.raises(FarfleetError, match="it belongs to mig"):
        workload(node, 0, ["7g.80gb@0"])
    assert owners(converged(node, entry(0, **SLICES), state="absent")) == [None, "mig"]
    assert owners(workload(node, 0, ["7g.80gb@0"])) == [NIGHTLY, "mig"]


def test_absent_puts_back_what_was_found_and_spares_what_still_stands(tmp_path):
    found = ["2g.20gb@0", "1g.10gb@3:", "3g.40gb@4:2c,1c"]
    node = make_node(tmp_path, found, H100, ["7g.80gb@0"], H100, systemd=True)
    kept = node.uuids(0)["2g.20gb@0"]
    converged(node, entry(0, profiles={"2g.20gb": 3}), entry(1, **SLICES), entry(2, enabled=False))
    converged(node, entry(0, profiles={"2g.20gb": 3, "1g.10gb": 1}))
    assert len(node.layout(1)) == 7
    workload(node, 3, ["4g.40gb@0"])

    assert mig(node, state="absent", check=True)["steps"] == converged(node, state="absent")["steps"]
    assert [node.layout(gpu) for gpu in range(4)] == [found, [], ["7g.80gb@0"], ["4g.40gb@0"]]
    assert (node.mode(1), node.uuids(0)["2g.20gb@0"]) == ((False, False), kept)
    unit = node.path("/etc/systemd/system/farfleet-boot.service")
    assert unit.exists()

    run(node, lambda host, policy: concern.release_resources(host, policy, NIGHTLY, GeometrySettings()))
    assert (node.mode(3), stored(node), unit.exists()) == ((False, False), None, False)


def test_absent_leaves_alone_what_farfleet_did_not_make(tmp_path):
    node = make_node(tmp_path, ["7g.80gb@0"])
    assert not converged(node, entry(profiles={"7g.80gb": 1}), state="absent")["changed"]
    assert node.layout(0) == ["7g.80gb@0"]
    assert not converged(make_node(tmp_path), entry(enabled=True), state="absent")["changed"]


def test_absent_refuses_while_a_job_runs(tmp_path):
    node = make_node(tmp_path, H100)
    converged(node, entry(**SLICES))
    assert f"pid {node.occupy(0, '1g.10gb@3')}" in refused(node, state="absent")["msg"]


def test_a_held_gpu_is_left_alone_by_a_takeover_and_at_boot(tmp_path):
    node = make_node(tmp_path, H100)
    workload(node, 0, ["7g.80gb@0"])
    host = Host(node.root, read_only=False)
    records.set_held(host, NIGHTLY, [node.gpu_uuid(0)], held=True)
    node.set_layout(0, ["1g.10gb@0"])
    assert "batch is running" in refused(node, entry(**SLICES), allow=["takeover", "drain"])["msg"]
    assert not run(node, lambda host, _: concern.boot_resources(host))["changed"]

    records.set_held(host, NIGHTLY, [node.gpu_uuid(0)], held=False)
    run(node, lambda host, _: concern.boot_resources(host))
    assert node.layout(0) == ["7g.80gb@0"]


def test_a_layout_that_is_right_but_not_recorded_counts_as_drift(tmp_path):
    node = make_node(tmp_path, ["7g.80gb@0"])
    result = converged(node, entry(profiles={"7g.80gb": 1}))
    assert ([step["action"] for step in result["steps"]], node.calls()) == (["claim", "record_layout"], [])


def test_a_card_that_was_replaced_is_forgotten(tmp_path):
    node = make_node(tmp_path, H100)
    converged(node, entry(**SLICES))
    node.path(records.FILE.path).write_text(stored(node).replace(node.gpu_uuid(0), "GPU-removed"))
    converged(node, entry(**SLICES))
    assert records.owners(Host(node.root, read_only=True)) == {node.gpu_uuid(0): "mig"}


def test_a_workload_may_take_a_mode_or_a_card_without_mig(tmp_path):
    node = make_node(tmp_path, ["2g.20gb@2"], "L4")
    workload(node, 0, goals.MODE_ON)
    assert (owners(workload(node, 1, goals.MODE_OFF)), node.calls()) == ([NIGHTLY, NIGHTLY], [])
    assert not workload(node, 1, goals.MODE_OFF)["changed"]
    assert "does not support MIG" in refused(node, entry(1, placements=["7g.80gb@0"]))["msg"]


def test_a_workloads_layout_is_judged_with_the_rest_of_the_node(tmp_path):
    node = make_node(tmp_path, H100, H100)
    previewed_gpus = [description.parse(gpu) for gpu in mig(node, entry(0, **SLICES), check=True)["gpus"]]
    with pytest.raises(FarfleetError, match="Set the strategy `mixed`"):
        workload(node, 1, ["3g.40gb@0"], mig_strategy="single", previewed_gpus=previewed_gpus)
    assert node.calls() == []
    assert workload(node, 1, ["1g.10gb@0"], mig_strategy="single", previewed_gpus=previewed_gpus)["changed"]
