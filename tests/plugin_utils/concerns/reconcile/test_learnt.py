"""A pool whose tasks have no times, planned and run in process."""

import os
import pwd
from dataclasses import asdict

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import service
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.estimated import with_estimates
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.known_times import trial_spec
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.measured import (
    Unprofiled,
    note_on_guesses,
)


def sweep(pool, seeds, **keys):
    return [
        {
            "name": "t{n}",
            "matrix": {"n": seeds},
            "command": pool.trace.command("t$N"),
            "env": {"N": "{n}"},
            "memory_gb": 10,
            **keys,
        }
    ]


def run(pool, tasks, **options):
    """Return the plan, and the hosts that changed."""
    decision = pool.plan(tasks, **options)
    changed = pool.hand_over(with_estimates(decision, pool.workload, list(map(pool.member, pool.nodes))))
    for node in pool.nodes.values():
        with node.activate():
            service.run(Batch(Host.local(read_only=False), "inline"))
    return decision.plan, changed


def longest(plan, names):
    runs = (each for gpu in plan.gpus for instance in gpu.instances for each in instance.tasks)
    return max(each.end - each.start for each in runs if each.name in names)


def test_what_is_learnt_shapes_later_plans_but_changes_no_finished_pool(make):
    pool = make("ab")

    first, _ = run(pool, sweep(pool, [1, 2, 3, 4], seconds="3h"))
    second, changed = run(pool, sweep(pool, [1, 2, 3, 4], seconds="3h"), filed=first)
    third, _ = run(pool, sweep(pool, [5, 6], seconds="3h"), filed=second)

    assert first.figures.guessed and longest(first, ["t1"]) > 3600
    assert (second, changed) == (first, [])
    assert longest(third, ["t5", "t6"]) < 3600 and third.figures.guessed and not third.figures.optimal
    assert sorted(pool.trace.started) == [f"t{n}" for n in range(1, 7)]


def test_hosts_that_pull_take_a_guessed_plan_from_its_file(make):
    pool = make("ab")
    tasks = sweep(pool, [1, 2], user=pwd.getpwuid(os.getuid()).pw_name)
    committed = pool.plan(tasks).plan

    decision = pool.plan(tasks, ["a"], committed, pulled=True)
    share, notes = decision.shares["a"], note_on_guesses(pool.workload, [pool.member("a")], decision.shares)
    pool.hand_over(decision)

    assert "is a guess" in notes[0] and not note_on_guesses(pool.workload, [pool.member("a")], decision.shares)
    assert share.gpus == committed.shares()["a"].gpus and share.figures.guessed


def test_a_pool_profiles_a_sweep_once_and_is_told_the_cost(make):
    pool = make("a")
    keys = {"seconds": "100m", "trial": {"command": pool.trace.command("trial$FARFLEET_TRIAL"), "scale": 100}}
    with pytest.raises(Unprofiled) as raised:
        pool.plan(sweep(pool, [1, 2, 3], **keys), profile=True)
    [job] = raised.value.jobs["a"]
    specs = {"t1": asdict(trial_spec(pool.workload.tasks[0]))}

    pool.ask("a", "batch", {"action": "profile", "name": "inline", "tasks": specs, **job._asdict()})
    pool.wait()
    plan, _ = run(pool, sweep(pool, [4, 3, 2, 1], **keys), profile=True)

    assert "(2 trials, one at a time, about 1 min 42 s in all)" in raised.value.step.summary
    assert sorted(pool.trace.started) == ["t1", "t2", "t3", "t4", "trial1", "trial1"] and not plan.figures.guessed
