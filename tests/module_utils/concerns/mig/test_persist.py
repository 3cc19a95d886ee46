from tests.support.mig import converged, entry, make_node, mig, stored

UNIT = "/etc/systemd/system/farfleet-boot.service"
HALVES = ["3g.40gb@0", "3g.40gb@4"]


def test_a_gpu_that_is_already_right_is_neither_changed_nor_recorded(tmp_path):
    node = make_node(tmp_path, HALVES, systemd=True)
    result = converged(node, entry(0, placements=HALVES), persist=False)
    assert (result["changed"], result["persistent"], stored(node)) == (False, False, None)
    assert result["gpus"][0]["owner"] == "mig"
    assert not node.path(UNIT).exists()


def test_a_changed_gpu_is_recorded_for_removal_but_not_for_boot(tmp_path):
    node = make_node(tmp_path, HALVES, HALVES, systemd=True)
    converged(node, entry(0, placements=["7g.80gb@0"]), entry(1, placements=HALVES), persist=False)
    assert (node.gpu_uuid(0) in stored(node), node.gpu_uuid(1) in stored(node)) == (True, False)
    assert not node.path(UNIT).exists()
    assert not mig(node, state="absent").get("failed")
    assert (node.layout(0), stored(node)) == (HALVES, None)


def test_turning_it_off_keeps_the_unit_only_for_other_gpus(tmp_path):
    node = make_node(tmp_path, HALVES, HALVES, systemd=True)
    converged(node, entry(0, 1, placements=HALVES))
    converged(node, entry(0, placements=HALVES), persist=False)
    assert node.reboot() == []
    assert (node.layout(0), node.layout(1)) == ([], HALVES)
    converged(node, entry(0, 1, placements=HALVES), persist=False)
    assert not node.path(UNIT).exists()
