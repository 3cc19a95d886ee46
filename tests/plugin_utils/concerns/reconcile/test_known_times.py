"""What is made of trials and real runs. Nothing is run: the nodes' records are written here."""

from dataclasses import replace

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.member_answer import FinishedRun
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.speedups import is_impossible
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.known_times import (
    KnownTimes,
    NodeTimes,
    trial_spec,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.trials import (
    cost_in_words,
    wanted_trials,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import needs_trials, spec_of
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import parse_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.slips import slips

GPUS = parse_gpu_list("A30:1")
A30 = GPUS[0].model
SMALL, MEDIUM, LARGE = PROFILES = "1g.6gb", "2g.12gb", "4g.24gb"


def tasks_of(*entries):
    return parse_manifest(Document({"version": 1, "tasks": [{"command": "c", **each} for each in entries]}, "")).tasks


def sweep(seeds=(1, 2, 3), **keys):
    return tasks_of({"name": "t{seed}", "matrix": {"seed": list(seeds)}, "command": "train {seed}", **keys})


def node(*runs, trials=(), key="key"):
    """A run is a task, a profile and seconds. A trial is a task and its times on each of PROFILES."""
    finished = [
        FinishedRun(at, task.name, spec_of(task).fingerprint(key).content, task.sweep, "A30", profile, seconds)
        for at, (task, profile, seconds) in enumerate(runs, start=1)
    ]
    tried = {
        trial_spec(task).fingerprint(key).content: dict(zip(PROFILES, times, strict=False)) for task, times in trials
    }
    return NodeTimes(key, {"A30": tried} if tried else {}, finished)


def on_a30(tasks, *nodes):
    return {name: task.seconds["A30"] for name, task in KnownTimes(tasks, nodes).estimated(GPUS).items()}


def test_a_sweep_learns_from_its_tasks_on_every_node_and_a_task_from_itself_first():
    one, two, _ = tasks = sweep(seconds="3h")

    times = on_a30(tasks, node((one, SMALL, 60)), node((two, SMALL, 100), key="another"))

    assert times == {
        "t1": {"1g": 60, "2g": 37.5, "4g": 26.25},
        "t2": {"1g": 100, "2g": 62.5, "4g": 43.75},
        "t3": {"1g": 80, "2g": 50, "4g": 35},
    }


def test_a_task_is_a_guess_until_it_has_run_on_every_size_of_every_model():
    tasks = sweep()
    runs = [(task, profile, 10) for task, profile in zip(tasks, PROFILES, strict=True)]

    def estimated(runs, gpus):
        return KnownTimes(tasks, [node(*runs)]).estimated(parse_gpu_list(gpus))["t1"]

    assert estimated(runs[:2], "A30").is_guess and not estimated(runs, "A30").is_guess
    mixed = estimated(runs[:1], "A30,A100-40GB")
    assert mixed.is_guess and mixed.seconds["A100-40GB"]["1g"] == 10


def test_a_sweep_with_new_values_goes_by_its_former_tasks_but_an_edited_one_does_not():
    record = node((sweep()[0], SMALL, 5))

    assert on_a30(sweep([8, 9]), record)["t8"]["1g"] == 5
    assert on_a30(sweep(env={"EPOCHS": "100"}), record)["t1"]["1g"] == 600


def test_the_manifest_s_times_by_size_are_never_replaced():
    (task,) = tasks_of({"name": "a", "seconds": {"A30": {"1g": 9}, "Other": 70}})
    gpus = parse_gpu_list("A30,A100-40GB")

    seconds = KnownTimes([task], [node((task, SMALL, 2))]).estimated(GPUS)["a"].seconds

    assert (
        seconds == {"A30": {"1g": 9}} and KnownTimes([task], []).estimated(gpus)["a"].seconds["A100-40GB"]["1g"] == 70
    )
    assert not slips([replace(task, seconds={"A30": {"1g": 9}, "other": {"1g": 1, "7g": 1}})], (), [A30])


def test_a_run_that_found_its_work_done_is_not_learnt():
    (task,) = tasks_of({"name": "a"})

    assert KnownTimes([task], [node((task, SMALL, 7.3), (task, LARGE, 0.02))]).measured() == {
        "a": {"A30": {SMALL: 7.3}}
    }
    assert KnownTimes([task], [node((task, SMALL, 0.02), trials=[(task, [7.3])])]).measured()["a"]["A30"] == {
        SMALL: 7.3
    }


@pytest.mark.parametrize(
    ("profile", "seconds", "earlier", "expected"),
    [
        ("2g.10gb", 0.02, [("1g.5gb", 7.3)], True),
        ("7g.40gb", 3, [("1g.5gb", 3600)], True),
        ("1g.5gb", 1, [("7g.40gb", 10)], True),
        # A memory-bound task, a short one on a busy node, and one after a single slow trial.
        ("2g.10gb", 25, [("1g.5gb", 100)], False),
        ("2g.10gb", 0.003, [("1g.5gb", 0.25)], False),
        ("3g.20gb", 0.5, [("1g.5gb", 1), ("2g.10gb", 60)], False),
        ("whole", 5, [("1g.5gb", 100)], False),
    ],
)
def test_which_speed_ups_are_impossible(profile, seconds, earlier, expected):
    assert is_impossible(profile, seconds, earlier) is expected


def test_one_short_trial_times_a_sweep_until_real_runs_correct_it():
    tasks = sweep(trial={"command": "short {seed}", "scale": 100})
    tried = [(tasks[1], [None, 2.0, 1.0])]

    assert wanted_trials(KnownTimes(tasks, []), tasks, [A30]) == {A30: [(tasks[0], list(PROFILES))]}
    assert not wanted_trials(KnownTimes(tasks, [node(trials=tried)]), tasks, [A30])
    assert on_a30(tasks, node(trials=tried))["t3"] == {"2g": 200, "4g": 100}
    assert on_a30(tasks, node((tasks[0], MEDIUM, 400), trials=tried))["t3"] == {"2g": 400, "4g": 200}


def test_a_trial_that_shortens_the_task_s_own_command_is_not_taken_for_the_task():
    (short,), (full,) = tasks_of({"name": "a", "trial": {"scale": 50}}), tasks_of({"name": "a"})

    assert spec_of(short) == spec_of(full)
    assert wanted_trials(KnownTimes([full], [node(trials=[(short, [1, 1, 1])])]), [full], [A30])


def test_sweeps_that_are_named_alike_are_profiled_apart():
    tasks = tasks_of(*({"name": "t{seed}", "matrix": {"seed": seeds}} for seeds in ([1, 2], [3, 4])))

    assert [task.name for task, _ in wanted_trials(KnownTimes(tasks, []), tasks, [A30])[A30]] == ["t1", "t3"]


def test_a_figure_spares_a_task_its_trials_unless_it_offers_a_short_one():
    keys = [{}, {"seconds": 9}, {"seconds": 9, "trial": {"scale": 2}}, {"seconds": {"1g": 9}, "trial": {"scale": 2}}]

    assert [needs_trials(*tasks_of({"name": "a", **each})) for each in keys] == [True, False, True, False]


@pytest.mark.parametrize(
    ("entries", "cost"),
    [
        ([{}], "3 trials, one at a time, of unknown length"),
        ([{"timeout": "1h"}], "3 trials, one at a time, of unknown length, at most 3 h in all by their timeouts"),
        ([{"seconds": {"1g": "3h", "2g": "2h", "4g": "70m"}}], "3 trials, one at a time, about 6 h 10 min in all"),
        ([{"seconds": 1600, "trial": {"scale": 100}}], "3 trials, one at a time, about 33 s in all"),
        (
            [{"seconds": 60, "memory_gb": 20}, {}],
            "4 trials, one at a time, about 1 min for 1 of them, and the rest of unknown length",
        ),
    ],
)
def test_the_cost_of_profiling_in_words(entries, cost):
    tasks = tasks_of(*({"name": f"t{at}", **each} for at, each in enumerate(entries)))
    known = KnownTimes(tasks, [])

    assert cost_in_words(known, wanted_trials(known, tasks, [A30])) == cost
