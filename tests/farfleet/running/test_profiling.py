"""Trials, guesses and learnt times from the command line, with real tasks on simulated GPUs."""

import json
import re
from pathlib import Path

import pytest
import yaml

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans import speedups
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.accounts import login_user
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import own_store
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from farfleet.running.profiling import known_times
from farfleet.running.taskfile import read_task_file
from farfleet.simulator import SimulatedNode
from tests.support.batches import kill_batches
from tests.support.commands import farfleet, manifest

NOTE = 'echo "$0 ${FARFLEET_TRIAL:-real}" >> noted'


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SUDO_USER", raising=False)
    made = SimulatedNode.create("node", gpus=["A30", "H100-80GB"], systemd=False)
    yield made
    kill_batches(made)


def noted():
    return sorted(Path("noted").read_text().splitlines())


def sweep(**keys):
    return manifest({"name": "t{n}", "matrix": {"n": [1, 2, 3]}, "command": ["sh", "-c", NOTE, "t{n}"], **keys})


def seconds():
    return yaml.safe_load(Path("tasks.yml").read_text())["tasks"][0]["seconds"]


def test_tasks_run_from_guesses_and_their_times_are_learnt_and_written_back():
    tasks = sweep(memory_gb=20)
    assert "no time to write" in farfleet("times", tasks, "--write", fails=True).text

    first, second = (farfleet("run", 0, tasks, "--no-profile").text for _ in range(2))
    times = json.loads(farfleet("times", tasks, "--json").stdout)["tasks"]
    shown = farfleet("times", tasks, "--write").text

    assert "Makespan 30 min" in first and "a guess" in first and "optimal" not in first and "Profiling" not in first
    assert "planned 30 min (a guess)" in first
    assert "Makespan" in second and "30 min" not in second and "a guess" not in second
    assert noted() == sorted(f"t{n} real" for n in "123" * 2)
    middle = sorted(each["A30"]["4g.24gb"] for each in times.values())[1]
    assert seconds() == {"A30": {"4g": middle, "rough": True}, "other": middle}
    assert "On A30" in shown and "3 of 3 tasks" in shown


def test_written_times_give_the_plan_that_the_learnt_ones_gave():
    tasks = manifest({"name": "t{n}", "matrix": {"n": [0, 0.01, 0.3]}, "command": "sleep {n}", "memory_gb": 10})
    farfleet("run", 0, tasks, "--no-profile")

    def estimates():
        with SimulatedNode("node").activate():
            source = read_task_file(Path(tasks), login_user(Host.local(read_only=True)))
            estimated = known_times(own_store(), source).estimated(parse_gpu_list("A30:1"))
        return [task.seconds["A30"][size] for task in estimated.values() for size in ("2g", "4g")]

    before = estimates()
    farfleet("times", tasks, "--write")

    assert estimates() == pytest.approx(before, abs=0.002)


def test_a_sweep_is_profiled_once_by_its_trial_which_knows_that_it_is_one():
    tasks = sweep(memory_gb=10, seconds="100m", trial={"command": ["sh", "-c", NOTE, "short"], "scale": 1000})

    text = farfleet("run", 0, tasks).text
    profiled = json.loads(farfleet("profile", 0, tasks, "--json").stdout)["tasks"]

    assert text.index("Profiling: 2 trials, one at a time, about 10.2 s in all") < text.index("started")
    assert noted() == ["short 1", "short 1", "t1 real", "t2 real", "t3 real"]
    assert profiled["t1"] == profiled["t3"] and min(profiled["t3"].values()) >= 1


def test_a_trial_that_resumes_from_a_checkpoint_is_flagged_and_not_recorded(node, monkeypatch):
    # However slow this machine is, the later trials are then too fast.
    monkeypatch.setattr(speedups, "MOST_GAIN", 1e-6)
    command = f"{NOTE}; [ -e checkpoint ] || sleep 0.4; touch checkpoint"
    tasks = manifest({"name": "a", "command": command, "seconds": {"2g": 5}})

    first = farfleet("profile", 0, tasks, "--write", "--json")
    again = farfleet("profile", 0, tasks)

    assert re.search(r"Task a took .* on 2g.12gb, .* on 4g.24gb, an impossible speed-up.*FARFLEET_TRIAL", first.stderr)
    result = json.loads(first.stdout)
    assert result["impossible"] == {"a": ["2g", "4g"]} and seconds()["A30"] == {
        "1g": result["tasks"]["a"]["1g"],
        "2g": 5,
    }
    (cached,) = json.loads(node.path("/var/lib/farfleet/timings.json").read_text())["tasks"]["A30"].values()
    assert [name for name, took in cached.items() if took] == ["1g.6gb"]
    assert len(noted()) == 3 and again.stdout.count("impossible") == 2
    assert "Task a now takes" in farfleet("profile", 0, tasks, "--again").stderr


def test_two_models_get_a_table_each_and_a_size_without_an_instance_keeps_its_time(node):
    guess = {"2g": 900, "4g": 500, "7g": 300}
    tasks = manifest({"name": "a", "command": "true", "memory_gb": 10, "seconds": guess})

    farfleet("profile", 1, tasks, "--write")
    node.inject("NO_PERMISSION", call="CreateGpuInstance", gpu=0, nth=3, times=None)
    shown = farfleet("profile", 0, tasks, "--write").text

    assert list(seconds()) == ["H100-80GB", "A30", "other"] and seconds()["other"] == guess and "not tried" in shown
    assert max(seconds()["H100-80GB"].values()) < 300 and seconds()["A30"]["2g"] < 300 and seconds()["A30"]["4g"] == 500


def test_a_checkpoint_from_the_trials_on_another_model_is_flagged(monkeypatch):
    monkeypatch.setattr(speedups, "MOST_GAIN", 1e-6)
    command = "[ -e checkpoint ] || sleep 0.4; touch checkpoint"
    tasks = manifest({"name": "a", "command": command, "memory_gb": 20})

    assert re.search(r"Task a now takes .* on 4g.24gb, and took .* on 1g.20gb", farfleet("run", "all", tasks).stderr)


def test_the_commands_name_the_one_that_does_what_they_do_not():
    tasks = manifest({"name": "good", "command": "true"}, {"name": "bad", "command": "false"})

    first, second = (farfleet("run", 0, tasks, "--no-profile", fails=True).text for _ in range(2))

    assert "`farfleet times`" in first and "Every task runs again" not in first
    assert "Every task runs again, though only 1 did not succeed last time. `farfleet retry`" in second
    assert "give that command again" in farfleet("retry", "--again").stderr


def test_a_failed_task_can_be_retried_after_profiling_on_its_gpu():
    tasks = manifest({"name": "good", "command": NOTE}, {"name": "bad", "command": "test -e mended"})
    farfleet("run", 0, tasks, "--no-profile", fails=True)
    Path("mended").touch()

    farfleet("profile", 0)

    assert "Retrying 1 task" in farfleet("retry").text and len(noted()) == 1
