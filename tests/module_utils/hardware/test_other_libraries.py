"""Libraries that export less than today's driver."""

import pytest

from farfleet.simulator.codes import Code, Refusal
from farfleet.simulator.nvml import abi, library  # noqa: F401 (importing it fills abi.EXPORTS)
from tests.support.mig import converged, entry, make_node, node_info, refused

OLDEST_DRIVER = "450.80.02"


def without(monkeypatch, prefix):
    for name, export in list(abi.EXPORTS.items()):
        if name.startswith(prefix):
            monkeypatch.setitem(abi.EXPORTS, name, export._replace(since=10_000))


def test_the_first_mig_driver_converges_a_card_outside_the_catalogue(tmp_path):
    node = make_node(tmp_path, "UNKNOWN", driver_version=OLDEST_DRIVER)
    converged(node, entry(enabled=True))
    converged(node, entry(profiles={"2g.32gb": 2}))
    assert [name.partition("@")[0] for name in node.layout(0)] == ["2g.32gb", "2g.32gb"]


def test_the_first_mig_driver_shows_work(tmp_path):
    node = make_node(tmp_path, ["4g.40gb@0", "3g.40gb@4"], driver_version=OLDEST_DRIVER)
    assert f"pid {node.occupy(0, '3g.40gb@4')}" in refused(node, entry(profiles={"7g.80gb": 1}))["msg"]


@pytest.mark.parametrize(("driver", "idle_is_told_apart"), [("550.90.07", True), (OLDEST_DRIVER, False)])
def test_work_is_seen_where_only_the_whole_card_lists_it(tmp_path, monkeypatch, driver, idle_is_told_apart):
    def only_for_cards(body):
        def answer(state, handle, *arguments):
            if abi.is_mig_device(handle):
                raise Refusal(Code.NOT_SUPPORTED)
            body(state, handle, *arguments)

        return answer

    for name, export in list(abi.EXPORTS.items()):
        if "RunningProcesses" in name:
            monkeypatch.setitem(abi.EXPORTS, name, export._replace(body=only_for_cards(export.body)))
    node = make_node(tmp_path, ["4g.40gb@0", "3g.40gb@4"], driver_version=driver)
    pid = node.occupy(0, "3g.40gb@4")

    assert f"3g.40gb@4, because it is in use by pid {pid}" in refused(node, entry(profiles={"7g.80gb": 1}))["msg"]
    idle = node_info(node)["gpus"][0]["instances"][0]["devices"][0]
    assert (not idle["processes"]) == idle_is_told_apart


def test_it_converges_where_a_compute_instance_tells_no_details(tmp_path, monkeypatch):
    without(monkeypatch, "nvmlComputeInstanceGetInfo")
    node = make_node(tmp_path, ["4g.40gb@0", "3g.40gb@4:2c,1c"])
    kept = node.uuids(0)["4g.40gb@0"]
    split = node_info(node)["gpus"][0]["instances"][1]["devices"]
    assert [(device["name"], device["uuid"]) for device in split] == [
        ("2c.3g.40gb", node.uuids(0)["3g.40gb@4/0"]),
        ("1c.3g.40gb", node.uuids(0)["3g.40gb@4/1"]),
    ]

    converged(node, entry(placements=["4g.40gb@0", "2g.20gb@4"]))
    assert (node.layout(0), node.uuids(0)["4g.40gb@0"]) == (["4g.40gb@0", "2g.20gb@4"], kept)
