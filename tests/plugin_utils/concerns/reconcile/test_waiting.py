"""Waiting ends well only once every task has been seen to end well."""

import errno
import os
import shutil

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import events
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.report import reports_in
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.plugin_utils.actions.batches import failure_of, follow
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.report import awaited_tasks
from tests.support.batches import eventually


@pytest.fixture
def pool(make):
    pool = make("a")
    pool.tasks = [pool.task(name, gate="go") for name in "xy"]
    pool.hand_over(pool.plan(pool.tasks))
    pool.batch = Batch(Host(pool.nodes["a"].root, read_only=False), "inline")
    return pool


def wait(pool, tasks="xy"):
    """Return why the host fails, if it does."""
    try:
        result = follow(lambda what: pool.answer("a", "batch", {"action": what, "name": "inline"}), {"inline": tasks})
    except FarfleetError as error:
        return str(error)
    return (result if result.get("failed") else failure_of(*reports_in(result))).get("msg")


def test_a_card_falls_off_the_bus_and_the_runner_is_killed(pool):
    pool.ask("a", "batch", {"action": "start"})
    eventually(lambda: pool.trace.started)
    pool.nodes["a"].lose(0)
    pool.cut_power("a")

    assert "2 of 2 tasks did not succeed" in wait(pool)
    assert pool.statuses == {"x": "failed", "y": "failed"}


def test_a_task_that_an_earlier_runner_left_queued_has_failed(pool):
    with pool.batch.locked():
        pool.batch.record(events.BatchFinished())

    assert "'x' was left without a GPU" in wait(pool)


def test_a_batch_that_is_gone_has_not_ended(pool):
    shutil.rmtree(pool.batch.folder)

    assert "2 tasks disappeared from the batch, with no known result: 'x'" in wait(pool)


def test_a_task_that_another_run_dropped_has_not_ended(pool):
    pool.trace.open("go")
    pool.hand_over(pool.plan(pool.tasks[:1]))

    assert "1 task disappeared from the batch, with no known result: 'y'" in wait(pool)
    assert pool.trace.ended == ["x"]


def test_a_task_that_this_run_removed_while_it_ran_is_not_missed(pool):
    pool.ask("a", "batch", {"action": "start"})
    (running,) = eventually(lambda: pool.trace.started)
    decision = pool.plan([task for task in pool.tasks if task["name"] != running])
    pool.hand_over(decision)
    awaited = awaited_tasks(*reports_in(pool.ask("a", "batch", {})), decision.shares["a"])
    pool.trace.open("go")

    assert wait(pool, awaited) is None and sorted(pool.trace.ended) == ["x", "y"]


def test_a_batch_that_goes_between_two_answers_has_not_ended(pool):
    (report,) = pool.ask("a", "batch", {})["batches"]
    answers = [{"batches": []}, {"batches": [{**report, "state": "running"}]}]

    with pytest.raises(FarfleetError, match="2 tasks disappeared from the batch"):
        follow(lambda _: answers.pop(), {})


@pytest.mark.parametrize("name", ["journal.jsonl", "tasks.json"])
def test_a_batch_that_cannot_be_read_has_not_ended(pool, name):
    (pool.batch.folder / name).unlink()

    assert name in wait(pool)


def test_a_runner_without_systemd_says_that_the_disk_is_full_other_than_in_its_log(pool, monkeypatch):
    def no_room(batch, token):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(batch.outcome_path(token)))

    pool.trace.open("go")
    with monkeypatch.context() as patch:
        patch.setattr(Batch, "reserve_outcome", no_room)
        failure = wait(pool)

    (report,) = reports_in(pool.ask("a", "batch", {}))
    assert "keeps stopping" in failure and "No space left" in failure and str(pool.batch.folder) in failure
    assert report.state == "stalled" and "No space left" in report.problems[-1]
    assert wait(pool) is None and sorted(pool.trace.started) == ["x", "y"]
