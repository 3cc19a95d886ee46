import json

import pytest
import yaml

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import read_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.guesses import with_guesses
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import times_on
from farfleet.running.taskfile import read_task_file
from farfleet.running.writeback import write_times

TIMES = {"a": {"A30": {"1g.6gb": None, "2g.12gb": 2.5}}, "b": {"A30": {"1g.6gb": 4.0, "2g.12gb": 3.0}}}
COMMENTED = """\
# Before the marker.
---
version: 1  # The format.
tasks:
  # First.
  - name: a
    seconds:
      a30: {1g: 9, 2G: 9, 4g: 9}  # Guessed.
      H200: {1g: 1}
    command: [echo, "007", 'on', no, 010]

  # Second.
  - name: b
    command: echo b  # Quick.
"""
SWEEP = """\
version: 1
defaults:
  seconds: {1g: 3h, 4g: 01:10:00}  # For all.
  command: [train, 0.10, 1e-4]
tasks:
  - name: t-{seed}  # The sweep.
    matrix: {seed: [1, 2, 3]}
  - name: t-{seed}
    matrix: {seed: [4]}
  - name: rough
    seconds: 90m  # By eye.
    retries: 1
"""


@pytest.fixture
def written(tmp_path):
    def write(text, name="tasks.yml", target=None, times=TIMES):
        (tmp_path / name).write_bytes(text.encode())
        path = tmp_path / (target or name)
        write_times(read_task_file(tmp_path / name, str(tmp_path.stat().st_uid)), times, path)
        return path.read_bytes().decode()

    return write


def times_for(path, model):
    gpus = parse_gpu_list(f"{model}:1")
    return {task.name: times_on(task, gpus[0].model) for task in with_guesses(read_manifest(path).tasks, gpus)}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_nothing_but_the_times_changes(written, newline):
    expected = COMMENTED.replace("{1g: 9, 2G: 9, 4g: 9}  #", "{2G: 2.5, 4g: 9}       #").replace(
        "name: b\n", "name: b\n    seconds:\n      A30: {1g: 4.0, 2g: 3.0}\n"
    )

    assert written(COMMENTED.replace("\n", newline)) == expected.replace("\n", newline)


@pytest.mark.parametrize(
    "tasks",
    [
        "[{name: a, command: c, seconds: &t {A30: {1g: 9}}}, {name: other, command: c, seconds: *t}]",
        "[{name: other, command: c, seconds: {A30: &t {1g: 9}}}, {name: a, command: c, seconds: {A30: *t}}]",
        "[&t {name: other, command: c, seconds: {A30: {1g: 9}}}, {<<: *t, name: a}]",
        "[&t {name: a, command: c, seconds: {A30: {1g: 9}}}, {<<: *t, name: other}]",
        "[{name: a, command: c, seconds: &t {1g: 9}}, {name: other, command: c, seconds: *t}]",
        "[&t {name: a, command: c}, {<<: *t, name: other}]\ndefaults: {seconds: {1g: 9}}",
        "[{name: other, command: c, seconds: &t {A30: {1g: 9}}}, {name: a, command: c, seconds: {<<: *t}}]",
    ],
)
def test_times_that_tasks_share_change_for_one_only(written, tmp_path, tasks):
    written(f"version: 1\ntasks: {tasks}\n")

    assert times_for(tmp_path / "tasks.yml", "A30") == {"a": {"2g": 2.5}, "other": {"1g": 9}}


def test_each_model_gets_a_table_and_no_old_time_is_dropped(written, tmp_path):
    text = "version: 1\ntasks:\n- name: a\n  command: c\n  seconds:\n    1g: 9  # Slow.\n    4g: 5\n    7g: 1\n"

    text = written(text, times={"a": {"H100-80GB": {"1g.10gb": 3.0, "4g.40gb": None}}})
    text = written(text, times={"a": {"A30": {"1g.6gb": 7.0, "2g.12gb": 6.0}}})

    assert "# Slow." in text and yaml.safe_load(text)["tasks"][0]["seconds"] == {
        "H100-80GB": {"1g": 3, "7g": 1},
        "A30": {"1g": 7, "2g": 6, "4g": 5},
        "other": {"1g": 9, "4g": 5, "7g": 1},
    }
    assert times_for(tmp_path / "tasks.yml", "A100-40GB") == {"a": {"1g": 9, "4g": 5, "7g": 1}}


@pytest.mark.parametrize(("model", "size"), [("NVIDIA H100 80GB HBM3", "1g"), ("h100-80gb", "1g.10GB")])
def test_a_time_replaces_the_one_that_applies_however_that_is_named(written, model, size):
    text = json.dumps({"version": 1, "tasks": [{"name": "a", "command": "c", "seconds": {model: {size: 9}}}]})

    result = written(text, "tasks.json", times={"a": {"H100-80GB": {"1g.10gb": 2.5}}})

    assert json.loads(result)["tasks"][0]["seconds"] == {model: {size: 2.5}}


def test_a_sweep_gets_its_medians_and_defaults_and_figures_stay(written, tmp_path):
    took = {"t-1": 100.0, "t-2": 4200.0, "t-3": 9000.0, "rough": 700.0}

    text = written(SWEEP, times={name: {"A30": {"1g.6gb": seconds}} for name, seconds in took.items()})

    assert text.startswith(SWEEP[: SWEEP.index("    matrix")]) and "# By eye." in text
    assert "A30: {1g: 1h10m, 4g: 01:10:00}" in text and "A30: {1g: 11m40s}" in text
    on_a30, elsewhere = (times_for(tmp_path / "tasks.yml", model) for model in ("A30", "A100-40GB"))
    assert [on_a30[name]["1g"] for name in ("t-1", "t-3", "t-4", "rough")] == [4200, 4200, 10800, 700]
    assert [elsewhere[name]["1g"] for name in ("t-1", "rough")] == [10800, 5400]


def test_a_file_that_was_edited_meanwhile_is_left_alone(tmp_path):
    (path := tmp_path / "tasks.yml").write_text(COMMENTED)
    source = read_task_file(path, str(tmp_path.stat().st_uid))
    path.write_text(edited := COMMENTED.replace("echo b", "echo c"))

    with pytest.raises(FarfleetError, match="edited meanwhile"):
        write_times(source, TIMES, path)
    assert path.read_text() == edited


def test_the_authors_file_becomes_a_manifest(written, tmp_path):
    (tmp_path / "a.sh").touch()

    [task] = yaml.safe_load(written(f"a {tmp_path} a.sh\n", "tasks.txt", "tasks.yml"))["tasks"]

    assert task == {"name": "a", "seconds": {"A30": {"2g": 2.5}}, "dir": str(tmp_path), "command": ["sh", "a.sh"]}


def test_a_sweeps_values_keep_their_spelling(written, tmp_path):
    written("version: 1\ntasks:\n  - {name: a, command: [x, 0.10, true, '{on}'], matrix: {on: [True]}}\n")
    [task] = read_manifest(tmp_path / "tasks.yml").tasks
    assert task.is_timed
    assert task.command == ("x", "0.10", "true", "True")


def test_times_of_real_runs_leave_a_task_every_size_that_it_had(tmp_path):
    path = tmp_path / "tasks.yml"
    path.write_text(
        "version: 1\ndefaults: {command: c}\ntasks:\n- name: free\n- {name: figure, seconds: 1h}\n"
        "- {name: sized, seconds: {2g: 9}}\n- name: failed\n"
    )
    ran = {"A30": {"2g.12gb": 50.0}}
    times = {"free": ran, "figure": ran, "sized": ran, "failed": {"A30": {"1g.6gb": None, "2g.12gb": 50.0}}}

    for _ in range(2):
        write_times(read_task_file(path, str(tmp_path.stat().st_uid)), times, path, rough=True)

    every_size, one_size = {"1g": 80, "2g": 50, "4g": 35}, {"2g": 50}
    assert times_for(path, "A30") == {"free": every_size, "figure": every_size, "sized": one_size, "failed": one_size}
    assert len(times_for(path, "H200")["free"]) == 5
