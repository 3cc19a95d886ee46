import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import (
    ANY_MODEL,
    Manifest,
    Task,
    parse_manifest,
    read_manifest,
)

FULL = """\
version: 1
name: nightly
tasks:
  - name: finetune
    memory_gb: 30
    seconds:
      h100-80gb: {3G: 410, 7g.80GB: 1.9e2}
    command: [python, train.py, 3]
    image: trainer:1
    capabilities: [video]
    dir: /srv/finetune
    env: {TOKEN: hunter2, THREADS: 4}
    timeout: 600
    retries: 2
    user: ml
    cpus: 4
  - {name: "{{ no }}", command: echo $HOME, seconds: {1g: 2}}
  - {name: no, command: [profile-me]}
"""


def read(tmp_path: Path, text, encoding="utf-8"):
    path = tmp_path / "w.yml"
    path.write_bytes(text.encode(encoding))
    return read_manifest(path)


def test_every_field_is_read(tmp_path):
    manifest = read(tmp_path, FULL)
    first = Task(
        name="finetune",
        seconds={"h100-80gb": {"3g": 410, "7g.80gb": 190}},
        memory_gb=30,
        command=("python", "train.py", "3"),
        image="trainer:1",
        capabilities=("video",),
        dir="/srv/finetune",
        env={"TOKEN": "hunter2", "THREADS": "4"},
        timeout=600,
        retries=2,
        user="ml",
        cpus=4,
    )
    second = Task("{{ no }}", {ANY_MODEL: {"1g": 2}}, command=("sh", "-c", "echo $HOME"))
    assert manifest == Manifest((first, second, Task("no", command=("profile-me",))), "nightly")
    assert manifest.tasks[1].where().endswith("w.yml:17: tasks[1]")
    assert "hunter2" not in repr(manifest)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert read(tmp_path, FULL.replace("\n", "\r\n\r\n"), "utf-8-sig") == read(tmp_path, FULL)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{name: a, seconds: {1g: 0}}", r"seconds.1g: 0 is .*above 0"),
        ("{name: a, seconds: {1g: -2}}", r"seconds.1g: -2 is .*above 0"),
        ("{name: a, seconds: {1g: .inf}}", r"seconds.1g: inf is not a finite number"),
        ("{name: a, seconds: {A30: {1g: .nan}}}", r"seconds.A30.1g: nan is not a finite number"),
        ("{name: a, seconds: {1g: 5s}}", r"seconds.1g: '5s' is not a finite number"),
        ("{name: a, seconds: {1g: true}}", r"True is not a finite number"),
        ("{name: a, seconds: 5}", r"seconds: 5 is not a mapping. Give a time for each size"),
        ("{name: a, seconds: {1: 5}}", r"Use a size such as 1g"),
        ("{name: a, seconds: {1gb: 5}}", r"'1gb' is not in an allowed form. Use a size"),
        ("{name: a, seconds: {A30: {1g: 5}, 2g: 3}}", r"seconds.2g: 3 is not a mapping"),
        ("{name: a, seconds: {1g: 5, 1G: 6}}", r"1g, 1G are spellings of one name"),
        ("{name: a, seconds: {A30: {1g: 5}, a30: {1g: 6}}}", r"A30, a30 are spellings of one name"),
        ("{name: a, second: {1g: 5}}", r"second: this key is not known. Did you mean seconds"),
        ("{name: first}", r"name: 'first' is also the name of tasks\[0\]"),
        ("{seconds: {1g: 5}}", r"'name' is missing"),
        ('{name: "a\\e[2J"}', r"Use one line"),
        ("{name: a, cpus: 2.0}", r"cpus: 2.0 is not a whole number"),
        ("{name: a, command: [python, 3.10]}", r"command\[1\]: .*Put it in quotes"),
        ("{name: a, capabilities: [vidoe]}", r"Did you mean video"),
    ],
)
def test_a_fault_is_placed_and_explained(tmp_path, entry, message):
    with pytest.raises(InvalidInput, match=rf"w.yml:4: tasks\[1\].*{message}"):
        read(tmp_path, f"version: 1\ntasks:\n  - name: first\n  - {entry}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is not a mapping"), ("tasks: []", "'version' is missing"), ("{version: 2, tasks: []}", "later farfleet")],
)
def test_a_file_that_is_no_manifest_is_refused(tmp_path, text, message):
    with pytest.raises(InvalidInput, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "tasks",
    [
        [{"name": "a", "env": ["KEY=hunter2"]}],
        [{"name": "a", "env": "KEY=hunter2"}],
        [{"name": "a", "env": {"KEY=hunter2": None}}],
        [{"name": "a", "env": {"KEY": "hunter2\0"}}],
        [{"name": "a", "env": {"KEY": ["hunter2"]}}],
        [[{"env": {"KEY": "hunter2"}}]],
        {"env": {"KEY": "hunter2"}},
    ],
)
def test_errors_never_quote_the_environment(tasks):
    with pytest.raises(InvalidInput) as raised:
        parse_manifest(Document({"version": 1, "tasks": tasks}, "inline"))
    assert "hunter2" not in str(raised.value)


def test_too_many_tasks_are_refused():
    with pytest.raises(InvalidInput, match="100,001 tasks are over the limit of 100,000"):
        parse_manifest(Document({"version": 1, "tasks": [{}] * 100_001}, "inline"))


atoms = st.sampled_from([None, True, 0, 1, -1, 2.0, 0.5, 10**400, math.nan, math.inf, "", "a", "a\n", "\0", "video"])
keys = st.sampled_from(["1g", "1g\n", "whole", "A30", "", 1, None])
values = st.recursive(atoms, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2))
fields = st.sampled_from(list(schemas.load("workload")["$defs"]["task"]["properties"]))


@settings(max_examples=400)
@given(fields | st.just("seconds"), atoms | values)
def test_the_fast_check_agrees_with_the_schema(field, value):
    data = {"version": 1, "tasks": [{"name": "a", field: value}]}
    if schemas.validator("workload").is_valid(data):
        assert len(parse_manifest(Document(data, "inline")).tasks) == 1
    else:
        with pytest.raises(InvalidInput):
            parse_manifest(Document(data, "inline"))
