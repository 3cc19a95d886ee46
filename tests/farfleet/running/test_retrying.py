"""Patterns in `cancel` and `retry`, running a workload again, and GPUs that hold replicas."""

from dataclasses import asdict, replace

import pytest
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile import stored_shares
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import patterns, service
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.specs import TaskSpec
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from farfleet.cli.main import cli
from farfleet.simulator import SimulatedNode
from tests.support.batches import NodeBatch

NAMES = ["a1", "a2", "a[1]", "A3", "b*"]


@pytest.fixture
def model():
    return "A30"


@pytest.fixture
def night(tmp_path, monkeypatch, model):
    """No runner is started, so each test runs the batch in its own process."""
    monkeypatch.setattr(service, "start", lambda *_, **__: None)
    monkeypatch.delenv("SUDO_USER", raising=False)
    with SimulatedNode.create(tmp_path / "node", gpus=[model], systemd=False).activate() as node:
        yield NodeBatch(node, tmp_path)


def command(*arguments):
    result = CliRunner().invoke(cli, arguments)
    return result.output + str(result.exception or "")


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        (["a?"], {"a1", "a2"}),
        (["a[1]"], {"a[1]"}),
        (["a[12]", "b*"], {"a1", "a2", "b*"}),
        (["*"], set(NAMES)),
        (["a", "[", "[z-a]", "a."], set()),
    ],
)
def test_a_name_wins_over_a_pattern(words, meant):
    assert patterns.meant(words, NAMES) == meant


def test_a_word_that_means_no_task_changes_nothing(night):
    night.hand_over([("4g.24gb@0", NAMES)])

    assert "no task matches 'c*'" in command("cancel", "a?", "c*")
    assert "there is no task 'a11'. Did you mean a1?" in command("cancel", "a2", "a11")
    assert set(night.statuses.values()) == {"queued"}
    assert command("cancel", "a?") == "Cancelled 2 tasks: a1, a2\n"
    assert command("retry", "*2") == "Queued 1 task: a2\n"


def test_a_finished_workload_runs_again_with_times_of_its_own_and_never_twice_at_once(night):
    first = night.run([("4g.24gb@0", ["a", "b"])], {"b": {"command": night.trace.command("b", "false")}})
    assert night.ask("batch", {"action": "retry", "again": True}, check_mode=True)["affected"] == ["a", "b"]
    assert night.tasks == first

    assert command("retry", "--again") == "Queued 2 tasks: a, b\n"
    assert night.status["actual_seconds"] is None and night.tasks["a"]["actual_end"] is None
    assert "its last run has not ended" in command("retry", "--again")
    assert night.act("retry", again=True)["error"]["kind"] == "refused"

    assert [task["attempts"] for task in night.run().values()] == [1, 1] and night.trace.started == ["a", "b"] * 2
    assert not night.hand_over([("4g.24gb@0", ["a", "b"])], {"b": {"command": night.trace.command("b", "false")}})[
        "changed"
    ]


@pytest.mark.parametrize(
    ("change", "cause"), [("taken", "GPU 0 belongs to mig now"), ("replaced", "has left the node")]
)
def test_running_again_names_a_gpu_that_the_workload_has_lost(night, change, cause):
    night.run([("4g.24gb@0", ["a"])])
    if change == "taken":
        night.ask("mig", {"gpus": [{"devices": "all", "profiles": {"2g.12gb": 2}}]}, allow=["takeover"])
    else:
        night.node.plug_in("A30", night.node.pci_address(0))

    assert cause in night.act("retry", again=True)["msg"] and night.statuses == {"a": "done"}


@pytest.mark.parametrize("model", ["A30", "L4"])
def test_a_gpu_that_holds_replicas_is_borrowed_only_with_takeover(night, tmp_path, monkeypatch, model):
    profile = "4g.24gb" if model == "A30" else "whole"
    monkeypatch.setattr(night, "_place", lambda *_: [night.node.gpu_uuid(0), profile, 0, 4])
    night.run([(profile, ["a"])])
    host = Host.local(read_only=False)
    (share,) = stored_shares.load(host)
    replica = replace(share.gpus[0].instances[0], tasks=(), service="embed")
    stored_shares.save(host, [replace(share, gpus=(replace(share.gpus[0], instances=(replica,)),))])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tasks.yml").write_text("version: 1\ntasks: [{name: t, command: 'true', seconds: {4g: 1}}]")
    trial = {"tasks": {"t": asdict(TaskSpec(("true",)))}, "profiles": {"t": [profile]}, "gpus": "all"}

    assert "holds replicas of embed" in night.act("profile", **trial)["msg"]
    assert "holds replicas of embed" in command("run", "0", "tasks.yml")
    assert "1 done" in command("run", "0", "tasks.yml", "--allow", "takeover")


def test_a_nightly_run_expects_a_guessed_task_to_take_as_long_as_it_last_did(night):
    night.run([("4g.24gb@0", ["a", "b"])], times={name: {"4g.24gb": 600, "2g.12gb": 900} for name in "ab"})
    batch = night.batch
    given = batch.estimates()
    guessed = replace(given, tasks={**given.tasks, "a": given.tasks["a"]._replace(is_guess=True)})
    batch.file("estimates").save(batch.store, guessed.to_json())
    took = night.tasks["a"]["actual_end"] - night.tasks["a"]["actual_start"]

    command("retry", "--again")

    learnt = batch.estimates().tasks
    assert learnt["a"].seconds["A30"] == pytest.approx({"4g.24gb": took, "2g.12gb": took * 1.5}, abs=0.005)
    assert learnt["b"] == given.tasks["b"] and night.status["expected_seconds"] < 700


def test_nothing_is_queued_again_while_the_tasks_are_not_on_file(night):
    night.run([("4g.24gb@0", ["a"])])
    (night.batch.folder / "tasks.json").unlink()

    assert "task 'a' is missing or damaged" in command("retry", "--again")
    assert night.statuses == {"a": "done"}


def test_a_retry_whose_runner_does_not_start_says_that_the_tasks_are_queued(night, monkeypatch):
    def fail(batch):
        raise service.not_running(batch, "did not start")

    night.run([("4g.24gb@0", ["a"])])
    monkeypatch.setattr(service, "start", fail)

    said = command("retry", "--again")

    assert "did not start" in said and "stay queued" in said and "restored" not in said
    assert night.statuses == {"a": "queued"}
