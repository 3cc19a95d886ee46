"""With its tasks' times on every size, the runner departs from a plan that no longer holds."""

import gc
from dataclasses import replace

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile import timed
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import cards, loop, steering
from tests.support.batches import eventually, fork_runners

SMALL, ANY = {"1g.6gb": 0.1}, {"1g.6gb": 0.2, "2g.12gb": 0.15, "4g.24gb": 0.1}


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    fork_runners(monkeypatch)
    monkeypatch.setattr(loop, "RETRY_PAUSE", 0.0)


def gated(night, name):
    return {name: {"command": night.trace.command(name, gate=name)}}


def test_tasks_behind_one_that_hangs_take_idle_slices_and_every_view_says_where_they_ran(make):
    night = make(["A30", "A30"])
    layout = {0: [("1g.6gb@0", ["hung", "a"]), ("4g.24gb@0", ["b"])], 1: [("1g.6gb@0", ["c"])]}
    times = {"hung": SMALL, "a": SMALL, "b": {"4g.24gb": 0.1}, "c": SMALL}
    night.hand_over(layout, gated(night, "hung"), times=times, start=True)

    eventually(lambda: night.status["counts"]["done"] == 3 and night.tasks["hung"]["overdue"])

    status, tasks = night.status, night.tasks
    assert [name for name, task in tasks.items() if task["overdue"]] == ["hung"]
    assert status["expected_seconds"] > status["actual_seconds"] + 0.3
    assert (tasks["b"]["gpu"], tasks["b"]["placement"]) == (1, "4g.24gb@0")
    assert {name: task["uuid"] for name, task in tasks.items()} == {line[1]: line[2] for line in night.trace.lines}
    assert "b" in [run["name"] for instance in status["actual"][1]["instances"] for run in instance["tasks"]]
    assert timed._member_batch(night.batch).tasks["b"].place.gpu == night.node.gpu_uuid(1)
    night.trace.open("hung")
    night.wait()
    assert sorted(night.trace.started) == ["a", "b", "c", "hung"] and night.status["expected_seconds"] is None
    assert night.node.layout(0) == night.node.layout(1) == []


def test_a_retried_task_is_placed_anew_once_its_size_is_ruled_out(night):
    tasks = {"a": {"command": night.trace.command("a", f"[ -e {night.trace.folder}/gate-mended ]")}}
    night.run([("1g.6gb@0", ["a"])], tasks, times={"a": ANY})
    # The second edit changes nothing in the plan.
    for work, times in enumerate([ANY, {"2g.12gb": 0.1}]):
        assert night.hand_over([], tasks, earlier={"a": "1g.6gb@0"}, times={"a": times}, work=str(work))["changed"]
    night.trace.open("mended")

    night.act("retry")

    task = night.wait()["a"]
    assert (task["status"], task["placement"].partition("@")[0]) == ("done", "2g.12gb")


def test_better_estimates_alone_are_no_change(night):
    layout = [("1g.6gb@0", ["a"])]
    night.run(layout)

    assert not night.hand_over(layout, times={"a": ANY})["changed"]


def test_a_task_goes_elsewhere_if_its_instance_cannot_be_made_and_fails_if_it_can_use_no_other(night):
    night.hand_over([("4g.24gb@0", ["a", "big"])], times={"a": {**ANY, "4g.24gb": 0.01}, "big": {"4g.24gb": 0.1}})
    night.node.inject("UNKNOWN", call="CreateComputeInstance", times=3)

    tasks = night.run()

    assert night.statuses == {"a": "done", "big": "failed"} and night.node.layout(0) == []
    assert "NVML could not create 4g.24gb@0" in tasks["big"]["reason"]


def test_the_tasks_of_a_dead_card_run_on_another(make):
    night = make(["A30", "A30"])
    night.hand_over({0: [("4g.24gb@0", ["a"])], 1: [("4g.24gb@0", ["b"])]}, times={"a": ANY, "b": ANY})
    night.node.lose(0)

    tasks = night.run()

    assert {(task["status"], task["gpu"]) for task in tasks.values()} == {("done", 1)}
    assert "GPU 0" in night.status["problems"][0]


def test_a_card_that_dies_under_a_task_gets_no_more(make):
    night = make(["A30", "A30"])
    layout = {0: [("4g.24gb@0", ["victim", "a", "b"])], 1: [("4g.24gb@0", ["other"])]}
    tasks = {"victim": {"command": night.trace.command("victim", "false", gate="victim")}, **gated(night, "other")}
    night.hand_over(layout, tasks, times={name: {"4g.24gb": 600} for name in ("victim", "a", "b", "other")}, start=True)
    night.trace.await_start("victim")
    night.node.lose(0)
    night.trace.open("victim")
    eventually(lambda: night.statuses["victim"] == "failed")

    night.trace.open("other")

    assert [(night.wait()[name]["status"], night.tasks[name]["gpu"]) for name in "ab"] == [("done", 1)] * 2


def test_instances_that_are_not_the_batch_s_are_neither_used_nor_destroyed(night):
    names = list("abcd")
    night.node.set_mode(0, True)
    night.node.set_layout(0, ["1g.6gb@0"])
    night.hand_over([("1g.6gb@0", []), ("2g.12gb@2", names)], times=dict.fromkeys(names, ANY))
    night.node.set_layout(0, ["1g.6gb@0", "1g.6gb@3"])
    before = night.node.uuids(0)

    tasks = night.run()

    assert {task["placement"] for task in tasks.values()} <= {"1g.6gb@1", "1g.6gb@2"}
    assert sorted(night.trace.ended) == names and night.node.uuids(0) == before


@pytest.mark.parametrize("times", [None, {"a": {"4g.24gb": 0.1}}])
def test_a_task_whose_place_a_service_has_taken_fails_and_leaves_the_service_alone(night, times):
    night.node.set_mode(0, True)
    night.node.set_layout(0, ["1g.6gb@0"])
    before = night.node.uuids(0)

    tasks = night.run([("1g.6gb@0", [])], earlier={"a": "4g.24gb@0"}, times=times)

    assert "a service or other work keeps its slices" in tasks["a"]["reason"] and night.node.uuids(0) == before


def test_a_plan_may_spell_a_profile_as_the_driver_does_not(make):
    night = make(["H100-80GB"])
    night.hand_over([("7g.80gb@0", ["a"])], times={"a": {"7g.80gb": 0.1}})
    for name in ("journal.jsonl", "estimates.json"):
        path = night.batch.folder / name
        path.write_text(path.read_text().replace("7g.80gb", "7g.79gb"))

    task = night.run()["a"]

    assert (task["placement"], task["status"], task["reason"]) == ("7g.80gb@0", "done", None)


@pytest.mark.parametrize(
    "damage", ["", '{"version": 1, "tasks": {"a": {"seconds": {"A30": {"1g.6gb": "x"}}}}, "sizes": {}}']
)
def test_with_damaged_estimates_the_plan_is_followed(night, damage):
    night.hand_over([("2g.12gb@2", ["a"])], times={"a": SMALL})
    (night.batch.folder / "estimates.json").write_text(damage)

    assert night.run()["a"]["placement"] == "2g.12gb@2" and night.statuses == {"a": "done"}


def test_a_guessed_task_that_fails_is_tried_again_on_more_memory(night):
    times = {"a": {"1g.6gb": 0.1, "2g.12gb": 0.2, "4g.24gb": 0.4}}
    night.hand_over([("1g.6gb@0", ["a"])], {"a": {"command": ["false"], "retries": 3}}, times=times)
    estimates = night.batch.estimates()
    guessed = replace(estimates, tasks={"a": estimates.tasks["a"]._replace(is_guess=True)})
    night.batch.file("estimates").save(night.batch.store, guessed.to_json())

    night.run()

    assert [each.place.span for each in night.batch.progress.attempts] == [1, 2, 4, 4]


def test_tasks_that_arrive_while_one_is_overdue_do_not_wait_behind_it(night):
    names = list("abcdefgh")
    night.hand_over([("1g.6gb@0", ["hung"])], gated(night, "hung"), times={"hung": SMALL}, start=True)
    eventually(lambda: night.tasks["hung"]["overdue"])

    times = dict.fromkeys(names, SMALL)
    night.hand_over([("1g.6gb@0", names)], gated(night, "hung"), earlier={"hung": "1g.6gb@0"}, times=times, work="2")

    eventually(lambda: night.status["counts"]["done"] == len(names))
    night.trace.open("hung")
    night.wait()
    assert sorted(night.trace.started) == [*names, "hung"]


def test_an_instance_that_a_new_plan_keeps_is_spared_by_a_destruction_that_waited_for_the_lock(night, monkeypatch):
    night.hand_over([("1g.6gb@0", ["a"])], times={"a": SMALL})
    shared, kept = cards.NodeLock.shared, []

    def after_a_hand_over(lock):
        if night.trace.ended and not kept:
            kept.append(night.node.uuids(0))
            batch = night.batch
            (gpu,), assignment = batch.progress.assignment.gpus, batch.progress.assignment
            replica = replace(gpu.instances[0], tasks=(), ready_at=float("inf"))
            batch.submit(assignment._replace(gpus=(replace(gpu, instances=(replica,)),)), {})
        return shared(lock)

    monkeypatch.setattr(cards.NodeLock, "shared", after_a_hand_over)

    loop.Runner(night.batch).run()

    assert night.node.layout(0) == ["1g.6gb@0"] and [night.node.uuids(0)] == kept


def test_an_instance_that_someone_makes_during_the_batch_is_gone_around(night, monkeypatch):
    night.hand_over([("1g.6gb@0", ["a"]), ("2g.12gb@2", ["b"])], times={"a": SMALL, "b": {**ANY, "1g.6gb": 0.15}})
    perform = cards.GpuWorker.perform

    def after_a_stranger(card, operation, services):
        if not night.node.layout(0):
            night.node.set_layout(0, ["1g.6gb@3"])
        return perform(card, operation, services)

    monkeypatch.setattr(cards.GpuWorker, "perform", after_a_stranger)

    night.run()

    assert night.statuses == {"a": "done", "b": "done"} and night.node.layout(0) == ["1g.6gb@3"]


def test_no_decision_has_to_search_the_whole_process_for_garbage(night, monkeypatch):
    decide, searched = steering.decide, []
    old = []

    def noting(situation):
        searched.append(any(each is old for each in gc.get_objects()))
        return decide(situation)

    monkeypatch.setattr(steering, "decide", noting)

    night.run([("1g.6gb@0", ["a"])], times={"a": SMALL})

    assert searched and not any(searched) and not gc.get_freeze_count()
