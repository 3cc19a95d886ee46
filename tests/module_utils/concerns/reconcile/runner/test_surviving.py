"""Kills, reboots and full disks lose nothing and repeat nothing."""

import errno
import json
import os
import resource
import signal
from contextlib import contextmanager
from itertools import count

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import events, journal, service
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.nvml import NoDriver
from farfleet.simulator import SimulatedNode, systemd
from tests.support.batches import NodeBatch, eventually, is_running, kill, kill_batches

LAYOUT = [("4g.24gb@0", ["a"]), ("2g.12gb@0", ["b"]), ("2g.12gb@2", ["c"])]
DONE = dict.fromkeys("abc", "done")


def run_until_killed(night, write, torn):
    """Run the batch in a child that gets SIGKILL at a journal write. Return whether it came that far."""
    child = os.fork()
    if child == 0:
        append, writes = journal.Journal.append, count(1)

        def deadly(self, event):
            if next(writes) != write:
                return append(self, event)
            append(self, event)
            if torn:
                os.truncate(self.path, self.path.stat().st_size - 9)
            os.kill(os.getpid(), signal.SIGKILL)

        status = 1
        try:
            journal.Journal.append = deadly
            service.run(night.batch)
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


@pytest.mark.slow
@pytest.mark.parametrize("torn", [True, False], ids=["halfway", "just-after"])
def test_sigkill_at_every_journal_write_in_turn(tmp_path, torn):
    for write in count(1):
        folder = tmp_path / str(write)
        with SimulatedNode.create(folder / "node", gpus=["A30"], systemd=False).activate() as node:
            night = NodeBatch(node, folder)
            night.hand_over(LAYOUT)
            was_killed = run_until_killed(night, write, torn)

            night.hand_over(LAYOUT)
            night.run()

            assert (sorted(night.trace.started), night.statuses) == (["a", "b", "c"], DONE), write
            assert node.layout(0) == [] and not night.batch.held_gpus(), write
            assert not night.hand_over(LAYOUT, start=True)["changed"], write
        if not was_killed:
            break
    assert write > 15


def test_a_kill_halfway_through_making_an_instance(night):
    night.hand_over(LAYOUT)
    night.node.inject("KILL", call="CreateComputeInstance")
    assert run_until_killed(night, write=0, torn=False) and night.node.layout(0) == ["4g.24gb@0:"]

    night.run()

    assert night.statuses == DONE and night.node.layout(0) == []


@pytest.fixture
def gated(night):
    """The runner is a process of its own, and b and c are running."""
    trace = night.trace
    night.specs = {"b": {"command": trace.command("b", gate="b")}, "c": {"command": trace.command("c", "false", "c")}}
    night.hand_over(LAYOUT, night.specs, start=True)
    night.pids = {name: trace.await_start(name) for name in "bc"}
    return night


def test_tasks_outlive_the_runner_and_the_next_one_adopts_them(gated):
    kill(gated.batch.progress.runner)
    gated.trace.open("c")
    eventually(lambda: gated.statuses["c"] == "failed")
    assert gated.status["state"] == "stalled" and is_running(gated.pids["b"])

    resumed = gated.hand_over(LAYOUT, gated.specs, start=True)
    gated.trace.open("b")

    assert [step["summary"] for step in resumed["steps"]] == ["resume the batch"]
    assert gated.wait()["c"]["exit_code"] == 1 and gated.statuses == {**DONE, "c": "failed"}
    assert sorted(gated.trace.started) == ["a", "b", "c"] and gated.node.layout(0) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_task_that_loses_its_supervisor_is_ended_and_runs_again_without_using_a_retry(gated, number):
    os.kill(gated.batch.progress.running["b"].supervisor.pid, number)

    gated.trace.await_start("b", times=2)

    assert not is_running(gated.pids["b"])
    gated.trace.open("b")
    eventually(lambda: gated.statuses["b"] == "done")
    assert gated.trace.ended.count("b") == 1


def test_boot_resumes_the_batch_with_its_environment(make):
    night = make(["H100-80GB"], systemd=True)
    trace, layout = night.trace, [("7g.80gb@0", ["a"]), ("3g.40gb@4", ["b", "c"])]
    tasks = {"b": {"command": trace.command("b", '[ "$TOKEN" = hunter2 ]', gate="b"), "env": {"TOKEN": "hunter2"}}}
    night.hand_over(layout, tasks, start=True)
    trace.await_start("b")
    kill_batches(night.node)
    trace.open("b")

    assert night.node.reboot() == []

    night.wait()
    assert night.statuses == DONE and trace.started == ["a", "b", "b", "c"]
    assert night.node.layout(0) == [] and "resume the batch" in systemd.journal(night.node.root)
    assert not night.hand_over(layout, tasks, start=True)["changed"]


def test_a_driver_that_is_late_after_a_reboot_fails_no_task(make):
    night = make(["H100-80GB"])
    night.hand_over([("7g.80gb@0", ["a"])])
    night.node.reboot()
    assert night.node.mode(0) == (False, False)
    night.node.configure(driver="not_loaded")

    with pytest.raises(NoDriver):
        night.run()
    night.node.configure(driver="loaded")

    assert night.run()["a"]["status"] == "done"


@contextmanager
def room_for(size):
    """The kernel writes up to this size of a file and then fails, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_the_journal_stays_whole_when_an_event_does_not_fit(night):
    night.hand_over(LAYOUT)
    batch = night.batch
    path = batch.folder / "journal.jsonl"
    before, progress = path.read_bytes(), batch.progress

    with pytest.raises(OSError) as raised, batch.locked(), room_for(len(before) + 10):
        batch.record(events.TasksCancelled(["a"]))

    assert raised.value.filename == str(path) and path.read_bytes() == before
    # Reading it again from the start would tell its listeners of every event twice.
    assert batch.refresh() is progress
    assert night.run() and night.statuses == DONE


def test_a_full_disk_is_a_clear_error_and_the_batch_carries_on_afterwards(gated, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    kill(gated.batch.progress.runner)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", full)
        patch.setattr(os, "fsync", full)
        results = [gated.act("start"), gated.hand_over([*LAYOUT, ("1g.6gb@0", ["d"])], gated.specs)]

    for result in results:
        assert "No space left on device" in result["msg"] and "/var/lib/farfleet/" in result["msg"]
    gated.trace.open("b")
    gated.trace.open("c")
    gated.run()
    assert sorted(gated.trace.started) == ["a", "b", "c"]


def test_an_event_only_adds_its_own_line(night):
    night.hand_over([("1g.6gb@0", [f"t{number}" for number in range(300)])])
    batch = night.batch
    path = batch.folder / "journal.jsonl"
    before = path.read_bytes()

    with batch.locked():
        batch.record(events.TasksCancelled(["t1"]))

    assert path.read_bytes().startswith(before) and path.stat().st_size - len(before) < 100


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: [json.dumps({**json.loads(lines[0]), "version": 2})], "version 2 comes from a newer farfleet"),
        (lambda lines: [lines[0], "garbage", *lines[1:]], "journal.jsonl:2: this line of the journal is damaged"),
    ],
)
def test_a_journal_that_cannot_be_read_is_never_taken_for_an_empty_one(night, edit, message):
    night.hand_over(LAYOUT)
    path = night.batch.folder / "journal.jsonl"
    whole = path.read_text()
    path.write_text("\n".join(edit(whole.splitlines())) + "\n")

    result = night.hand_over(LAYOUT, start=True)

    path.write_text(whole)
    assert message in result["msg"] and not night.trace.started
