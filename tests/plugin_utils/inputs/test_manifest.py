import math
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import (
    Manifest,
    Service,
    Task,
    parse_manifest,
    read_manifest,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.tables import ANY_MODEL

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
        ("{name: a, seconds: {1g: 5x}}", r"seconds.1g: '5x' is not a time"),
        ("{name: a, seconds: {1g: true}}", r"True is not a finite number"),
        ("{name: a, seconds: [5]}", r"seconds: \[5\] is not a mapping.* one for each size"),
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
        ("{name: a, command: [python, {lr}]}", r"command\[1\]: .*Put it in quotes"),
        ("{name: a, seconds: {1g: 1,5}}", r"seconds: a number has a comma in it.* 1.5"),
        ("{name: a, seconds: {A30: {1g: 1,5h}}}", r"seconds.A30: a number has a comma"),
        ("{name: a, memory_gb: 1,5}", r": a number has a comma"),
        ("{name: a, timeout: '1,500'}", r"timeout: the comma in '1,500' could mark decimals or thousands"),
        ("{name: a, seconds: {1g:5}}", r"seconds: a key is run together with its value"),
        ("{name: a, timeout: 1:30}", r"hours and minutes, or minutes and seconds. Write 1h30m or 1m30s"),
        ("{name: a, timeout: 0s}", r"timeout: 0 is .*above 0"),
        ("{name: a, timeout: 1h30}", r"'1h30' is not a time"),
        ("{name: a, timeout: 30m1h}", r"is not a time"),
        ("{name: a, timeout: 1:75:00}", r"is not a time"),
        ("{name: a, seconds: 9999d}", r"up to 100,000,000 seconds"),
        ("{name: a, seconds: '1e999'}", r"not a finite number"),
        ("{name: a, memory_gb: 24TFLOPS}", r"is not an amount of memory"),
        ("{name: a, gpus: 2}", r"gpus: this key is not known. A task runs on one MIG instance"),
        ("{name: a, trial: {command: x, scale: 0}}", r"trial.scale: 0 is .*above 0"),
        ("{name: a, trial: {cmd: x}}", r"trial.cmd: this key is not known"),
        ("{name: a, trial: python x.py}", r"trial: this has no `command`"),
        (r'{name: "a\uFFFE"}', r"printable characters"),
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


@pytest.mark.parametrize(
    "form", ["tasks: [{name: a, env: %s}]", "services: [{name: a, env: %s}]", "defaults: {env: %s}"]
)
@pytest.mark.parametrize(
    "env",
    [
        *("{T: !hunter2}", "{T: !hunter2 x}", "{T: !!int hunter2}", "{T: !!float hunter2}"),
        *("{T:hunter2}", "{T hunter2}", "{T=hunter2}", "{T=hunter2: x}", "{T:hunter2,T:hunter2}", "T=ab,hunter2"),
        *("{T: ab,hunter2}", "{T: a,hunter2,hunter2}", "{T: *hunter2}", "{T: &hunter2}", "{T: {hunter2}}"),
        *("{T: [hunter2]}", "{T: @hunter2}", "{T: a: hunter2}", "{T: a}hunter2}", "{T: hunter2, T: hunter2}"),
        "&e {T: hunter2}, image: *e, capabilities: [*e], dir: [*e]",
    ],
)
def test_no_slip_in_env_is_quoted(tmp_path, form, env):
    with pytest.raises(InvalidInput, match=r"w\.yml:\d") as raised:
        read(tmp_path, f"version: 1\n{form % env}\n")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        *((each, 5400) for each in ("1h30m", "90m", "1.5h", "1 h 30 min", "1H30M", "01:30:00", "1:30:00", "0-01:30")),
        *(("1-00:00:00", 86400), ("1 day 2 hours", 93600), ("'90'", 90), ("250ms", 0.25), ("1.1h", 3960)),
    ],
)
def test_a_time_is_read_as_people_write_it(tmp_path, written, seconds):
    text = "version: 1\ntasks: [{name: a, timeout: T, seconds: T}, {name: b, seconds: {A30: {1g: T}}}]"
    a, b = read(tmp_path, text.replace("T", written)).tasks
    # A timeout is hashed as it is, so 90m must give what 5400 does, and not 5400.0.
    assert repr(a.timeout) == repr(seconds)
    assert (a.rough_seconds, a.seconds, b.seconds) == (seconds, {}, {"A30": {"1g": seconds}})


@pytest.mark.parametrize(("written", "gb"), [("24GB", 24), ("24 g", 24), ("500MB", 0.5), ("1GiB", 2**30 / 1e9)])
def test_memory_may_have_a_unit(tmp_path, written, gb):
    assert read(tmp_path, f"version: 1\ntasks: [{{name: a, memory_gb: {written}}}]").tasks[0].memory_gb == gb


def test_a_manifest_of_the_last_release_keeps_its_hash(tmp_path):
    text = """version: 1
tasks:
- {name: "a{x}", command: [kill, +5, -0, 007, 1:30, "{x}", no], env: {A: 1, B: 0}, timeout: 600, seconds: {1G: 1e3}}
- {name: b, command: "echo ${x} {x}", timeout: 6.0e2, memory_gb: 8, seconds: {A30: {1g: 2.50}, H200: {}}, retries: +1}
"""
    workload = Workload.load({"workload": "rel.yml", "mode": "run"}, Path, lambda _: read(tmp_path, text))
    assert workload.basis(["n"]) == "9b4a1789febc50cc"


def test_ansibles_true_is_not_taken_for_a_word():
    with pytest.raises(InvalidInput, match=r"inline.tasks\[0\].env.A: Ansible has read .* Put it in quotes"):
        parse_manifest(Document({"version": 1, "tasks": [{"name": "a", "env": {"A": True}}]}, "inline"))


def test_services_are_read_and_take_no_defaults(tmp_path):
    text = """version: 1
defaults: {memory_gb: 8}
services:
  - {name: a, replicas: '2', size: 1G.10GB, spare: yes, env: {LR: 0.10}}
  - {name: b, rate: 2.4e3, throughput: {A30: {1G: 180}}, one_size: True, memory_gb: 5GB}
"""
    assert read(tmp_path, text).services == (
        Service("a", replicas=2, size="1g.10gb", spare=True, env={"LR": "0.10"}),
        Service("b", rate=2400, throughput={"A30": {"1g": 180}}, one_size=True, memory_gb=5),
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("size: 1g", "neither `replicas` nor `rate`"),
        ("replicas: 1, size: 1g, rate: 5", "both `replicas` and `rate`"),
        ("replicas: 1", "how large a replica is"),
        ("replicas: 1, size: 1g, throughput: {1g: 5}", "counts only towards a `rate`"),
        ("rate: 5", "no `throughput`"),
        ("rate: 5, throughput: {A30: {}}", "no `throughput`"),
        ("rate: 5, throughput: {1g: 5}, size: 1g", "both a `size` and a `rate`"),
        ("rate: 5, throughput: 5", "a throughput for each size"),
        ("rate: 5, throughput: {1g: 5, 1G: 6}", "spellings of one name"),
        ("replicas: 1, size: small", "Use a size such as 1g"),
        ("replicas: 1, size: 1g, spare: 2", "spare: 2 is not true or false"),
        *((f"replicas: {bad}, size: 1g", "replicas: ") for bad in ("0", "-1", "1.5", ".nan", ".inf", "true", "100001")),
        *(
            (form % bad, place)
            for form, place in [("rate: %s, throughput: {1g: 5}", "rate: "), ("rate: 5, throughput: {1g: %s}", "1g: ")]
            for bad in ("0", "-1", ".nan", ".inf", "1e-9", "1e13", "true", "fast", "null")
        ),
    ],
)
def test_a_bad_service_is_refused(tmp_path, entry, message):
    with pytest.raises(InvalidInput, match=rf"w.yml:3: services\[0\].*{message}"):
        read(tmp_path, f"version: 1\nservices:\n  - {{name: a, {entry}}}\n")


@pytest.mark.parametrize(("tasks", "first"), [("[]", "services"), ("[{name: a}]", "tasks")])
def test_a_name_serves_one_task_or_service(tmp_path, tasks, first):
    service = "{name: a, replicas: 1, size: 1g}"
    with pytest.raises(InvalidInput, match=rf"services\[1\].name: 'a' is also the name of {first}\[0\]"):
        read(tmp_path, f"version: 1\ntasks: {tasks}\nservices: [{service}, {service}]")


def test_too_many_services_are_refused():
    with pytest.raises(InvalidInput, match="2,001 services are over the limit of 2,000"):
        parse_manifest(Document({"version": 1, "services": [{}] * 2001}, "inline"))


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
    try:
        parse_manifest(Document(data, "inline"))
    except InvalidInput as error:
        # These are the rules that the schema does not state.
        assert not schemas.validator("workload").is_valid(data) or re.search("NUL|spelling|also the name", str(error))
    else:
        assert schemas.validator("workload").is_valid(data)
