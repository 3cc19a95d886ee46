"""Planning a pool's batch around what its nodes have done."""

import json
import time

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, Refused
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.measured import Unprofiled
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.pools import PoolTerms
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import (
    Workload,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from tests.support.batch_pools import hosts_of
from tests.support.batches import eventually


def runs_of(decision):
    gpus = (gpu for share in decision.shares.values() for gpu in share.to_json()["gpus"])
    return {run["name"]: run for gpu in gpus for instance in gpu["instances"] for run in instance["tasks"]}


def test_each_task_runs_once_and_a_second_run_changes_nothing(make):
    pool = make("ab")
    tasks = [pool.task(name) for name in "wxyz"]

    decision, changed = pool.run(tasks)
    again, changed_again = pool.run(tasks[::-1], filed=decision.plan)

    assert sorted(pool.trace.started) == list("wxyz") and sorted(hosts_of(decision).values()) == list("aabb")
    assert (changed, changed_again, again.outdated) == (["a", "b"], [], frozenset())
    assert again.plan == decision.plan and not schemas.faults(
        "pool_plan", json.loads(json.dumps(decision.plan.to_json())), str
    )


def test_only_a_changed_task_runs_again_and_on_its_own_host(make):
    pool = make("ab")
    first, _ = pool.run([pool.task("x", env={"PIN": "1111"}), pool.task("y"), pool.task("z")])

    secret, _ = pool.run([pool.task("x", env={"PIN": "2222"}), pool.task("y"), pool.task("z")], filed=first.plan)
    timed, _ = pool.run([pool.task("x", env={"PIN": "2222"}), pool.task("y", {"1g": 5}), pool.task("z", dir="/")])
    last, _ = pool.run([pool.task("x", env={"PIN": "3333"}), pool.task("y", {"1g": 5}), pool.task("z", dir="/")])

    assert pool.trace.started[3:] == ["x", "z", "x"]
    assert secret.outdated == {hosts_of(first)["x"]} and secret.plan == first.plan
    assert hosts_of(first) == hosts_of(timed) == hosts_of(last) and "y" not in runs_of(timed)


def test_no_digest_depends_on_a_value_of_env():
    def declared(pin):
        return {
            "mode": "run",
            "workload": {"version": 1, "tasks": [{"name": "x", "command": "c", "env": {"PIN": pin}}]},
        }

    assert PoolTerms.of("a", declared("1"), None) == PoolTerms.of("a", declared("2"), None)
    assert Workload.load(declared("1"), None).basis(["a"]) == Workload.load(declared("2"), None).basis(["a"])


def test_added_tasks_are_planned_around_running_ones_and_removed_ones_are_dropped(make):
    pool = make("a")
    long, queued = pool.task("long", {"2g": 1000}, gate="go"), pool.task("queued", {"1g": 5})
    pool.hand_over(pool.plan([long]), start=True)
    pool.trace.await_start("long")
    pool.hand_over(pool.plan([long, pool.task("dropped")]))

    decision = pool.plan([long, queued, pool.task("wide")])
    pool.hand_over(decision)

    runs = runs_of(decision)
    assert sorted(runs) == ["queued", "wide"] and runs["queued"]["end"] < 10 and 800 < runs["wide"]["start"] < 1002
    eventually(lambda: "queued" in pool.trace.ended)
    assert not pool.hand_over(pool.plan([long, queued, pool.task("wide")]))
    pool.trace.open("go")
    pool.wait()
    assert pool.trace.started == ["long", "queued", "wide"]


def test_new_tasks_are_not_planned_behind_one_that_is_far_overdue(make, monkeypatch):
    pool = make("ab")
    hung = pool.task("hung", {"4g": 10}, gate="go")
    first = pool.plan([hung])
    pool.hand_over(first, start=True)
    pool.trace.await_start("hung")
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 300)

    grown = hosts_of(pool.plan([hung, *(pool.task(f"new{at}", {"1g": 10}) for at in range(8))]))

    assert [name for name, host in grown.items() if host == hosts_of(first)["hung"] and name != "hung"] == []


def test_queued_tasks_stay_on_their_host_and_new_ones_go_where_there_is_room(make):
    pool = make("ab")
    tasks = [pool.task("big", {"4g": 100}), *(pool.task(name) for name in "xyz")]
    first = pool.plan(tasks)
    pool.hand_over(first)
    busy = hosts_of(first)["big"]

    grown = pool.plan([*tasks, pool.task("new")])
    shrunk = pool.plan(tasks[1:])

    assert hosts_of(grown) == {**hosts_of(first), "new": hosts_of(first)["x"]}
    assert grown.shares[busy].gpus == first.shares[busy].gpus
    assert busy not in hosts_of(shrunk).values()


def test_the_tasks_of_a_host_that_is_not_seen_start_nowhere_else(make):
    pool = make("ab")
    tasks = [pool.task(name) for name in "wxyz"]
    first = pool.plan(tasks)
    pool.hand_over(first)
    on_a = {name: host for name, host in hosts_of(first).items() if host == "a"}

    assert hosts_of(pool.plan(tasks, observe=["a"])) == on_a
    with pytest.raises(Refused, match="b could not be read"):
        pool.plan([*tasks, pool.task("new")], observe=["a"])
    partial = pool.plan([*tasks, pool.task("new")], observe=["a"], filed=first.plan)
    assert hosts_of(partial) == {**on_a, "new": "a"}

    pool.hand_over(partial)
    pool.run([*tasks, pool.task("new")], filed=partial.plan)
    assert sorted(pool.trace.started) == ["new", *"wxyz"]


def test_a_hand_over_that_reached_only_one_host_is_finished_by_the_next_run(make):
    pool = make("ab")
    tasks = [pool.task(name) for name in "wxyz"]
    pool.hand_over(pool.plan(tasks), only=["a"])

    pool.run(tasks)

    assert sorted(pool.trace.started) == list("wxyz")


def test_in_pull_mode_shares_come_from_the_file_alone(make):
    pool = make("ab")
    tasks = [pool.task(name, user="someone") for name in "wxyz"]
    committed = pool.plan(tasks)

    pulled = {host: pool.plan(tasks, [host], committed.plan, pulled=True) for host in "ab"}

    assert hosts_of(pulled["a"]) | hosts_of(pulled["b"]) == hosts_of(committed) and pulled["a"].plan is None
    with pytest.raises(Refused, match="farfleet plan -i"):
        pool.plan([*tasks, pool.task("new", user="someone")], ["a"], committed.plan, pulled=True)
    with pytest.raises(InvalidInput, match="task 'x' names no `user`"):
        pool.plan([pool.task("x")], ["a"], committed.plan, pulled=True)


def test_a_task_with_nothing_to_run_or_too_many_cores_is_refused(make):
    pool = make("a")

    with pytest.raises(InvalidInput, match="task 'x' has nothing to run"):
        pool.plan([{"name": "x", "seconds": {"1g": 1}}])
    with pytest.raises(InvalidInput, match="it needs 17 cores"):
        pool.plan([pool.task("x", cpus=17)])


def test_tasks_are_profiled_only_on_opt_in_and_only_once(make):
    pool = make("ab")
    tasks = [{"name": "x", "memory_gb": 8, "command": pool.trace.command("x")}, pool.task("y")]
    assert pool.plan(tasks).plan.figures.guessed
    with pytest.raises(Unprofiled) as raised:
        pool.plan(tasks, profile=True)
    [(host, [job])] = raised.value.jobs.items()
    assert job.profiles == {"x": ["2g.12gb", "4g.24gb"]} and not pool.trace.started

    pool.ask(host, "batch", {"action": "profile", "name": "inline", "tasks": pool.specs(["x"]), **job._asdict()})
    pool.wait()

    assert pool.trace.started == ["x", "x"] and pool.nodes[host].mode(0) == (False, False)
    assert set(pool.member(host).pool_gpus()[0].delays) == {"2g.12gb", "4g.24gb"}
    assert runs_of(pool.plan(tasks, profile=True)).keys() == {"x", "y"}
    with pytest.raises(Unprofiled):
        pool.plan([{**tasks[0], "env": {"A": "b"}}], profile=True)
    with pytest.raises(InvalidInput, match="failed on every size"):
        pool.plan([{**tasks[0], "env": {"A": "b"}}], profile=True, has_profiled=True)
