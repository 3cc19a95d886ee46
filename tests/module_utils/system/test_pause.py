import time

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.nvml_writer import Writer
from ansible_collections.farfleet.node.plugins.module_utils.system import pause
from ansible_collections.farfleet.node.plugins.module_utils.system.systemd import Systemd
from farfleet.simulator import GpuSpec, systemd

DCGM, EXPORTER = "nvidia-dcgm.service", "dcgm-exporter.service"
BEFORE, AFTER = ["7g.80gb@0"], ["3g.40gb@0", "3g.40gb@4"]
CHANGE = {"gpus": [{"devices": [0], "placements": AFTER}], "busy_timeout": 0.2}
PAUSING = {**CHANGE, "pause_services": ["nvidia-dcgm", EXPORTER]}


@pytest.fixture
def watched_node(start):
    """A card whose instances cannot be destroyed while DCGM runs, though no process is listed on them."""
    node = start(GpuSpec("H100-80GB", layout=BEFORE))
    for service in (DCGM, EXPORTER):
        systemd.add_unit(node.root, service)
    node.hold(0, "nv-hostengine", service="nvidia-dcgm")
    node.inject("IN_USE", call="Destroy", while_active="nvidia-dcgm")
    return node


@pytest.fixture
def node(watched_node, monkeypatch):
    """The same with no watcher, which would hide what a run does itself."""
    monkeypatch.setattr(Systemd, "run_transient", lambda *_, **__: None)
    return watched_node


def running(node):
    return [service for service in (DCGM, EXPORTER) if systemd.is_active(node.root, service)]


def test_an_unlisted_holder_is_named_and_left_alone(node):
    result = node.attempt("mig", **CHANGE)

    assert result["failed"] and "nv-hostengine" in result["msg"]
    assert sum(call.result == "IN_USE" for call in node.calls()) > 1
    assert (node.layout(), systemd.calls(node.root)) == (BEFORE, [])


def test_listed_services_are_paused_for_a_change_and_only_then(node):
    assert node.actions("mig", check=True, **PAUSING).count("pause_service") == 2
    assert systemd.calls(node.root) == []

    node.converge("mig", **PAUSING)
    assert node.actions("mig", **PAUSING) == []

    assert node.layout() == AFTER
    assert systemd.calls(node.root) == [f"stop {DCGM}", f"stop {EXPORTER}", f"start {EXPORTER}", f"start {DCGM}"]


def test_a_service_that_was_not_running_is_not_started_and_an_unknown_one_is_warned_of(node):
    systemd.stop(node.root, EXPORTER)

    result = node.converge("mig", **CHANGE, pause_services=[DCGM, EXPORTER, "nvsm"])

    assert running(node) == [DCGM]
    assert result["warnings"] == ["pause_services: this node has no systemd unit nvsm.service, so it is not paused."]


def test_a_refused_change_pauses_nothing(node):
    node.occupy(0, "7g.80gb@0")

    assert node.attempt("mig", **PAUSING)["error"]["kind"] == "refused"
    assert systemd.calls(node.root) == []


def test_they_stay_paused_while_a_failed_change_is_undone(node):
    node.inject("UNKNOWN", call="CreateGpuInstance", nth=2)

    assert node.attempt("mig", **PAUSING)["restored"]
    assert (node.layout(), running(node)) == (BEFORE, [DCGM, EXPORTER])


def test_they_resume_after_an_interrupt(node, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Writer, "destroy_instance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        node.attempt("mig", **PAUSING)

    assert running(node) == [DCGM, EXPORTER]


@pytest.mark.parametrize("failing", [("stop", EXPORTER), ("run", "")], ids=["a stop", "the watcher"])
def test_nothing_changes_if_pausing_fails(watched_node, failing):
    systemd.fail(watched_node.root, *failing)

    assert watched_node.attempt("mig", **PAUSING)["failed"]
    assert (watched_node.layout(), running(watched_node)) == (BEFORE, [DCGM, EXPORTER])


def test_a_service_that_does_not_start_fails_the_run_and_is_tried_again(node):
    systemd.fail(node.root, "start", EXPORTER, times=1)

    result = node.attempt("mig", **PAUSING)

    assert result["failed"] and result["changed"] and result["error"]["where"] == EXPORTER
    assert (node.layout(), running(node)) == (AFTER, [DCGM])
    assert node.actions("mig", **PAUSING) == ["resume_service"]
    assert running(node) == [DCGM, EXPORTER]


def test_both_failures_are_told_if_the_change_and_the_resuming_fail(node):
    node.inject("UNKNOWN", call="CreateGpuInstance")
    systemd.fail(node.root, "start", EXPORTER)

    result = node.attempt("mig", **PAUSING)

    assert result["error"]["where"] == "GPU 0" and f"{EXPORTER}: stopped for a GPU change" in result["msg"]


def test_the_watcher_resumes_them_after_a_kill(watched_node):
    watched_node.inject("KILL", call="CreateGpuInstance")

    watched_node.killed_in("mig", **PAUSING)

    deadline = time.monotonic() + 60
    while watched_node.path(pause.RECORD.path).exists():
        assert time.monotonic() < deadline, systemd.journal(watched_node.root)
        time.sleep(0.05)
    assert watched_node.layout() == []
    assert running(watched_node) == [DCGM, EXPORTER]


@pytest.mark.parametrize("following", [PAUSING, CHANGE, {"state": "absent"}], ids=["same", "unlisted", "absent"])
def test_the_next_run_resumes_them_if_the_watcher_died_too(node, following):
    node.inject("KILL", call="CreateGpuInstance")
    node.killed_in("mig", **PAUSING)
    assert running(node) == []

    assert node.actions("mig", check=True, **following).count("resume_service") == 2
    assert running(node) == []
    node.converge("mig", **following)

    assert running(node) == [DCGM, EXPORTER]
    assert node.actions("mig", **following) == []


def test_a_run_with_nothing_else_to_do_resumes_them_unless_they_are_gone(node):
    node.converge("mig", **PAUSING)
    systemd.stop(node.root, DCGM)
    pause.RECORD.save(node.host, {"units": [DCGM, "uninstalled.service"]})

    assert node.actions("mig", **CHANGE) == ["resume_service"] * 2
    assert running(node) == [DCGM, EXPORTER]
    assert node.actions("mig", **CHANGE) == []


def test_after_a_reboot_systemd_decides_what_runs(node):
    node.inject("KILL", call="CreateGpuInstance")
    node.killed_in("mig", **PAUSING)
    systemd.set_enabled(node.root, EXPORTER, False)
    node.reboot()

    node.converge("mig", **PAUSING)

    assert running(node) == [DCGM]


def test_a_service_that_would_go_down_unlisted_is_named_first(node):
    systemd.add_unit(node.root, EXPORTER, text=f"[Unit]\nRequires={DCGM}\n")

    result = node.attempt("mig", **CHANGE, pause_services=[DCGM])
    assert f"would also stop {EXPORTER}" in result["msg"]
    assert systemd.calls(node.root) == []

    node.converge("mig", **PAUSING)
    assert running(node) == [DCGM, EXPORTER]


@pytest.mark.parametrize("name", ["", "nvidia-*", "--all", "dcgm exporter", "dcgm\n", "../dcgm", "a" * 300])
def test_only_a_whole_unit_name_is_taken(node, name):
    result = node.attempt("mig", **CHANGE, pause_services=[name])

    assert result["error"]["kind"] == "invalid_input" and repr(name) in result["msg"]
    assert systemd.calls(node.root, queries=True) == []
