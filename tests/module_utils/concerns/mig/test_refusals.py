import pytest

from tests.support.mig import H100, converged, entry, make_node, mig, refused

EVERY_SLICE = {"1g.10gb": 7}


@pytest.mark.parametrize(
    ("model", "layout", "message"),
    [
        ("A100-80GB", {"profiles": {"2g.10gb": 3}}, "A100-80GB has no profile 2g.10gb. Did you mean 2g.20gb?"),
        (H100, {"profiles": {"1g.5gb": 7}}, "Did you mean 1g.10gb or 1g.20gb?"),
        (H100, {"profiles": {"1g.5gb+me": 1}}, "Did you mean 1g.10gb+me?"),
        (H100, {"profiles": {"1c.3g.20gb": 1}}, "Did you mean 1c.3g.40gb?"),
        ("A100-40GB", {"profiles": {"1g.6gb": 1}}, "Did you mean 1g.5gb or 1g.10gb?"),
        ("A30", {"profiles": {"7g.24gb": 1}}, "Use one of: 1g.6gb, 2g.12gb, 4g.24gb"),
        (H100, {"profiles": {"3c.4g.40gb": 1}}, "Use one of: 1c.4g.40gb, 2c.4g.40gb, 4g.40gb."),
        ("A100-40GB", {"profiles": {"1g.10gb": 4, "1g.5gb": 3}}, "takes 11 memory slices, and the card has 8"),
        (H100, {"profiles": {"1g.10gb": 10**12}}, "compute slices, and the card has 7"),
        (H100, {"profiles": {"1g.10gb+me": 2}}, "at most 1 of 1g.10gb+me"),
        (H100, {"profiles": {"2c.3g.40gb": 3}}, "cannot fit"),
        ("A30", {"profiles": {"1g.6gb+me": 1, "2g.12gb+me": 1}}, "cannot share the media engines"),
        (H100, {"placements": ["4g.40gb@4"]}, "Start 4g.40gb at one of: 0."),
        (H100, {"placements": ["3g.40gb@0", "1g.10gb@3"]}, "3g.40gb@0 and 1g.10gb@3 overlap"),
        (H100, {"placements": ["3g.40gb@0", "3g.40gb@0"]}, "is asked to hold 3g.40gb@0, 3g.40gb@0"),
        ("L4", {"profiles": {"1g.10gb": 1}}, "does not support MIG"),
    ],
)
def test_a_faulty_layout_changes_no_gpu(tmp_path, model, layout, message):
    node = make_node(tmp_path, ["7g.80gb@0"], model)
    result = refused(node, entry(0, profiles=EVERY_SLICE), entry(1, **layout))
    assert result["error"]["kind"] == "invalid_input"
    assert result["msg"].startswith("gpus[1]: GPU 1")
    assert message in result["msg"]


def test_every_faulty_entry_is_reported_once(tmp_path):
    node = make_node(tmp_path, H100, H100, "A30")
    assert len(refused(node, entry(profiles={"2g.10gb": 1}))["msg"].splitlines()) == 2


def test_a_gpu_is_not_claimed_twice_under_two_names(tmp_path):
    node = make_node(tmp_path, H100, H100)
    result = refused(node, entry(1, enabled=True), entry(node.gpu_uuid(1), profiles=EVERY_SLICE))
    assert "gpus[1]: GPU 1 is claimed twice, here and by gpus[0]" in result["msg"]
    result = refused(node, entry(1, enabled=True), reconcile={"devices": [node.pci_address(1)]})
    assert "GPU 1 is claimed twice, here and by farfleet_reconcile.devices" in result["msg"]


def test_a_missing_gpu_is_reported_with_those_there_are(tmp_path):
    node = make_node(tmp_path, H100)
    message = refused(node, entry(0, 4, enabled=True))["msg"]
    assert f"no GPU 4. Name only GPUs that it has: 0 ({node.gpu_uuid(0)}" in message


@pytest.mark.parametrize(
    ("options", "kind", "remedy"),
    [
        ({"driver": "no_library"}, "unsupported", "Install the NVIDIA driver"),
        ({"driver": "not_loaded"}, "unsupported", "Load the NVIDIA driver"),
        ({"driver": "mismatch"}, "unsupported", "Reboot"),
        ({"privileged": False}, "no_permission", "become: true"),
    ],
)
def test_no_driver_and_no_permission(tmp_path, options, kind, remedy):
    error = refused(make_node(tmp_path, ["7g.80gb@0"], **options), entry(profiles=EVERY_SLICE))["error"]
    assert error["kind"] == kind
    assert remedy in error["remedy"]


def test_an_unknown_card_whose_driver_is_silent_takes_two_steps(tmp_path):
    node = make_node(tmp_path, "UNKNOWN", driver_version="535.161.07")
    assert "`enabled: true`" in refused(node, entry(profiles={"1g.16gb": 1}))["msg"]
    converged(node, entry(enabled=True))
    converged(node, entry(profiles={"1g.16gb": 1}))


@pytest.mark.parametrize("text", ["{", '{"version": 1, "gpus": {"GPU-1": {"owner": "mig"}}}', '{"version": 2}'])
def test_an_unreadable_record_is_named_and_kept(tmp_path, text):
    node = make_node(tmp_path, H100)
    node.path("/var/lib/farfleet").mkdir(parents=True, exist_ok=True)
    node.path("/var/lib/farfleet/gpus.json").write_text(text)
    assert refused(node, entry(enabled=True))["error"]["where"] == "/var/lib/farfleet/gpus.json"


@pytest.mark.parametrize(
    ("strategy", "other", "profiles", "message"),
    [
        ("single", ["1g.10gb@0"], {"1g.10gb": 4, "3g.40gb": 1}, "one kind of device"),
        ("single", ["3g.40gb@0"], EVERY_SLICE, "there would be 1g.10gb (H100-80GB), 3g.40gb (H100-80GB)"),
        ("single", H100, EVERY_SLICE, "on for GPU 0 and off for GPU 1"),
        ("single", "L4", EVERY_SLICE, "on for GPU 0 and off for GPU 1"),
        ("single", [], EVERY_SLICE, "none on GPU 1"),
        ("none", H100, EVERY_SLICE, "offers no MIG devices"),
        ("mixed", ["3g.40gb@0:1c"], EVERY_SLICE, "split compute instance 1c.3g.40gb"),
    ],
)
def test_the_strategy_must_serve_the_whole_node(tmp_path, strategy, other, profiles, message):
    result = refused(make_node(tmp_path, H100, other), entry(0, profiles=profiles), mig_strategy=strategy)
    assert message in result["msg"]
    assert "`mixed`" in result["msg"]


@pytest.mark.parametrize(
    ("strategy", "entries"),
    [
        ("single", [entry(profiles=EVERY_SLICE)]),
        ("single", [entry(enabled=False)]),
        ("none", [entry(enabled=False)]),
        ("mixed", [entry(0, profiles={"1g.10gb+me": 1, "3g.40gb": 1}), entry(1, enabled=False)]),
    ],
)
def test_layouts_that_the_strategy_serves(tmp_path, strategy, entries):
    assert converged(make_node(tmp_path, H100, ["3g.40gb@0:1c"]), *entries, mig_strategy=strategy)["changed"]


def test_gpus_that_a_workload_will_lay_out_are_judged_with_it(tmp_path):
    node = make_node(tmp_path, H100, H100)
    result = mig(node, entry(0, profiles=EVERY_SLICE), mig_strategy="single", reconcile={"devices": None})
    assert (result.get("msg"), len(node.layout(0))) == (None, 7)
