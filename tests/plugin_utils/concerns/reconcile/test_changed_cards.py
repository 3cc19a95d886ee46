"""No change of a node's cards strands a batch or a task."""

import pytest

from tests.support.batch_pools import hosts_of
from tests.support.batches import eventually


def replace_card(node, model="A30"):
    node.plug_in(model, node.pci_address(0))
    node.reboot()


def lose_card(node):
    node.lose(0, for_good=True)


def renumber_cards(node):
    node.rearrange([1, 0])
    node.reboot()


def add_card(node):
    node.plug_in("A30", "0000:01:00.0")
    node.reboot()


def take_card_out(node):
    node.rearrange([1])
    node.reboot()


def give_card_to_mig(pool):
    pool.ask("a", "mig", {"gpus": [{"devices": [0], "profiles": {"4g.24gb": 1}}]}, allow=["takeover"])


CHANGES = [replace_card, lose_card, renumber_cards, add_card, take_card_out]


@pytest.mark.parametrize("change", [*CHANGES, give_card_to_mig])
def test_after_a_batch_new_tasks_run_and_failed_ones_can_be_retried(make, change):
    pool = make("a", ["A30", "A30"])
    mended = pool.trace.folder / "mended"
    tasks = [pool.task(name, command=pool.trace.command(name, f"[ -e {mended} ]")) for name in "pq"]
    tasks += [pool.task(name) for name in "xy"]
    pool.run(tasks)
    change(pool if change is give_card_to_mig else pool.nodes["a"])
    mended.touch()

    pool.run([*tasks, pool.task("new")])
    assert pool.statuses == {"p": "failed", "q": "failed", "x": "done", "y": "done", "new": "done"}
    pool.ask("a", "batch", {"action": "retry"})
    pool.wait()

    assert sorted(pool.trace.ended) == ["new", *"pqxy"] and set(pool.statuses.values()) == {"done"}
    assert pool.run([*tasks, pool.task("new")])[1] == [] and pool.member("a").answer.held_gpus == []


@pytest.mark.parametrize(("model", "times"), [("A30", {"seconds": {"4g": 1}}), ("H100-80GB", {})])
def test_a_finished_workload_runs_again_on_the_card_that_has_replaced_its_own(make, model, times):
    pool = make("a", ["A30"])
    tasks = [{"name": name, "command": pool.trace.command(name), **times} for name in "xy"]
    pool.run(tasks)
    replace_card(pool.nodes["a"], model)
    pool.run(tasks)

    pool.ask("a", "batch", {"action": "retry", "again": True})
    pool.wait()

    assert sorted(pool.trace.ended) == list("xxyy") and pool.run(tasks)[1] == []


@pytest.mark.parametrize("change", CHANGES)
def test_running_and_queued_tasks_go_to_the_cards_that_the_node_has_now(make, change):
    pool = make("a", ["A30", "A30"])
    tasks = [pool.task(name, gate="go") for name in "wxyz"]
    pool.hand_over(pool.plan(tasks), start=True)
    eventually(lambda: len(pool.trace.started) == 2)
    pool.cut_power("a")
    change(pool.nodes["a"])
    pool.trace.open("go")

    pool.run(tasks)

    assert sorted(pool.trace.ended) == list("wxyz") and set(pool.statuses.values()) == {"done"}
    assert pool.run(tasks)[1] == [] and pool.member("a").answer.held_gpus == []


def test_tasks_that_their_host_can_no_longer_hold_fail_and_stop_no_other(make):
    pool = make("ab")
    tasks = [pool.task(name) for name in "xy"]
    first = pool.plan(tasks)
    pool.hand_over(first)
    lose_card(pool.nodes["a"])
    (own,) = (name for name, host in hosts_of(first).items() if host == "a")

    pool.run([*tasks, pool.task("new")])
    assert pool.statuses == {"x": "done", "y": "done", "new": "done", own: "failed"}
    assert pool.run([*tasks, pool.task("new")])[1] == []

    replace_card(pool.nodes["a"], "H100-80GB")
    pool.run([*tasks, pool.task("new")])
    pool.ask("a", "batch", {"action": "retry"})
    pool.wait()
    assert sorted(pool.trace.started) == ["new", "x", "y"]


def test_a_host_that_has_given_its_only_card_away_keeps_what_it_finished(make):
    pool = make("ab")
    tasks = [pool.task(name) for name in "xy"]
    pool.run(tasks)
    give_card_to_mig(pool)

    decision, _ = pool.run([*tasks, pool.task("new")])

    assert (hosts_of(decision)["new"], sorted(pool.trace.started)) == ("b", ["new", "x", "y"])
    assert pool.nodes["a"].layout(0) == ["4g.24gb@0"]
