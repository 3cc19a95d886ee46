import json
from pathlib import Path

import pynvml as nvml
import pytest

from farfleet.simulator import GpuSpec
from tests.support.nvml_calls import card, instances, placements

FIXTURES = Path(__file__).parents[2] / "fixtures"
EXTRA_ARGUMENTS = {"nvmlDeviceGetCpuAffinity": [2], "nvmlDeviceGetMigDeviceHandleByIndex(0)": [0]}


def answer(function, *arguments):
    try:
        value = function(*arguments)
    except nvml.NVMLError as error:
        return {"error": type(error).__name__, "code": error.value}
    if hasattr(value, "_fields_"):
        return {name: getattr(value, name) for name, _ in value._fields_}
    return value if isinstance(value, (str, int)) else list(value)


def profile_answers(enum):
    info = answer(nvml.nvmlDeviceGetGpuInstanceProfileInfo, card(), enum)
    if "error" in info:
        return {"info": info}
    return {
        "info": info,
        "placements": [{"start": start, "size": size} for start, size in placements(card(), info["id"])],
        "instances": len(instances(card(), info["id"])),
        "remaining_capacity": nvml.nvmlDeviceGetGpuInstanceRemainingCapacity(card(), info["id"]),
    }


@pytest.mark.parametrize(("model", "file"), [("H100-80GB", "nvml-h100.json"), ("H200", "nvml-h200.json")])
def test_every_answer_equals_the_real_cards(start, model, file):
    recorded = json.loads((FIXTURES / file).read_text())
    start(GpuSpec(model, pci_address="0000:00:06.0"), numa_nodes=1, virtualization="passthrough")
    simulated = {"profiles_by_enum": {enum: profile_answers(int(enum)) for enum in recorded["profiles_by_enum"]}}
    for name in recorded.keys() - simulated.keys():
        arguments = [] if name.startswith("nvmlSystem") or name == "nvmlDeviceGetCount" else [card()]
        simulated[name] = answer(getattr(nvml, name.partition("(")[0]), *arguments, *EXTRA_ARGUMENTS.get(name, []))
    assert simulated == recorded
