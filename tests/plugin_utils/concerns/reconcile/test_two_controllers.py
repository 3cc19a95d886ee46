"""Two runs that overlap give no task to two hosts, and undo nothing of each other's."""

from collections import Counter
from contextlib import suppress
from copy import copy
from dataclasses import replace
from random import Random

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import batches
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.plugin_utils.actions.reserving import reserve_through
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import plan_file
from tests.support.batch_pools import hosts_of

OVERTAKEN = "another run has changed it"


def manifest(pool, longest, names="wxyz"):
    """The longest task gets a host to itself, so each choice of it gives other shares."""
    return [pool.task(name, {"4g": 100 if name == longest else 10}) for name in names]


def held(pool):
    """Count the journals that have each task."""
    found = (batch for node in pool.nodes.values() for batch in batches(Host(node.root, read_only=True)))
    return Counter(name for batch in found for name in batch.progress.records)


def controller(pool, tasks, hosts, filed, random):
    """Do a run, and pause after each visit to a node. As in a play, a host that refuses stops no other."""
    own, seen = copy(pool), {}
    for host in random.sample(hosts, len(hosts)):
        seen[host] = pool.member(host)
        yield
    own.member = seen.get
    with suppress(FarfleetError):
        decision = own.plan(tasks, observe=hosts, filed=filed, algorithm="far")
        for host in random.sample(list(decision.reservations), len(decision.reservations)):
            own.ask(host, "reservation", decision.reservations[host].to_json())
            yield
        for host in random.sample(hosts, len(hosts)):
            with suppress(FarfleetError):
                own.hand_over(replace(decision, reservations={}), only=[host])
            yield


@pytest.mark.parametrize("seed", range(12))
def test_in_any_interleaving_each_task_has_one_host(make, seed):
    pool, random = make("ab"), Random(seed)
    earlier = pool.plan(manifest(pool, "", "v"), algorithm="far")
    pool.hand_over(earlier)
    # Each has its own clone of the plan file, or none. With one, the second may be limited to a single host.
    filed = earlier.plan if seed % 2 else None
    limit = random.choice([["a"], ["b"], ["a", "b"]]) if filed else ["a", "b"]
    first = controller(pool, manifest(pool, "w", "vwxyz"), ["a", "b"], filed, random)
    second = controller(pool, manifest(pool, "z", "vwxyz"), limit, filed, random)
    turns = [first] * (seed // 2) + random.choices([first, second], k=8) + [second] * 7 + [first] * 7

    for run in turns:
        next(run, None)
        assert set(held(pool).values()) == {1}

    pool.hand_over(pool.plan(manifest(pool, "x", "vwxyz"), algorithm="far"))
    assert held(pool) == dict.fromkeys("vwxyz", 1)


def test_a_run_that_another_has_overtaken_hands_nothing_over(make):
    pool = make("ab")
    slow = copy(pool)
    stale = slow.plan(manifest(pool, "w"))
    done, _ = pool.run(manifest(pool, "z"))
    assert hosts_of(stale) != hosts_of(done)

    with pytest.raises(FarfleetError, match=f"a: workload inline: {OVERTAKEN}.* Run again"):
        slow.hand_over(stale)
    for host in "ab":
        with pytest.raises(FarfleetError, match=OVERTAKEN):
            slow.hand_over(replace(stale, reservations={}), only=[host])

    slow.run(manifest(pool, "w"))
    assert sorted(pool.trace.started) == list("wxyz")
    assert not list(pool.trace.folder.glob("*/root/var/lib/farfleet/batches/*/reservation.json"))


def test_a_later_reservation_voids_an_earlier_one(make):
    pool = make("ab")
    early = copy(pool)
    reserved = early.plan(manifest(pool, "w"))
    early.reserve(reserved)
    later = pool.plan(manifest(pool, "z"))
    pool.hand_over(later, only=["a"])

    with pytest.raises(FarfleetError, match=OVERTAKEN):
        early.hand_over(replace(reserved, reservations={}), only=["b"])


def test_a_stale_run_does_not_undo_an_edit_even_with_the_share_that_it_found(make):
    pool = make("a")
    pool.run([pool.task("x", env={"V": "1"})])
    slow = copy(pool)
    unchanged = slow.plan([pool.task("x", env={"V": "1"})])
    (found,) = slow.member("a").answer.shares
    pool.run([pool.task("x", env={"V": "2"})])

    for decision in (unchanged, replace(unchanged, shares={"a": found})):
        with pytest.raises(FarfleetError, match=OVERTAKEN):
            slow.hand_over(decision)


@pytest.mark.parametrize("has_file", [True, False], ids=["limited, with a plan file", "under repair, with none"])
def test_the_tasks_that_a_run_is_giving_to_a_host_that_is_not_seen_stay_there(make, has_file):
    pool = make("ab")
    earlier, _ = pool.run(manifest(pool, "", "v"))
    other = copy(pool)
    halfway = other.plan(manifest(pool, "w", "vwxyz"))
    other.hand_over(halfway, only=["b"])
    unseen = {"observe": ["a"], "filed": earlier.plan} if has_file else {"marked": ["b"]}

    pool.hand_over(pool.plan(manifest(pool, "z", "vwxyz"), **unseen))

    assert held(pool) == dict.fromkeys("vwxyz", 1)


@pytest.mark.parametrize("host", "ab")
def test_a_plan_file_that_the_nodes_did_not_follow_moves_no_task(make, host):
    pool = make("ab")
    tasks = manifest(pool, "w")
    followed = pool.plan(tasks)
    swap = {"a": "b", "b": "a"}
    rival = pool.plan(tasks, filed=replace(followed.plan, gpus=tuple(swapped(followed, swap))))
    assert hosts_of(rival) == {name: swap[own] for name, own in hosts_of(followed).items()}
    pool.hand_over(followed)

    limited = pool.plan(tasks, observe=[host], filed=rival.plan)

    assert (pool.hand_over(limited), limited.plan) == ([], None)


def swapped(decision, hosts):
    return (replace(gpu, node=hosts[gpu.node]) for gpu in decision.plan.gpus)


def test_a_host_that_cannot_be_reserved_stops_the_others_only_if_another_run_has_reserved_it(make):
    pool = make("ab")
    first = pool.plan(manifest(pool, "w"))
    reserve_through(lambda hosts: {"a": {}}, first.reservations)
    pool.reserve(first)

    with pytest.raises(FarfleetError, match="b: it no longer answers"):
        reserve_through(lambda hosts: {"a": {}}, pool.plan(manifest(pool, "z")).reservations)


def test_a_plan_file_is_replaced_only_as_it_was_read(tmp_path):
    path = tmp_path / "plans/night.json"
    as_read = plan_file.checksum(path)
    for _ in range(2):
        plan_file.replace(path, "first", as_read)

    with pytest.raises(FarfleetError, match="another run has changed this plan"):
        plan_file.replace(path, "second", as_read)
    assert path.read_text() == "first"
