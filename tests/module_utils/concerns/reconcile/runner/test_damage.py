"""A damaged journal is never taken for a shorter one, and costs only its own workload."""

import json
import shutil

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import batches
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.transport.survey import SurveyRequest
from farfleet.simulator import systemd
from tests.support.batches import NodeBatch, eventually, fork_runners, is_running, kill
from tests.support.damage import DAMAGE, without_each_value

LAYOUT = [("2g.12gb@0", ["a", "b"])]


@pytest.fixture
def night(night, monkeypatch):
    fork_runners(monkeypatch)
    return night


def as_read():
    (batch,) = batches(Host.local(read_only=True), with_damaged=True)
    report = batch.report(charts=True)
    return str(batch.damage) if batch.damage else {task.name: task.status for task in report.tasks}


def test_a_journal_that_is_cut_anywhere_is_named(night):
    night.run(LAYOUT)
    path = night.batch.folder / "journal.jsonl"
    whole = path.read_bytes()
    ends = [at + 1 for at, byte in enumerate(whole) if byte == ord("\n")]

    for length in sorted({0, 1, *ends[:-1], *(end - 1 for end in ends), *range(0, len(whole), 97)}):
        path.write_bytes(whole[:length])
        assert as_read().startswith(f"{path}: the journal is cut off"), length
    for damage in DAMAGE:
        damage(path)
        assert as_read().startswith(str(path))

    first_end = whole.index(b"\n", whole.index(b'"event": "end"')) + 1
    path.write_bytes(whole[:first_end])
    assert f"delete {path.with_suffix('.length')};" in night.hand_over(LAYOUT)["msg"]
    path.with_suffix(".length").unlink()
    night.run(LAYOUT)
    assert night.trace.started == ["a", "b", "b"]


def test_a_null_or_missing_field_of_a_journal_is_named_or_does_not_matter(night):
    tasks = {"b": {"command": ["false"]}}
    night.run([("2g.12gb@0", ["a"])])
    night.run(LAYOUT, tasks)
    path = night.batch.folder / "journal.jsonl"
    # As an earlier release left it.
    path.with_suffix(".length").unlink()
    lines = path.read_text().splitlines()

    for at, line in enumerate(lines):
        for fields in without_each_value(json.loads(line)):
            path.write_text("\n".join([*lines[:at], json.dumps(fields), *lines[at + 1 :], ""]))
            found = as_read()
            assert found == {"a": "done", "b": "failed"} or found.startswith(f"{path}:"), fields


@pytest.mark.parametrize("damage", [DAMAGE[1], DAMAGE[3], DAMAGE[5]], ids=["empty", "no fields", "missing"])
def test_a_task_whose_outcome_is_damaged_is_not_repeated(night, damage):
    night.hand_over(LAYOUT, {"a": {"command": night.trace.command("a", gate="a")}}, start=True)
    night.trace.await_start("a")
    kill(night.batch.progress.runner)
    night.trace.open("a")
    eventually(lambda: not night.batch.live_attempts())
    (path,) = night.batch.folder.glob("attempt-*")

    damage(path)

    assert night.run()["a"]["reason"] == f"may have ended, but {path} is damaged"
    assert (night.statuses, night.trace.started) == ({"a": "failed", "b": "done"}, ["a", "b"])


def test_a_damaged_workload_costs_only_itself(make, tmp_path):
    night = make(["A30", "A30"], systemd=True)
    trace, bad = night.trace, NodeBatch(night.node, tmp_path, "bad/one")
    bad.hand_over({1: [("4g.24gb@0", ["x"])]})
    night.hand_over(LAYOUT, {"a": {"command": trace.command("a", gate="a")}})
    path = bad.batch.folder / "journal.jsonl"
    path.write_text(path.read_text().replace('"status": "queued"', '"status": null'))
    named = f"{path}:1: this line of the journal is damaged (`records.x.status` is null)"

    states = {each["workload"]: (each["state"], each["problems"]) for each in night.ask("batch", {})["batches"]}
    assert states["night"] == ("stalled", []) and states["bad/one"][0] == "damaged" and named in states["bad/one"][1][0]
    asked = [Request("pool_member", {"nonce": "n"}), Request("reconcile", {"share": None})]
    surveyed = agent.survey(SurveyRequest(asked))
    assert not any(each.failure for each in surveyed.previews.values()) and named in "".join(surveyed.leftovers)

    night.node.reboot()
    trace.await_start("a")
    assert named in systemd.journal(night.node.root)
    assert night.ask("batch", {"action": "cancel", "tasks": ["a", "b"]})["affected"][:1] == ["a"]
    trace.open("a")
    assert "a" in night.ask("batch", {"action": "retry"})["affected"]
    assert not night.ask("batch", {"action": "start"}).get("failed")
    night.wait()
    assert named in bad.act("start")["msg"] and named in bad.act("retry")["msg"]
    assert night.statuses == {"a": "done", "b": "done"}


@pytest.mark.parametrize("remedy", ["delete", "absent"])
def test_the_tasks_of_a_journal_that_is_lost_under_its_runner_can_be_ended_and_run_again(night, remedy):
    tasks = {"a": {"command": night.trace.command("a", gate="a")}}
    night.hand_over(LAYOUT, tasks, start=True)
    pid, batch = night.trace.await_start("a"), night.batch
    path = batch.folder / "journal.jsonl"
    with path.open("r+b") as file:
        file.seek(200)
        file.write(bytes(20))

    eventually(lambda: not batch.has_runner)
    assert "farfleet cancel" in night.ask("reconcile", {"release": "night"})["msg"]
    assert f"delete {batch.folder}" in night.act("cancel")["msg"] and not is_running(pid)
    if remedy == "delete":
        shutil.rmtree(batch.folder)
    else:
        assert night.ask("reconcile", {"release": "night"})["changed"] and night.node.layout(0) == []
    night.trace.open("a")

    night.run([("4g.24gb@0", ["a", "b"])], tasks)
    assert night.trace.ended == ["a", "b"] and night.node.layout(0) == []


def test_a_batch_goes_on_when_the_record_of_its_gpus_is_moved_aside(night):
    tasks = {"a": {"command": night.trace.command("a", gate="a")}}
    night.hand_over(LAYOUT, tasks, start=True)
    night.node.occupy(0, "2g.12gb@0", pid=night.trace.await_start("a"))
    night.node.path("/var/lib/farfleet/gpus.json").unlink()

    assert night.hand_over(LAYOUT, tasks, start=True).get("msg") is None

    night.trace.open("a")
    night.wait()
    assert night.trace.started == night.trace.ended == ["a", "b"]


def test_cancel_frees_the_gpu_of_a_batch_that_was_deleted(night):
    mig = {"gpus": [{"devices": [0], "profiles": {"4g.24gb": 1}}]}
    night.hand_over(LAYOUT)
    shutil.rmtree(night.batch.folder)
    assert "farfleet cancel" in night.ask("mig", mig, allow=["takeover"])["msg"]

    assert night.ask("batch", {"action": "cancel"})["changed"]

    assert night.ask("mig", mig, allow=["takeover"])["changed"] and night.node.layout(0) == ["4g.24gb@0"]


def test_a_copy_of_a_batchs_folder_is_no_batch_and_a_long_name_is_found(night, tmp_path):
    long = NodeBatch(night.node, tmp_path, "é" * 150)
    long.hand_over(LAYOUT)
    shutil.copytree(long.batch.folder, long.batch.folder.with_name("backup"))

    assert [each["workload"] for each in night.ask("batch", {})["batches"]] == [long.workload]
