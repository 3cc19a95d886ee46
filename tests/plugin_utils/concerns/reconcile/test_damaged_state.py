"""Whichever file of a node is damaged, the next run repairs it or names it, and what it advises works."""

import json
import re
import shutil

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile import stored_shares
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from tests.support.damage import DAMAGE, without_each_value

STATE, BATCH = "/var/lib/farfleet", "/var/lib/farfleet/batches/inline"
REPAIRED = [
    f"{BATCH}/tasks.json",
    f"{BATCH}/journal.length",
    f"{BATCH}/reservation.json",
    f"{STATE}/fingerprint-key.json",
    f"{STATE}/batches/.fingerprint-key.json",
    f"{STATE}/batches/.cores.json",
]
MOVED_ASIDE = [f"{STATE}/{name}.json" for name in ("workloads", "gpus", "cards", "timings")]


@pytest.fixture
def pool(make):
    """One task has finished, and one is queued."""
    pool = make("a")
    pool.tasks = [pool.task("done", env={"PIN": "1234"}), pool.task("queued", cpus=1)]
    pool.run(pool.tasks[:1])
    pool.hand_over(pool.plan(pool.tasks))
    pool.path = pool.nodes["a"].path
    return pool


def converge(pool):
    pool.hand_over(pool.plan(pool.tasks, algorithm="far"))
    assert pool.statuses == {"done": "done", "queued": "queued"}


def finish(pool):
    pool.run(pool.tasks)
    assert pool.trace.started == ["done", "queued"] and pool.run(pool.tasks)[1] == []


def test_some_files_are_made_again(pool):
    for name in REPAIRED:
        for damage in DAMAGE:
            damage(pool.path(name))
            converge(pool)
    finish(pool)


@pytest.mark.parametrize("name", MOVED_ASIDE)
def test_others_are_named_and_can_be_moved_aside(pool, name):
    for damage in DAMAGE:
        damage(pool.path(name))
        try:
            converge(pool)
        except FarfleetError as error:
            assert name in str(error) and "aside" in str(error).lower()
            pool.path(name).unlink()
            converge(pool)
    finish(pool)


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"{BATCH}/tasks.json", f"{STATE}/workloads.json", f"{STATE}/gpus.json"])
def test_no_null_or_missing_field_is_believed(pool, name):
    path = pool.path(name)
    sound = path.read_text()
    for document in without_each_value(json.loads(sound)):
        path.write_text(json.dumps(document))
        # It may be an error, but no crash.
        result = pool.answer("a", "reconcile", {"share": None}, check_mode=True)
        assert name in result.get("msg", name) and "1234" not in json.dumps(result)
    path.write_text(sound)


def test_a_damaged_share_is_named_and_replaced(pool):
    path = pool.path(f"{STATE}/workloads.json")
    path.write_text(path.read_text().replace('"gpus"', '"lost"'))
    host = Host(pool.nodes["a"].root, read_only=True)

    assert "the stored plan of workload inline is damaged (`gpus` is missing)" in stored_shares.damage(host)[0]
    finish(pool)
    assert stored_shares.damage(host) == []


def test_a_task_whose_record_is_damaged_is_sent_again_before_it_runs(pool):
    path = pool.path(f"{BATCH}/tasks.json")
    path.write_text(re.sub(r'"cpus": 1', '"cpus": 0', path.read_text()))

    assert "tasks.json: task 'queued' is missing or damaged. Run site.yml" in json.dumps(
        pool.answer("a", "batch", {"action": "start", "name": "inline"})
    )
    assert pool.ask("a", "reconcile", {"share": None}, check_mode=True)["steps"][0]["action"] == "queue_tasks"
    finish(pool)


def test_without_any_key_no_finished_task_runs_again_unasked(pool):
    for path in pool.path(STATE).rglob("*fingerprint-key.json"):
        path.unlink()

    with pytest.raises(FarfleetError, match="json: this key is missing") as raised:
        pool.run(pool.tasks)

    pool.ask("a", "batch", {"action": "cancel"})
    shutil.rmtree(raised.value.remedy.rpartition("delete ")[2].rstrip("."))
    pool.run(pool.tasks)
    assert sorted(pool.trace.started) == ["done", "done", "queued"]


def test_a_host_whose_journal_is_damaged_keeps_its_tasks_and_stops_no_other(make):
    pool = make("ab")
    tasks = [pool.task(name) for name in "xy"]
    pool.run(tasks)
    pool.nodes["a"].path(f"{BATCH}/journal.jsonl").write_text('{"vers')

    decision = pool.plan([*tasks, pool.task("new")])
    with pytest.raises(FarfleetError, match="the journal is cut off in its first line"):
        pool.hand_over(decision, only=["a"])
    pool.hand_over(decision, only=["b"])

    assert "a" in decision.outdated and sorted(pool.statuses.values()) == ["done", "queued"]
