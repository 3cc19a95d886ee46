"""Pools with a host that is sick or under repair, planned and run in process."""

import json
from dataclasses import replace

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import Refused
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import holders, plan_file
from tests.plugin_utils.concerns.reconcile.test_pool import Pool, names, placed, serial_tasks
from tests.support.batch_pools import hosts_of

with_and_without_file = pytest.mark.parametrize("has_file", [True, False], ids=["plan file", "no file"])


@pytest.fixture
def pool(tmp_path):
    return Pool(tmp_path, a=["A30"], b=["A30"], c=["A30"])


@pytest.fixture
def batch(make):
    return make("abc")


def tasks_on(decision, host):
    return sorted(decision.plan.shares()[host].task_names)


def filed(decision, folder, has_file=True):
    """Return the plan as it is read back from its file."""
    (folder / "plan.json").write_text(plan_file.render(decision.plan))
    return plan_file.read(folder / "plan.json") if has_file else None


@pytest.mark.slow
@with_and_without_file
def test_a_sick_host_keeps_its_layout_and_the_others_go_on(pool, tmp_path, has_file):
    first, _ = pool.converge(serial_tasks(12))
    own = tasks_on(first, "c")
    pool.nodes["c"].configure(driver="not_loaded")

    same, changed = pool.converge(serial_tasks(12), filed=filed(first, tmp_path, has_file))
    assert (changed, same.plan) == ([], first.plan)
    assert same.notes == [
        f"c is sick, and keeps its tasks of workload inline: {', '.join(own)}. They wait until it is back."
    ]

    tasks = [task for task in serial_tasks(15) if task["name"] != own[0]]
    second, _ = pool.converge(tasks, filed=filed(first, tmp_path, has_file))
    assert (tasks_on(second, "c"), placed(second)) == (own[1:], names(tasks))
    assert pool.converge(tasks, filed=filed(second, tmp_path, has_file))[1] == []

    pool.nodes["c"].configure(driver="loaded")
    third, changed = pool.converge(tasks, filed=filed(second, tmp_path, has_file))
    assert ("c" in changed, placed(third)) == (True, names(tasks))
    assert pool.converge(tasks, filed=filed(third, tmp_path, has_file))[1] == []


@with_and_without_file
def test_a_sick_host_that_never_held_a_share_gets_one_after_its_repair(pool, tmp_path, has_file):
    tasks = serial_tasks(12)
    pool.nodes["c"].configure(driver="not_loaded")
    first, _ = pool.converge(tasks)
    assert (tasks_on(first, "c"), placed(first), first.notes) == ([], names(tasks), [])
    assert pool.converge(tasks, filed=filed(first, tmp_path, has_file))[1] == []

    pool.nodes["c"].configure(driver="loaded")
    second, _ = pool.converge(tasks, filed=filed(first, tmp_path, has_file))
    assert (len(tasks_on(second, "c")), placed(second)) == (4, names(tasks))


@with_and_without_file
def test_static_tasks_leave_a_host_under_repair_and_come_back(pool, tmp_path, has_file):
    tasks = serial_tasks(12)
    first, _ = pool.converge(tasks)
    before = pool.uuids()

    around, _ = pool.converge(tasks, marked=["c"], filed=filed(first, tmp_path, has_file))
    assert (list(around.plan.stamps), placed(around), around.notes) == (["a", "b"], names(tasks), [])
    assert pool.converge(tasks, marked=["c"], observe=["a"], filed=filed(around, tmp_path, has_file))[1] == []

    back, _ = pool.converge(tasks, filed=filed(around, tmp_path, has_file))
    assert (len(tasks_on(back, "c")), placed(back), pool.uuids()) == (4, names(tasks), before)
    assert pool.converge(tasks, filed=filed(back, tmp_path, has_file))[1] == []


def test_a_node_that_pulls_follows_only_a_plan_that_leaves_the_marked_hosts_out(pool):
    tasks, marked = serial_tasks(6), ["b", "c"]
    with pytest.raises(Refused, match="farfleet plan -i"):
        pool.plan(tasks, observe=["a"], marked=marked, filed=pool.plan(tasks).plan, pulled=True)
    committed = pool.plan(tasks, marked=marked).plan
    assert pool.plan(tasks, observe=["a"], marked=marked, filed=committed, pulled=True).plan == committed


def test_a_workload_that_needs_the_marked_host_is_refused(tmp_path):
    pool = Pool(tmp_path, a=["A30"], b=["H100-80GB"])
    with pytest.raises(Refused, match=r"cannot hold the workload without b \(under repair\): .*'big'"):
        pool.plan([{"name": "big", "memory_gb": 60, "seconds": {"7g": 5, "4g": 5}}], marked=["b"])


@pytest.mark.slow
@with_and_without_file
@pytest.mark.parametrize("state", ["sick", "under repair"])
def test_a_sidelined_hosts_tasks_run_once_and_new_ones_go_to_the_others(batch, tmp_path, has_file, state):
    tasks, marked = [batch.task(name) for name in "xyz"], ["c"] * (state != "sick")
    first = batch.plan(tasks)
    batch.hand_over(first)
    (own,) = tasks_on(first, "c")
    batch.nodes["c"].configure(driver="not_loaded")

    same = batch.plan(tasks, marked=marked, filed=filed(first, tmp_path, has_file))
    assert batch.hand_over(same) == []
    assert not has_file or same.plan == first.plan

    decision = first
    for name in ("new", "newer"):
        tasks.append(batch.task(name))
        decision, _ = batch.run(tasks, marked=marked, filed=filed(decision, tmp_path, has_file))
        assert sorted(batch.trace.started) == sorted(set(names(tasks)) - {own})
        assert tasks_on(decision, "c") == [own]
        assert decision.notes[0].startswith(f"c is {state}, and keeps its tasks of workload inline: {own}. ")

    batch.nodes["c"].configure(driver="loaded")
    last, _ = batch.run(tasks, filed=filed(decision, tmp_path, has_file))
    assert (sorted(batch.trace.started), hosts_of(last)[own]) == (names(tasks), "c")
    assert batch.hand_over(batch.plan(tasks, filed=filed(last, tmp_path, has_file))) == []


def test_a_marked_host_that_never_held_tasks_gets_none(batch):
    tasks = [batch.task(name) for name in "xyz"]
    for count in (2, 3):
        decision = batch.plan(tasks[:count], marked=["c"])
        batch.hand_over(decision)
        assert (len(hosts_of(decision)), tasks_on(decision, "c"), decision.notes) == (count, [], [])


def test_with_no_record_of_a_marked_hosts_tasks_none_is_placed(batch):
    """Shares that an earlier release stored have no record."""
    tasks = [batch.task(name) for name in "xyz"]
    first = batch.plan(tasks)
    batch.hand_over(replace(first, shares={host: replace(each, elsewhere=None) for host, each in first.shares.items()}))

    assert batch.hand_over(batch.plan(tasks)) == []
    same = batch.plan(tasks, marked=["c"])
    assert (batch.hand_over(same), len(same.notes)) == ([], 1)
    with pytest.raises(Refused, match="does not know which tasks it holds"):
        batch.plan([*tasks, batch.task("new")], marked=["c"])


def test_a_record_that_missed_the_latest_plan_is_not_trusted(batch, monkeypatch):
    monkeypatch.setattr(holders, "RECORD_KEEPERS", 1)
    tasks = [batch.task(name) for name in "uvwxyz"]
    batch.hand_over(batch.plan(tasks[:3]))
    batch.hand_over(batch.plan(tasks), only=["b", "c"])

    stored = {
        host: json.loads(node.path("/var/lib/farfleet/workloads.json").read_text())
        for host, node in batch.nodes.items()
    }
    assert [host for host in stored if "elsewhere" in stored[host]["shares"][0]] == ["a"]
    with pytest.raises(Refused, match="c could not be read"):
        batch.plan(tasks, marked=["c"])
