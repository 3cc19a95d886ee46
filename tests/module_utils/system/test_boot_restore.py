import os
import re
import signal
import time

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import Locked
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.nvml_writer import Writer
from ansible_collections.farfleet.node.plugins.module_utils.node.restoring import Limits, restore
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS, RESTORED_AT_BOOT
from ansible_collections.farfleet.node.plugins.module_utils.system.boot_unit import UNIT
from farfleet.simulator import cgroups, processes, systemd
from tests.support.mig import hanging

SPECIFICATION = "/var/run/cdi/nvidia.yaml"
HALVES = ["3g.40gb@0", "3g.40gb@4"]
# Ample for a resource that answers.
SHORT = Limits(each_resource=3)


def layouts(*per_gpu):
    return {"gpus": [{"devices": [index], "placements": layout} for index, layout in enumerate(per_gpu)]}


def power_cycle(node):
    """Reboot without the unit, so that a test can run its program in process."""
    systemd.set_enabled(node.root, UNIT, False)
    node.reboot()
    node.path(SPECIFICATION).unlink(missing_ok=True)


def specified(node):
    return set(re.findall(r"MIG-[0-9a-f-]+", node.path(SPECIFICATION).read_text()))


def replace_calls(monkeypatch, uuids, behaviour):
    real = Writer.set_mode
    monkeypatch.setattr(Writer, "set_mode", lambda own, uuid, on: behaviour() if uuid in uuids else real(own, uuid, on))


def hang():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    time.sleep(600)


@pytest.fixture
def node(start):
    """Two partitioned cards and a CDI specification."""
    node = start("H100-80GB", "H100-80GB", programs=["nvidia-ctk"])
    node.converge("mig", **layouts(HALVES, HALVES))
    node.converge("runtime", engine="none", cdi=True)
    return node


def test_everything_is_back_before_its_users_start(start):
    node = start("A100-40GB", "H100-80GB", programs=["nvidia-ctk"])
    sevenths = [f"1g.5gb@{slot}" for slot in range(7)]
    declarations = {
        "mig": layouts(sevenths, HALVES),
        "runtime": {"engine": "none", "cdi": True},
        "cpusets": {"partitions": [{"name": "inference", "cpus": "4-5"}]},
    }
    for concern, options in declarations.items():
        node.converge(concern, **options)
    partition = cgroups.state(node.root, "farfleet_inference.slice")
    for service in ("containerd", "kubelet", "slurmd"):
        systemd.add_unit(node.root, service)
    node.clear_calls()

    assert node.reboot() == [], systemd.journal(node.root)

    assert [node.layout(0), node.layout(1)] == [sevenths, HALVES]
    assert specified(node) == {*node.uuids(0).values(), *node.uuids(1).values()}
    assert cgroups.state(node.root, "farfleet_inference.slice") == partition
    assert next(call for call in systemd.calls(node.root) if call.startswith("boot")) == f"boot {UNIT}"
    # Ampere remembers its mode. Hopper does not, and needs no reset to get it back.
    others = [(call.function, call.gpu) for call in node.calls() if "Create" not in call.function]
    assert others == [("nvmlDeviceSetMigMode", 1)]
    assert [node.actions(concern, **options) for concern, options in declarations.items()] == [[], [], []]


@pytest.mark.parametrize("outcome", ["UNKNOWN", "KILL"])
def test_a_layout_that_failed_never_becomes_the_boot_layout(start, outcome):
    node = start("H100-80GB")
    node.converge("mig", **layouts(HALVES))
    node.inject(outcome, call="CreateGpuInstance", nth=2, times=None)
    wanted = layouts(["2g.20gb@0", "2g.20gb@2", "2g.20gb@4"])
    if outcome == "KILL":
        node.killed_in("mig", **wanted)
    else:
        assert node.attempt("mig", **wanted)["restored"] is False
    node.clear_faults()
    assert node.layout() != HALVES

    assert node.reboot() == []
    assert node.layout() == HALVES


def test_a_card_that_fails_degrades_the_boot_and_holds_nothing_back(node):
    systemd.add_unit(node.root, "kubelet")
    node.inject("UNKNOWN", call="CreateGpuInstance", gpu=0, times=None)

    assert node.reboot() == [UNIT]

    assert [node.layout(0), node.layout(1)] == [[], HALVES]
    assert specified(node) == set(node.uuids(1).values())
    assert systemd.is_active(node.root, "kubelet")
    assert re.search(r"not restored: GPU 0", systemd.journal(node.root))
    node.clear_faults()
    assert node.reboot() == []
    assert node.layout(0) == HALVES


@pytest.mark.parametrize("code", ["UNKNOWN", "GPU_IS_LOST", "TIMEOUT"])
def test_a_card_that_is_dead_at_boot_costs_only_itself(start, capfd, code):
    node = start(*["H100-80GB"] * 4)
    node.converge("mig", **layouts(*[HALVES] * 4))
    node.lose(1, code, for_good=True)
    power_cycle(node)

    assert not restore(node.host, Limits())

    assert [node.layout(gpu) for gpu in range(4)] == [HALVES, [], HALVES, HALVES]
    assert re.search(f"{node.gpu_uuid(1)}: not restored: .*GPU 1: NVML could not read it", capfd.readouterr().out)


def test_every_card_and_file_is_restored_with_one_start_of_nvml(start):
    node = start(*["H100-80GB"] * 8, persistence_mode=False, programs=["nvidia-ctk"])
    node.converge("mig", **layouts(*[HALVES] * 8))
    node.converge("runtime", engine="none", cdi=True)
    node.converge("scheduler_config", format="slurm")
    power_cycle(node)
    node.clear_calls()

    assert restore(node.host, Limits())

    assert ([node.layout(gpu) for gpu in range(8)], len(specified(node))) == ([HALVES] * 8, 16)
    assert node.cold_starts == 1


def test_a_run_starts_nvml_once_to_choose_its_cards_and_once_under_the_lock(node):
    node.converge("scheduler_config", format="slurm")
    node.configure(persistence_mode=False)
    for check, starts in ((True, 1), (False, 2)):
        node.clear_calls()
        assert node.converge("mig", check=check, **layouts(["7g.80gb@0"], ["7g.80gb@0"]))["changed"]
        assert node.cold_starts == starts


@pytest.mark.parametrize("mig_uuids", ["fresh", "returning"])
def test_the_files_list_the_devices_after_a_change_a_rollback_and_a_reboot(start, mig_uuids):
    node = start("H100-80GB", programs=["nvidia-ctk"], mig_uuids=mig_uuids)
    node.converge("mig", **layouts(HALVES))
    node.converge("runtime", engine="none", cdi=True)
    node.converge("scheduler_config", format="slurm")

    def listed():
        assert specified(node) == set(node.uuids().values())
        assert "generate_cdi" not in node.actions("runtime", engine="none", cdi=True, check=True)
        return node.path("/etc/slurm/gres.conf").read_text()

    # Where UUIDs return, the 4g gets that of the 3g in its place.
    node.converge("mig", **layouts(["4g.40gb@0", "3g.40gb@4"]))
    changed = listed()
    assert "h100_4g.40gb" in changed
    node.inject("UNKNOWN", call="CreateGpuInstance")
    assert node.attempt("mig", **layouts(["7g.80gb@0"]))["restored"]
    assert listed() == changed
    power_cycle(node)
    assert restore(node.host, Limits())
    assert listed() == changed


@pytest.mark.parametrize("call", ["GetHandleByIndex", "GetUUID", "GetName"])
def test_a_card_that_hangs_when_it_is_read_costs_only_itself(node, capfd, call):
    power_cycle(node)

    with hanging(call, gpu=0):
        assert not restore(node.host, Limits())

    assert [node.layout(0), node.layout(1)] == [[], HALVES]
    assert specified(node) == set(node.uuids(1).values())
    assert re.search(f"{node.gpu_uuid(0)}: not restored: .*GPU 0: .*gave no answer", capfd.readouterr().out)


@pytest.mark.parametrize(
    ("behaviour", "said"),
    [
        (hang, "did not answer in 3 s"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "ended with signal 9"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
    ids=["hangs", "crashes", "raises"],
)
def test_a_driver_call_that_never_returns_costs_only_its_card(node, monkeypatch, capfd, behaviour, said):
    power_cycle(node)
    first, second = sorted(range(2), key=node.gpu_uuid)
    replace_calls(monkeypatch, [node.gpu_uuid(first)], behaviour)

    assert not restore(node.host, SHORT)

    assert [node.layout(first), node.layout(second)] == [[], HALVES]
    assert specified(node) == set(node.uuids(second).values())
    assert re.search(f"{node.gpu_uuid(first)}: not restored: .*{said}", capfd.readouterr().out, re.DOTALL)


def test_hung_cards_leave_time_for_the_later_parts(node, monkeypatch, capfd):
    power_cycle(node)
    replace_calls(monkeypatch, [node.gpu_uuid(0), node.gpu_uuid(1)], hang)
    later_parts = len(RESTORED_AT_BOOT) - RESTORED_AT_BOOT.index(CONCERNS["mig"]) - 1

    assert not restore(node.host, Limits(overall=30 * later_parts + 1.5, each_later_concern=30))

    assert capfd.readouterr().out.count("the boot unit has used up its time limit") >= 1
    assert node.gpu_uuid(0) in node.path(SPECIFICATION).read_text()


def test_a_command_that_never_returns_is_ended(node):
    power_cycle(node)
    (node.folder / "bin/nvidia-ctk").write_text('#!/bin/sh\necho $$ > "$FARFLEET_ROOT/pid"\nexec sleep 600\n')

    assert not restore(node.host, SHORT)

    assert [node.layout(0), node.layout(1)] == [HALVES, HALVES]
    deadline = time.monotonic() + 30
    while processes.start_time(int(node.path("/pid").read_text())) is not None:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_damaged_records_cost_only_their_part(node, capfd):
    node.converge("cpusets", partitions=[{"name": "inference", "cores": 1}])
    power_cycle(node)
    (record,) = node.path("/var/lib/farfleet").glob("cpuset*.json")
    record.write_text("{")

    assert not restore(node.host, Limits())

    assert node.layout(0) == HALVES
    assert f"cpusets: not restored: /var/lib/farfleet/{record.name}" in capfd.readouterr().out


@pytest.mark.parametrize(("reset", "restored"), [("manual", True), ("unsupported", False)])
def test_a_lost_mode_may_cost_a_reset_and_never_a_reboot(start, reset, restored):
    node = start("A100-80GB")
    node.converge("mig", **layouts(HALVES))
    node.set_mode(0, False)
    node.configure(reset=reset)

    assert node.reboot() == ([] if restored else [UNIT])

    assert node.layout() == (HALVES if restored else [])
    assert node.boots == 1


def test_started_by_hand_it_leaves_running_work_alone(node, capfd):
    node.set_layout(0, ["7g.80gb@0"])
    pid = node.occupy(0, "7g.80gb@0")

    assert not restore(node.host, Limits())

    assert node.pids(0) == [pid]
    assert f"pid {pid}" in capfd.readouterr().out


def test_it_does_not_wait_for_ever_for_another_run(node):
    with node.host.lock(0), pytest.raises(Locked):
        restore(node.host, Limits(each_resource=0))
