"""Whatever one card answers costs only that card, and what is declared for it never counts as done."""

import shutil

import pynvml
import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.transport.survey import SurveyRequest
from farfleet.simulator import GpuSpec
from farfleet.simulator.codes import Code
from tests.support.mig import H100, converged, entry, hanging, make_node, mig, node_info, refused, stored

SPLIT = ["3g.40gb@0:2c,1c", "3g.40gb@4"]
WHOLE_CARD = {"profiles": {"7g.80gb": 1}}
ERRORS = [code.name for code in Code if code]
# A card that cannot answer these is of no use, whatever the code.
ESSENTIAL = ["GetHandleByIndex", "GetUUID", "GetName", "GetPciInfo", "GetMaxMigDeviceCount", "GetGpuInstances"]
OTHERS = [
    *("GetMigMode", "GetMemoryInfo", "GetMinorNumber", "GetArchitecture", "GetVirtualizationMode"),
    *("GetGpuInstanceProfileInfo", "GetGpuInstancePossiblePlacements", "GetMigDeviceHandleByIndex"),
    *("GetGpuInstanceId", "GetComputeInstanceId", "GpuInstanceGetInfo", "GetComputeInstanceProfileInfo"),
    *("GetComputeInstances", "ComputeInstanceGetInfo", "GetComputeRunningProcesses", "GetGraphicsRunningProcesses"),
]
# These also mean "there is no such thing", which a healthy card may answer.
ABSENT = {"NOT_SUPPORTED", "INVALID_ARGUMENT", "NOT_FOUND", "FUNCTION_NOT_FOUND"}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.nvml.REREADS", 0)


def sicken(node, code="UNKNOWN", call="GetHandleByIndex", gpu=0):
    node.clear_faults()
    node.inject(code, call=call, gpu=gpu, times=None)


@pytest.mark.slow
@pytest.mark.parametrize("call", ESSENTIAL + OTHERS)
def test_any_code_from_any_query_leaves_the_other_card_as_it_reads(tmp_path, call):
    node = make_node(tmp_path, SPLIT, "A30")
    first, second = node_info(node)["gpus"]
    for code in ERRORS:
        sicken(node, code, call)
        info = node_info(node)
        assert info["gpus"][-1] == second, code
        if call in ESSENTIAL or code not in ABSENT:
            assert (len(info["gpus"]), info["gpu_error"][:7]) == (1, "GPU 0: "), code
        elif len(info["gpus"]) == 2 and info["gpus"][0]["mig_capable"]:
            assert info["gpus"][0]["instances"] == first["instances"], code


@pytest.mark.parametrize("call", ["GetHandleByIndex", "GetPciInfo", "GetMigMode", "GetComputeRunningProcesses"])
def test_a_declaration_is_refused_just_if_it_means_the_sick_card(tmp_path, call):
    node = make_node(tmp_path, "A30", H100)
    sicken(node, call=call)

    def ways_to_name(gpu, *items):
        named = [entry(name, enabled=True) for name in (gpu, node.gpu_uuid(gpu), node.pci_address(gpu))]
        return named + [entry(device_filter=item, enabled=True) for item in items]

    for declared in ways_to_name(0, "A30", "0x20B710DE", "NVIDIA A30"):
        assert "GPU 0: NVML could not read it: Unknown Error" in refused(node, declared)["msg"]
    for declared in ways_to_name(1, H100, "0x233010DE", node_info(node)["gpus"][0]["name"]):
        node.set_mode(1, False)
        result = converged(node, declared)
        assert node.mode(1) == (True, True)
        assert "GPU 0 is left out: NVML could not read it: Unknown Error." in result["warnings"]
    assert {each.gpu for each in node.calls()} == {1}


@pytest.mark.parametrize("named_by", ["all", "index", "uuid", "address"])
def test_the_healthy_cards_converge_and_the_task_fails_naming_the_sick_ones(tmp_path, named_by):
    node = make_node(tmp_path, [], H100, H100, systemd=named_by == "all")
    name = {"all": None, "index": int, "uuid": node.gpu_uuid, "address": node.pci_address}[named_by]
    declared = entry(*(map(name, range(3)) if name else ()), **WHOLE_CARD)
    node.lose(0, "UNKNOWN")
    node.lose(2)
    with node.activate():
        surveyed = agent.survey(SurveyRequest([Request("mig", {"gpus": [declared]})])).previews["mig"]

    check, first, again = mig(node, declared, check=True), mig(node, declared), mig(node, declared)

    assert [(each["failed"], each["changed"]) for each in (check, first, again)] == [(True, True)] * 2 + [(True, False)]
    assert check["msg"] == first["msg"] == again["msg"] == str(surveyed.failure)
    assert first["msg"].startswith("gpus[0]: GPU 0: NVML could not read it: Unknown Error; GPU 2: ")
    assert (node.layout(1), first["persistent"]) == (["7g.80gb@0"], named_by == "all")

    assert "GPU 0" in mig(node, declared, state="absent")["msg"]
    assert node.mode(1) == (False, False)


def test_a_card_that_fails_only_when_its_instances_are_read_costs_only_itself(tmp_path):
    node = make_node(tmp_path, SPLIT, H100)
    sicken(node, call="GetGpuInstances")

    check, result = mig(node, entry(**WHOLE_CARD), check=True), mig(node, entry(**WHOLE_CARD))

    assert (check["error"], check["steps"]) == (result["error"], result["steps"])
    assert (result["error"]["where"], node.layout(0), node.layout(1)) == ("gpus[0]: GPU 0", SPLIT, ["7g.80gb@0"])


def test_removal_fails_for_a_selected_sick_card_even_if_the_others_have_nothing_to_put_back(tmp_path):
    node = make_node(tmp_path, H100, H100)
    converged(node, entry(0, **WHOLE_CARD))
    sicken(node)
    assert "GPU 0" in refused(node, entry(**WHOLE_CARD), state="absent")["msg"]


@pytest.mark.parametrize("call", ["GetHandleByIndex", "GetUUID", "GetMigMode"])
def test_a_card_that_hangs_is_waited_for_once_and_is_read_again_when_it_recovers(tmp_path, call):
    node = make_node(tmp_path, H100, H100)
    with hanging(call, gpu=0) as hung_calls:
        info, result = node_info(node), mig(node, entry(**WHOLE_CARD))

    assert ([gpu["index"] for gpu in info["gpus"]], len(hung_calls)) == ([1], 1)
    assert "GPU 0: NVML could not read it: it gave no answer" in info["gpu_error"] in result["msg"]
    assert (node.layout(0), node.layout(1)) == ([], ["7g.80gb@0"])
    converged(node, entry(**WHOLE_CARD))


def test_a_card_that_cannot_be_identified_may_be_of_any_model(tmp_path):
    node = make_node(tmp_path, "A30", H100)
    node.lose(0, "UNKNOWN")
    shutil.rmtree(node.path(f"/sys/bus/pci/devices/{node.pci_address(0)}"))
    for declared in (entry(device_filter=H100, enabled=True), entry(node.pci_address(0), enabled=True)):
        assert "GPU 0" in mig(node, declared)["msg"]
    assert "this node has no GPU 5" in refused(node, entry(5, enabled=True))["msg"]


def test_a_garbled_name_costs_only_its_card(tmp_path, monkeypatch):
    node, real = make_node(tmp_path, "A30", H100), pynvml.nvmlDeviceGetName
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda card: b"\xf8".decode() if "A30" in real(card) else "H100")
    info = node_info(node)
    assert ([gpu["index"] for gpu in info["gpus"]], info["gpu_error"][:5]) == ([1], "GPU 0")


def test_a_card_that_stops_offering_mig_is_not_passed_over_in_silence(tmp_path):
    node = make_node(tmp_path, H100, H100, "L4")
    sicken(node, "NOT_SUPPORTED", "GetMigMode")
    (reason,) = converged(node, entry(device_filter=H100, **WHOLE_CARD))["unverified"]
    assert "the driver offers no MIG on GPU 0" in reason
    assert node.layout(1) == ["7g.80gb@0"]


def test_removal_puts_back_the_healthy_cards_and_says_what_it_left(tmp_path):
    node = make_node(tmp_path, H100, H100)
    converged(node, entry(**WHOLE_CARD))
    sicken(node)
    (reason,) = converged(node, state="absent")["unverified"]
    assert node.gpu_uuid(0) in reason and "GPU 0 cannot be read" in reason
    assert (node.layout(0), node.mode(1)) == (["7g.80gb@0"], (False, False))

    node.clear_faults()
    assert "unverified" not in converged(node, state="absent")
    assert (node.mode(0), stored(node)) == ((False, False), None)


def test_a_workloads_sick_card_does_not_stop_the_other_owner(tmp_path):
    node = make_node(tmp_path, H100, H100)
    sicken(node)
    converged(node, entry(1, **WHOLE_CARD), reconcile={"devices": [0]})
    assert node.layout(1) == ["7g.80gb@0"]


def test_a_reboot_does_not_end_work_that_cannot_be_listed(tmp_path):
    node = make_node(tmp_path, H100, "A30", virtualization="passthrough")
    node.occupy(0)
    sicken(node, call="GetComputeRunningProcesses")
    result = mig(node, entry(1, enabled=True), allow=["reboot"])
    assert result["error"]["kind"] == "refused"
    assert "whatever runs on GPU 0" in result["msg"]


def test_a_survey_previews_every_concern_for_the_healthy_card(tmp_path):
    node = make_node(tmp_path, H100, GpuSpec(H100, layout=[]), systemd=True, numa_nodes=2)
    sicken(node)
    requests = [
        Request("cpusets", {"partitions": [{"name": "near", "cores": 1, "near_gpu": 1}]}),
        Request("mig", {"gpus": [entry(1, **WHOLE_CARD)]}),
        Request("pool_member", {}),
        Request("scheduler_config", {"format": "slurm", "devices": [1]}),
        Request("labels", {"labels": {}, "taints": [], "derive": True, "via": "feature_file"}),
    ]
    with node.activate():
        answer = agent.survey(SurveyRequest(requests, with_gpus=True))
    assert [preview.failure for preview in answer.previews.values()] == [None] * 5
    assert [gpu["index"] for gpu in answer.gpus] == [1]
    assert answer.previews["labels"].values["labels"]["farfleet.node/mig-7g.80gb"] == "1"
    assert answer.previews["pool_member"].values["lost"] == list(answer.previews["mig"].warnings) != []
