import ctypes
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pynvml as nvml
import pytest

from farfleet import simulator
from farfleet.simulator import GpuSpec, SimulatedNode, mlu
from tests.support.nvml_calls import card

REPORT = """
import importlib.util, json, os, shutil, sys
print(json.dumps({
    "root": os.environ["FARFLEET_ROOT"],
    "eager": [name for name in ("ctypes", "farfleet") if name in sys.modules],
    "pynvml": bool(importlib.util.find_spec("pynvml")),
    "programs": [shutil.which(name) for name in ("systemctl", "reboot", "modprobe", "docker", "shutdown")],
}))
"""


def test_the_nodes_python_and_its_children_see_only_the_node(tmp_path):
    node = SimulatedNode.create(tmp_path / "it's a nöde $HOME", ["A30"])
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-I', '-c', {REPORT!r}], env={{}})"
    assert json.loads(subprocess.check_output([node.python, "-I", "-c", parent])) == {
        "root": str(node.root),
        "eager": [],
        "pynvml": False,
        "programs": [*(str(node.folder / "bin" / name) for name in ("systemctl", "reboot", "modprobe")), None, None],
    }
    assert subprocess.check_output(["sh", "-c", "nvidia-smi -L"], env=node.environment).startswith(b"GPU 0: NVIDIA A30")


def test_a_node_can_be_based_on_another_python(tmp_path, spawn):
    other = SimulatedNode.create(tmp_path / "other").python
    node = SimulatedNode.create(tmp_path / "node", ["A30"], base_python=other)
    assert spawn(node, "nvmlDeviceSetMigMode(card, 1)").wait() == 0
    assert node.mode() == (True, True)


def test_a_copy_of_the_package_serves_a_real_host(tmp_path, spawn):
    shutil.copytree(Path(simulator.__file__).parent, tmp_path / "simulator")
    create = "from simulator import *; SimulatedNode.create('node', [GpuSpec('H200', [])], real_host=True)"
    subprocess.run([sys.executable, "-S", "-c", create], cwd=tmp_path, check=True)
    node = SimulatedNode(tmp_path / "node")
    assert sorted(os.listdir(node.folder / "bin")) == ["nvidia-smi", "python"]
    assert node.environment == {"FARFLEET_ROOT": "/", "PATH": f"{node.folder}/bin:{os.environ['PATH']}"}
    assert spawn(node, "nvmlDeviceCreateGpuInstance(card, 0)").wait() == 0
    assert node.layout() == ["7g.141gb@0:"]
    with node.store.edit() as state:
        state["boot_id"] = "an earlier boot"
    assert spawn(node, "assert nvmlDeviceGetMigMode(card) == [0, 0]").wait() == 0


def test_activation_nests_and_restores_everything(tmp_path):
    def surroundings():
        return dict(os.environ), sys.executable, ctypes.CDLL.__init__, nvml.nvmlLib

    before = surroundings()
    with SimulatedNode.create(tmp_path / "outer", ["A30"]).activate():
        nvml.nvmlInit()
        with SimulatedNode.create(tmp_path / "inner", ["L4"]).activate():
            nvml.nvmlInit()
            assert nvml.nvmlDeviceGetName(card()) == "NVIDIA L4"
        assert nvml.nvmlDeviceGetName(card()) == "NVIDIA A30"
        assert ctypes.CDLL(None).getpid() == os.getpid()
    assert surroundings() == before


def test_no_change_is_lost_between_threads_and_processes(start, spawn):
    node = start(GpuSpec("H100-80GB", []))
    churn = """
from concurrent.futures import ThreadPoolExecutor
def work(_):
    for _ in range(25):
        nvmlGpuInstanceDestroy(nvmlDeviceCreateGpuInstance(card, 19))
    nvmlDeviceCreateGpuInstance(card, 19)
list(ThreadPoolExecutor(3).map(work, range(3)))
"""
    workers = [spawn(node, churn), spawn(node, churn)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert len(node.layout()) == 6
    assert [call.result for call in node.calls()] == ["SUCCESS"] * 6 * 51


def test_system_files_agree_with_nvml(start):
    node = start("A30", "H200", cores=20)

    def read(path):
        return node.path(path).read_text().strip()

    device = f"/sys/bus/pci/devices/{nvml.nvmlDeviceGetPciInfo(card(1)).busIdLegacy.lower()}"
    assert (read(f"{device}/numa_node"), read(f"{device}/local_cpulist")) == ("1", "20-39,60-79")
    low, high = nvml.nvmlDeviceGetCpuAffinity(card(1), 2)
    assert high << 64 | low == sum(1 << cpu for cpu in [*range(20, 40), *range(60, 80)])
    assert read("/sys/devices/system/cpu/cpu61/topology/core_cpus_list") == "21,61"
    assert [nvml.nvmlDeviceGetMinorNumber(card(gpu)) for gpu in (0, 1)] == [1, 0]
    minors = read("/proc/driver/nvidia-caps/mig-minors").splitlines()
    assert minors[:4] == ["config 1", "monitor 2", "gpu0/gi0/access 3", "gpu0/gi0/ci0/access 4"]
    assert nvml.nvmlSystemGetDriverVersion() in read("/proc/driver/nvidia/version")


def test_a_reboot_reaches_the_other_stand_ins(start):
    node = start(init=False)
    mlu.install(node.root, 1)
    mlu.start_process(node.root, 0, 77)
    assert node.reboot() == []
    assert mlu.load(node.root)["cards"][0]["processes"] == []
    assert node.path("/run/systemd/system").is_dir()


def test_setting_a_layout_keeps_what_is_already_there(start):
    node = start(GpuSpec("H100-80GB", ["4g.40gb@0", "3g.40gb@4"]))
    kept, busy = node.uuids()["4g.40gb@0"], node.occupy(0, "4g.40gb@0")
    node.occupy(0, "3g.40gb@4")
    node.set_layout(0, ["4g.40gb@0", "2g.20gb@4:1c,1c", "1g.20gb@6"])
    assert node.layout() == ["4g.40gb@0", "2g.20gb@4:1c,1c", "1g.20gb@6"]
    assert sorted(node.uuids()) == ["1g.20gb@6", "2g.20gb@4/0", "2g.20gb@4/1", "4g.40gb@0"]
    assert (node.uuids()["4g.40gb@0"], node.pids(), node.calls()) == (kept, [busy], [])
    with pytest.raises(ValueError, match=r"cannot take 1g\.10gb@2"):
        node.set_layout(0, ["4g.40gb@0", "1g.10gb@2"])
    assert len(node.layout()) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gpus": ["H100"]}, "H100-80GB"),
        ({"gpus": [GpuSpec("A30", ["1g.5gb@0"])]}, r"1g\.6gb"),
        ({"gpus": [GpuSpec("L4", [])]}, "no MIG"),
        ({"priviliged": False}, "privileged"),
        ({"reset": "never"}, "unsupported"),
        ({"programs": ["absent-tool"]}, r"absent_tool\.py"),
    ],
)
def test_a_wrong_description_is_refused_and_leaves_nothing(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        SimulatedNode.create(tmp_path, **arguments)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_in_use_is_refused(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(FileExistsError):
        SimulatedNode.create(tmp_path)
