"""`farfleet run` when its connection drops, its disk fills, or its cards change; and `retry` after it."""

import errno
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.journal import Journal
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from tests.support.batches import eventually, is_running, kill_batches
from tests.support.commands import FOUND, farfleet, in_background, log, manifest, owners, untouched

SECRET = "correct horse battery"


def task(trace, name, *body, size="4g", **more):
    return {"name": name, "seconds": {size: 1}, "command": trace.command(name, *body), **more}


@pytest.fixture
def three(trace):
    """They run in turn, and the second goes on until its gate is opened."""
    return manifest(task(trace, "a"), task(trace, "b", "true", "b", env={"TOKEN": SECRET}), task(trace, "c"))


def kill_at(trace, name, *arguments):
    with in_background("run", *arguments) as process:
        trace.await_start(name)
        process.kill()


def has_secret(node):
    return any(SECRET.encode() in path.read_bytes() for path in node.root.rglob("*") if path.is_file())


def statuses():
    batches = json.loads(farfleet("status", "--json").stdout)["batches"]
    return {each["name"]: each["status"] for batch in batches for each in batch["tasks"]}


def test_a_hangup_ends_no_task_and_the_same_command_resumes_once(node, trace, three):
    with in_background("run", "1", three) as process:
        pid = trace.await_start("b")
        process.send_signal(signal.SIGHUP)
        assert process.wait(120) == 1 and is_running(pid) and not has_secret(node)
    trace.open("b")
    # Nobody has come back, yet the GPU is not kept.
    eventually(lambda: untouched(node))

    assert "2 of 3 tasks are not repeated" in farfleet("run", 1, three).stdout
    assert sorted(trace.started) == ["a", "b", "c"] and untouched(node)

    farfleet("run", 1, three)
    assert sorted(trace.ended) == sorted("abc" * 2)


def test_a_run_whose_pipe_was_closed_goes_on_and_is_not_repeated_unseen(node, trace, three):
    trace.open("b")
    with in_background("run", "1", three, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.wait(120), process.stderr.read()) == (0, b"")

    assert "3 done" in farfleet("run", 1, three).stdout
    assert sorted(trace.started) == ["a", "b", "c"] and untouched(node)


def test_a_full_disk_neither_ends_nor_repeats_a_running_task(node, trace, monkeypatch):
    quick = task(trace, "quick", f"until grep -q slow {trace.path}; do sleep 0.05; done", size="2g")
    tasks, append = manifest(quick, task(trace, "slow", "true", "slow", size="2g")), Journal.append

    def append_until_a_task_ends(journal, event):
        if event["event"] == "end":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(journal.path))
        append(journal, event)

    with monkeypatch.context() as full:
        full.setattr(Journal, "append", append_until_a_task_ends)
        stopped = farfleet("run", 1, tasks, fails=True)
    assert "journal.jsonl: No space left on device" in stopped.text and "as it was found" not in stopped.text
    assert is_running(trace.await_start("slow"))
    trace.open("slow")

    farfleet("run", 1, tasks)

    assert sorted(trace.started) == sorted(trace.ended) == ["quick", "slow"] and untouched(node)


def test_a_killed_run_goes_by_uuid_when_a_reboot_has_renumbered_the_cards(node, trace, three):
    first, declared = node.gpu_uuid(0), {"gpus": [{"devices": [node.gpu_uuid(1)], "profiles": {"2g.12gb": 2}}]}
    with node.activate():
        agent.handle(Request("mig", declared), check_mode=False)
    kill_at(trace, "b", "0", three)
    kill_batches(node)
    node.rearrange([1, 0, 2])
    trace.open("b")
    node.clear_calls()

    assert "it belongs to mig" in farfleet("run", 0, three, fails=True).text and not node.calls()
    farfleet("run", first, three)

    assert sorted(trace.started) == ["a", "b", "b", "c"] and node.mode(1) == (False, False)
    assert owners(node) == {node.gpu_uuid(0): "mig"} and node.layout(0) == ["2g.12gb@0", "2g.12gb@2"]


def test_a_killed_run_moves_to_the_card_that_has_replaced_its_own(node, trace, three):
    kill_at(trace, "b", "0", three)
    kill_batches(node)
    node.plug_in("A30", node.pci_address(0))
    trace.open("b")

    resumed = farfleet("run", 0, three)

    assert sorted(trace.started) == ["a", "b", "b", "c"] and untouched(node)
    assert resumed.stdout.count("as it was found") == 1


def test_a_dead_card_keeps_its_loan_and_holds_up_neither_the_tasks_nor_the_other_card(node, trace, three):
    dead = node.gpu_uuid(0)
    kill_at(trace, "b", "0,1", three)
    assert "still has tasks running" in farfleet("run", 1 - on_gpu("b"), three, fails=True).text
    kill_batches(node)
    node.lose(0)
    trace.open("b")

    assert "A GPU was not given back" in farfleet("run", 1, three).stderr
    assert set(statuses().values()) == {"done"} and node.layout(1) == FOUND and list(owners(node)) == [dead]

    node.reboot()
    farfleet("cancel")
    assert node.mode(0) == (False, False) and not owners(node)


def on_gpu(name):
    (batch,) = json.loads(farfleet("status", "--json").stdout)["batches"]
    return next(each["gpu"] for each in batch["tasks"] if each["name"] == name)


def test_a_loan_does_not_reach_a_card_that_has_found_another_owner(node, trace, three):
    kill_at(trace, "b", "0", three)
    kill_batches(node)
    node.path("/var/lib/farfleet/gpus.json").unlink()
    with node.activate():
        agent.handle(Request("mig", {"gpus": [{"devices": [0], "profiles": {"2g.12gb": 2}}]}), check_mode=False)
    node.clear_calls()

    assert "it belongs to mig" in farfleet("run", 0, three, fails=True).text
    farfleet("cancel")

    assert not node.calls() and owners(node) == {node.gpu_uuid(0): "mig"}


def test_a_damaged_loan_costs_only_its_own_card_and_does_not_lock_it_for_good(node, trace, three):
    kill_at(trace, "b", "0", three)
    kill_batches(node)
    trace.open("b")
    (loan,) = node.root.rglob("loan.json")
    loan.write_text("{")

    assert "loan.json" in farfleet("run", 0, three, fails=True).text
    farfleet("run", 2, three)
    loan.unlink()
    farfleet("cancel")

    with node.activate():
        taken = Request(
            "mig", {"gpus": [{"devices": [0], "mig_enabled": False}]}, Policy.from_json({"allow": ["takeover"]})
        )
        assert agent.handle(taken, check_mode=False)["changed"] and owners(node) == {node.gpu_uuid(0): "mig"}


def test_cancelling_one_task_of_a_killed_run_ends_it_and_leaves_the_rest_to_resume(node, trace, three):
    kill_at(trace, "b", "2", three)

    farfleet("cancel", "[b]")

    assert not is_running(trace.await_start("b"))
    assert "1 of 3 tasks did not succeed" in farfleet("run", 2, three, fails=True).text
    assert trace.started == ["a", "b", "c"]


def test_retry_runs_only_what_failed_and_no_env_value_is_ever_on_disk(node, trace, tmp_path, monkeypatch):
    needy = [task(trace, name, "echo $TOKEN; test -e mended", env={"TOKEN": SECRET}) for name in ("x-1", "x-2", "y")]
    untimed = {"name": "untimed", "memory_gb": 20, "command": trace.command("untimed", "test -e mended")}
    farfleet("run", 1, manifest(task(trace, "good"), untimed, *needy), fails=True)
    assert not has_secret(node)
    # Neither an edit of a finished task nor a new task is a reason to run it.
    manifest(task(trace, "good", "echo edited"), untimed, task(trace, "new"), *needy)
    Path("mended").touch()
    trace.path.unlink()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/node").symlink_to(tmp_path / "node")
    monkeypatch.chdir(tmp_path / "elsewhere")

    farfleet("retry", "x-*")
    assert sorted(trace.ended) == ["x-1", "x-2"]
    assert statuses() == {"good": "done", "x-1": "done", "x-2": "done", "y": "failed", "untimed": "failed"}
    farfleet("retry")

    assert sorted(trace.started) == ["untimed", "x-1", "x-2", "y"] and set(statuses().values()) == {"done"}
    assert "nothing to retry" in farfleet("retry").stderr and "nothing to retry" in farfleet("retry", "--again").stderr
    monkeypatch.chdir(tmp_path)
    assert log("y") == f"{SECRET}\n" * 2 and not has_secret(node) and untouched(node)


def test_retry_says_what_has_gone_since_the_run(node, trace):
    tasks = manifest(task(trace, "a", "false"))
    farfleet("run", 0, tasks, fails=True)
    with node.activate():
        agent.handle(Request("mig", {"gpus": [{"devices": [0], "profiles": {"2g.12gb": 2}}]}), check_mode=False)
    assert "it belongs to mig" in farfleet("retry", fails=True).text

    Path(tasks).unlink()
    assert "tasks.yml" in farfleet("retry", fails=True).text
    node.plug_in("A30", node.pci_address(0))
    assert "has left the node" in farfleet("retry", fails=True).text and trace.started == ["a"]


def test_retry_hands_a_failed_task_back_to_a_command_that_is_still_at_work(node, trace):
    tasks = manifest(task(trace, "a", "test -e mended"), task(trace, "b", "true", "b"))
    with in_background("run", "2", tasks) as process:
        trace.await_start("b")
        Path("mended").touch()

        assert farfleet("retry").stdout == "Queued 1 task: a\n"

        trace.open("b")
        assert process.wait(120) == 0 and sorted(trace.started) == ["a", "a", "b"]
