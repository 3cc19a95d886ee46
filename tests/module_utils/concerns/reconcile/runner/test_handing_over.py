"""What a node does with a share: the first time, again, changed, and beside other owners."""

import pytest

from farfleet.simulator import GpuSpec
from tests.support.batches import WORKLOAD, eventually

LAYOUT = [("2g.12gb@0", ["a", "b"])]


def actions(result):
    return [step["action"] for step in result["steps"]]


def test_check_mode_starts_and_stores_nothing(night):
    before = sorted(night.node.path("/var/lib").rglob("*"))

    result = night.hand_over(LAYOUT, start=True, check_mode=True)

    assert actions(result)[-3:] == ["hold_gpus", "queue_tasks", "start_batch"]
    assert result["batch"]["counts"]["queued"] == 2
    assert sorted(night.node.path("/var/lib").rglob("*")) == before and not night.node.calls()


@pytest.mark.parametrize(
    ("change", "again"),
    [
        ({}, []),
        ({"timeout": 99, "retries": 3}, []),
        ({"env": {"SEED": "2"}}, ["a"]),
        ({"dir": "/"}, ["a"]),
    ],
)
def test_a_finished_task_runs_again_only_if_what_it_does_has_changed(night, change, again):
    night.run(LAYOUT, {"a": {"env": {"SEED": "1"}}})

    result = night.hand_over(LAYOUT, {"a": {"env": {"SEED": "1"}, **change}})
    night.run()

    assert result["changed"] == bool(change) and night.trace.started == ["a", "b", *again]


def test_a_failed_task_stays_failed_until_it_changes(night):
    failing = {"command": night.trace.command("a", "false")}
    night.run(LAYOUT, {"a": failing})

    assert not night.hand_over(LAYOUT, {"a": failing}, start=True)["changed"]
    night.run(LAYOUT, {"a": {**failing, "timeout": 600}})

    assert night.trace.started == ["a", "b", "a"]


def test_a_finished_task_that_leaves_the_manifest_and_comes_back_is_not_repeated(night):
    for names in (["a"], ["b"], ["a", "b"]):
        night.run([("2g.12gb@0", names)])

    assert night.trace.started == ["a", "b"]


def test_a_running_batch_takes_a_new_plan(night):
    trace = night.trace
    first = {name: {"command": trace.command(name, gate="go")} for name in ("kept", "changed", "removed")}
    night.hand_over(
        [("1g.6gb@0", ["kept", "dropped"]), ("1g.6gb@1", ["changed"]), ("1g.6gb@2", ["removed"])], first, start=True
    )
    for name in first:
        trace.await_start(name)

    layout = [("1g.6gb@3", ["changed", "added"]), ("4g.24gb@0", ["wide"])]
    result = night.hand_over(layout, {"kept": first["kept"]}, earlier={"kept": "1g.6gb@0"}, start=True)
    eventually(lambda: "added" in trace.ended)

    assert actions(result) == ["store_plan", "queue_tasks"] and trace.started.count("changed") == 1
    trace.open("go")
    night.wait()
    assert sorted(trace.ended) == ["added", "changed", "changed", "kept", "removed", "wide"]
    assert night.node.layout(0) == []


def test_a_running_batch_owns_its_gpus_and_leaves_the_others_free(make):
    night = make(["A30", "A30"])
    tasks = {"a": {"command": night.trace.command("a", gate="a")}}
    night.hand_over(LAYOUT, tasks, start=True)
    night.trace.await_start("a")

    def mig(index):
        return night.ask("mig", {"gpus": [{"devices": [index], "profiles": {"4g.24gb": 1}}]}, allow=["takeover"])

    assert "whose batch is running on it" in mig(0)["msg"]
    assert mig(1)["changed"] and night.node.layout(1) == ["4g.24gb@0"]
    assert not night.ask("reconcile", {"share": None}, check_mode=True)["changed"]
    assert "farfleet cancel" in night.ask("reconcile", {"release": WORKLOAD})["msg"]
    night.trace.open("a")
    night.wait()
    assert not night.ask("reconcile", {"share": None}, check_mode=True)["changed"]


def test_absent_puts_back_what_was_found_and_forgets_the_tasks(make):
    night = make([GpuSpec("A30", layout=["1g.6gb@3"])])
    night.run(LAYOUT)
    assert night.node.layout(0) == []

    assert "forget_batch" in actions(night.ask("reconcile", {"release": WORKLOAD}))

    assert night.node.layout(0) == ["1g.6gb@3"] and night.act("status")["batches"] == []
    assert not night.ask("reconcile", {"release": WORKLOAD})["changed"]


def test_work_that_was_there_first_is_left_alone_or_refuses_the_batch(make):
    night = make([GpuSpec("A30", layout=["1g.6gb@0", "2g.12gb@2"])])
    pid, uuid = night.node.occupy(0, "2g.12gb@2"), night.node.uuids(0)["2g.12gb@2"]

    assert f"pid {pid}" in night.hand_over([("4g.24gb@0", ["a"])])["msg"]
    around = [("2g.12gb@2", []), *LAYOUT]
    assert "drain" in night.hand_over(around, policy={"scheduler": "slurm"})["msg"] and not night.node.calls()
    night.run(around)

    assert night.node.uuids(0) == {"2g.12gb@2": uuid} and night.trace.ended == ["a", "b"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"user": "no-such-user"}, "task 'a': this node has no user 'no-such-user'"),
        ({"dir": "/no/such/dir"}, "task 'a': there is no directory /no/such/dir"),
    ],
)
def test_a_task_that_cannot_run_is_refused_before_any_change(night, task, message):
    result = night.hand_over(LAYOUT, {"a": task}, start=True)

    assert (
        message in result["msg"]
        and not night.node.calls()
        and not night.node.path("/var/lib/farfleet/gpus.json").exists()
    )
