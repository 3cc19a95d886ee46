"""A failure, a kill or a job at the worst moment."""

import signal

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.mig.geometry import Geometry
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import nvml_writer
from farfleet.simulator import systemd
from tests.support.mig import H100, converged, entry, in_child, make_node, mig, stored

FOUND = [["1g.10gb@0", "1g.10gb@1", "2g.20gb@2", "3g.40gb@4"], None, ["7g.80gb@0"], ["3g.40gb@4:1c,1c,1c"]]
# Every kind of mutating call: around a busy instance, MIG on, MIG off, and within a busy split instance.
WANTED = (
    entry(0, profiles={"4g.40gb": 1, "3g.40gb": 1}),
    entry(1, profiles={"1c.2g.20gb": 2}),
    entry(2, enabled=False),
    entry(3, profiles={"2c.3g.40gb": 1, "1c.3g.40gb": 1}),
)
MUTATING_CALLS = 18


class Scene:
    def __init__(self, folder):
        self.node = make_node(folder, *(H100 if layout is None else layout for layout in FOUND))
        self.busy = {0: self.node.uuids(0)["3g.40gb@4"], 3: self.node.uuids(3)["3g.40gb@4/2"]}
        self.pids = {gpu: self.node.occupy(gpu, uuid) for gpu, uuid in self.busy.items()}
        self.found = self.state()

    def state(self):
        return [(self.node.mode(gpu), self.node.layout(gpu)) for gpu in range(len(FOUND))]

    def assert_work_goes_on(self):
        for gpu, uuid in self.busy.items():
            assert uuid in self.node.uuids(gpu).values()
            assert self.node.pids(gpu) == [self.pids[gpu]]

    def assert_next_run_converges(self):
        self.node.clear_faults()
        converged(self.node, *WANTED)
        assert [len(self.node.devices(gpu)) for gpu in range(len(FOUND))] == [2, 2, 0, 2]
        self.assert_work_goes_on()


def test_the_sweeps_cover_every_mutating_call(tmp_path):
    node = Scene(tmp_path).node
    converged(node, *WANTED)
    assert len(node.calls()) == MUTATING_CALLS
    assert len({call.function for call in node.calls()}) == 5


@pytest.mark.parametrize("after", [False, True], ids=["instead of", "after"])
@pytest.mark.parametrize("nth", range(1, MUTATING_CALLS + 1))
def test_a_failure_at_each_call_restores_the_earlier_layout(tmp_path, nth, after):
    scene = Scene(tmp_path)
    scene.node.inject("UNKNOWN", nth=nth, after=after)
    result = mig(scene.node, *WANTED)
    assert result["failed"]
    assert result["restored"], result["msg"]
    assert (scene.state(), stored(scene.node)) == (scene.found, None)
    scene.assert_work_goes_on()
    scene.assert_next_run_converges()


@pytest.mark.slow
@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("nth", range(1, MUTATING_CALLS + 1))
def test_after_a_kill_at_each_call_the_next_run_converges_and_absent_still_undoes_it(tmp_path, nth, after):
    scene = Scene(tmp_path)
    scene.node.inject("KILL", nth=nth, after=after)
    assert in_child(lambda: mig(scene.node, *WANTED)) == signal.SIGKILL
    scene.assert_work_goes_on()
    scene.assert_next_run_converges()
    assert not mig(scene.node, state="absent").get("failed")
    assert scene.state() == scene.found


def test_a_restore_that_fails_too_says_so_and_a_failed_layout_is_not_the_boot_layout(tmp_path):
    node = make_node(tmp_path, H100)
    converged(node, entry(profiles={"3g.40gb": 2}))
    verified = stored(node)
    node.inject("UNKNOWN", call="CreateGpuInstance", times=None)
    result = mig(node, entry(profiles={"7g.80gb": 1}))
    assert (result["restored"], result["changed"], stored(node)) == (False, True, verified)
    assert "Restoring the earlier state failed too" in result["msg"]
    assert "create 3g.40gb@0" in result["msg"]
    assert "create 3g.40gb@4" in result["msg"]


def test_restoring_does_not_touch_instances_that_still_stand(tmp_path):
    node = make_node(tmp_path, ["1g.10gb@0", "1g.10gb@1", "3g.40gb@4"])
    before = node.uuids(0)
    node.inject("UNKNOWN", call="ComputeInstanceDestroy", nth=2)
    assert mig(node, entry(profiles={"7g.80gb": 1}))["restored"]
    assert {name for name, uuid in node.uuids(0).items() if uuid == before[name]} == {"1g.10gb@1", "3g.40gb@4"}


def test_a_call_that_reports_success_and_does_nothing_is_found_out(tmp_path, monkeypatch):
    node = make_node(tmp_path, [])
    monkeypatch.setattr(nvml_writer.Writer, "create_instance", lambda *_: None)
    assert mig(node, entry(profiles={"7g.80gb": 1}))["error"]["kind"] == "not_converged"


@pytest.mark.parametrize(
    ("found", "device"), [(["3g.40gb@0", "3g.40gb@4"], "3g.40gb@4"), (["3g.40gb@4:1c,1c"], "3g.40gb@4/1"), (H100, None)]
)
def test_a_job_that_starts_after_planning_keeps_its_device(tmp_path, monkeypatch, found, device):
    node = make_node(tmp_path, found)
    layout, uuid, apply, pids = node.layout(0), node.uuids(0).get(device), Geometry.apply, []

    def start_a_job_first(self, step):
        pids[:] = pids or [node.occupy(0, device)]
        apply(self, step)

    monkeypatch.setattr(Geometry, "apply", start_a_job_first)
    result = mig(node, entry(profiles={"7g.80gb": 1}), busy_timeout=600)
    assert f"has come into use by pid {pids[0]}" in result["msg"]
    assert (result["restored"], node.layout(0), node.uuids(0).get(device), node.pids(0)) == (True, layout, uuid, pids)
    assert all(call.result == "SUCCESS" for call in node.calls())


@pytest.mark.parametrize("call", ["ComputeInstanceDestroy", "GpuInstanceDestroy", "SetMigMode"])
def test_a_passing_in_use_is_waited_out(tmp_path, call):
    node = make_node(tmp_path, ["7g.80gb@0"])
    node.inject("IN_USE", call=call, times=2)
    converged(node, entry(enabled=False), busy_timeout=600)
    assert [each.result for each in node.calls() if call in each.function] == ["IN_USE", "IN_USE", "SUCCESS"]


@pytest.mark.parametrize("call", ["CreateGpuInstance", "CreateComputeInstance"])
@pytest.mark.parametrize("found", [[], ["3g.40gb@0:1c"]], ids=["empty", "split"])
def test_a_passing_in_use_is_waited_out_when_creating(tmp_path, call, found):
    node = make_node(tmp_path, found)
    node.inject("IN_USE", call=call, times=2)
    converged(node, entry(placements=["1c.3g.40gb@0", "1c.3g.40gb@0", "3g.40gb@4"]), busy_timeout=600)
    assert [each.result for each in node.calls() if call in each.function][:3] == ["IN_USE", "IN_USE", "SUCCESS"]
    assert node.layout(0) == ["3g.40gb@0:1c,1c", "3g.40gb@4"]


def test_what_blocks_the_first_instance_is_named_and_can_be_paused(tmp_path):
    node = make_node(tmp_path, [], systemd=True)
    systemd.add_unit(node.root, "nvidia-dcgm")
    pid = node.hold(0, "nv-hostengine", service="nvidia-dcgm", channel=True)
    result = mig(node, entry(profiles={"7g.80gb": 1}), busy_timeout=0.1)
    assert (result["error"]["kind"], result["restored"]) == ("in_use", True)
    assert f"pid {pid} (nv-hostengine) of nvidia-dcgm.service" in result["msg"]

    converged(node, entry(profiles={"7g.80gb": 1}), pause_services=["nvidia-dcgm"])
    assert (node.layout(0), systemd.is_active(node.root, "nvidia-dcgm")) == (["7g.80gb@0"], True)


def test_a_lasting_in_use_ends_at_the_deadline_and_names_the_holders(tmp_path):
    node = make_node(tmp_path, ["7g.80gb@0"])
    before, pid = node.uuids(0), node.hold(0, "nv-hostengine")
    node.inject("IN_USE", call="Destroy", times=None)
    result = mig(node, entry(profiles={"1g.10gb": 7}), busy_timeout=0.2)
    assert result["error"]["kind"] == "in_use"
    assert f"pid {pid} (nv-hostengine)" in result["msg"]
    assert "`pause_services`" in result["msg"]
    assert node.uuids(0) == before
