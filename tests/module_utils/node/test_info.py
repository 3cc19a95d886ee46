import json
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host, ReadOnlyViolation
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import description, names, nvml, nvml_queries
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.nvml_writer import Writer
from tests.support.mig import H100, converged, entry, make_node, node_info


def test_it_describes_instances_devices_work_and_owners(tmp_path):
    node = make_node(tmp_path, ["2g.20gb@0", "1g.10gb@3:", "3g.40gb@4:2c,1c"], "A30", "L4")
    converged(node, entry(0, enabled=True))
    node.set_mode(1, False, True)
    pid, whole_pid = node.occupy(0, "3g.40gb@4/1", name="train"), node.occupy(2, name="serve")

    info = node_info(node)
    split, pending, plain = info["gpus"]
    assert (info["changed"], info["gpu_error"], node.calls()) == (False, None, [])
    assert [(each["placement"], len(each["devices"])) for each in split["instances"]] == [
        ("2g.20gb@0", 1),
        ("1g.10gb@3", 0),
        ("3g.40gb@4", 2),
    ]
    assert split["instances"][2]["devices"][1] == {
        "name": "1c.3g.40gb",
        "id": 1,
        "uuid": node.uuids(0)["3g.40gb@4/1"],
        "compute_slices": 1,
        "processes": [{"pid": pid, "name": "train"}],
    }
    assert (split["owner"], split["model"], split["pci_device_id"]) == ("mig", H100, "0x233010DE")
    assert (split["uuid"], split["pci_address"], split["minor"]) == (node.gpu_uuid(), node.pci_address(), node.minor())
    assert split["local_cpus"]
    assert set(split["device_files"]) == set(node.uuids(0).values())
    assert (pending["owner"], pending["mig_enabled"], pending["mig_pending"]) == (None, False, True)
    assert (plain["mig_capable"], plain["processes"]) == (False, [{"pid": whole_pid, "name": "serve"}])
    assert (info["cpus"]["cores"], info["mlus"]["cards"]) == (2, [])
    assert "engines" in info["runtimes"]


def test_a_description_survives_json_and_parsing(tmp_path):
    node = make_node(tmp_path, ["2g.20gb@0", "1g.10gb@3:"], "L4")
    node.occupy(0, "2g.20gb@0")
    with node.activate():
        gpus = nvml.observe(Host.local(read_only=True)).gpus
    assert tuple(description.parse(gpu) for gpu in json.loads(json.dumps(node_info(node)["gpus"]))) == gpus


@pytest.mark.parametrize(("driver", "reason"), [("no_library", "Install"), ("not_loaded", "Load")])
def test_without_a_driver_it_lists_no_gpus_and_says_why(tmp_path, driver, reason):
    info = node_info(make_node(tmp_path, H100, driver=driver))
    assert (info["gpus"], info["driver_version"], info["cpus"]["cores"]) == ([], None, 2)
    assert f"{reason} the NVIDIA driver" in info["gpu_error"]


def test_a_lost_card_does_not_hide_the_others(tmp_path):
    node = make_node(tmp_path, H100, H100)
    node.lose(0)
    info = node_info(node)
    assert [gpu["index"] for gpu in info["gpus"]] == [1]
    assert info["gpu_error"].startswith("GPU 0")


@pytest.mark.parametrize(
    "call", ["GetArchitecture", "GetVirtualizationMode", "GetMinorNumber", "GetGraphicsRunning", "ProfileInfoV"]
)
def test_a_library_without_an_optional_call_serves(tmp_path, call):
    node = make_node(tmp_path, ["7g.80gb@0"])
    node.inject("FUNCTION_NOT_FOUND", call=call, times=None)
    converged(node, entry(profiles={"1g.20gb": 1, "1c.3g.40gb": 2}))
    assert sorted(device.name for device in node.devices(0)) == ["1c.3g.40gb", "1c.3g.40gb", "1g.20gb"]


def test_a_preview_has_no_way_to_change_a_gpu(tmp_path):
    with pytest.raises(ReadOnlyViolation):
        Writer(Host(tmp_path, read_only=True))
    for name in ("DeviceSetMigMode", "GpuInstanceDestroy", "DeviceCreateGpuInstanceWithPlacement"):
        assert not hasattr(nvml_queries.read, name)


def test_only_one_preview_shares_a_reading(tmp_path):
    node = make_node(tmp_path, [])
    with node.activate():
        host = Host.local(read_only=True)
        first = nvml.observe(host)
        node.set_layout(0, ["7g.80gb@0"])
        assert nvml.observe(host) is first
        assert nvml.observe(replace(host)).gpus[0].instances
        assert nvml.Reader(host).snapshot().gpus[0].instances


@pytest.mark.parametrize("card", ["h100", "h200"])
def test_derived_names_are_those_of_real_cards(card):
    recording = json.loads((Path(__file__).parents[2] / f"fixtures/nvml-{card}.json").read_text())
    total = recording["nvmlDeviceGetMemoryInfo"]["total"] // 2**20
    infos = {int(enum): each["info"] for enum, each in recording["profiles_by_enum"].items() if "name" in each["info"]}
    derived = [
        names.derived_name(enum, info["sliceCount"], info["memorySizeMB"], total) for enum, info in infos.items()
    ]
    assert derived == [info["name"].removeprefix("MIG ") for info in infos.values()]


@pytest.mark.parametrize("call", ["GpuInstanceGetInfo", "GetMigDeviceHandleByIndex"])
def test_instances_that_change_while_they_are_read_are_read_again(tmp_path, call):
    node = make_node(tmp_path, ["3g.40gb@0", "3g.40gb@4"])
    steady = node_info(node)
    node.inject("NOT_FOUND", call=call)
    assert node_info(node) == steady
    node.inject("NOT_FOUND", call=call, times=None)
    assert "GPU 0: NVML could not read it" in node_info(node)["msg"]
