import json

import pytest
import yaml

from farfleet.running.taskfile import read_task_file
from farfleet.running.writeback import write_times

TIMES = {"a": {"1g": None, "2g": 2.5}, "b": {"1g": 4.0, "2g": 3.0}}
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


@pytest.fixture
def written(tmp_path):
    def write(text, name="tasks.yml", target=None):
        (tmp_path / name).write_bytes(text.encode())
        path = tmp_path / (target or name)
        write_times(read_task_file(tmp_path / name, str(tmp_path.stat().st_uid)), "A30", TIMES, path)
        return path.read_bytes().decode()

    return write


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
    ],
)
def test_times_that_tasks_share_through_an_anchor_change_for_one_only(written, tasks):
    result = yaml.safe_load(written(f"version: 1\ntasks: {tasks}\n"))

    assert {task["name"]: task["seconds"]["A30"] for task in result["tasks"]} == {"a": {"2g": 2.5}, "other": {"1g": 9}}


def test_json_stays_json_and_times_for_any_model_stay_so(written):
    text = json.dumps({"version": 1, "tasks": [{"name": "a", "command": "c", "seconds": {"1g": 9, "7g": 1}}]})

    assert json.loads(written(text, "tasks.json"))["tasks"][0]["seconds"] == {"7g": 1, "2g": 2.5}


def test_the_authors_file_becomes_a_manifest(written, tmp_path):
    (tmp_path / "a.sh").touch()

    [task] = yaml.safe_load(written(f"a {tmp_path} a.sh\n", "tasks.txt", "tasks.yml"))["tasks"]

    assert task == {"name": "a", "seconds": {"A30": {"2g": 2.5}}, "dir": str(tmp_path), "command": ["sh", "a.sh"]}
