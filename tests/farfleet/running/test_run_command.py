"""`farfleet run`, `profile`, `status` and `cancel` on a simulated node, with real tasks."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import nvml_writer
from farfleet.cli.main import cli
from tests.support.batches import is_running
from tests.support.commands import FOUND, farfleet, in_background, log, manifest, scripts, untouched
from tests.support.history import history_of


def test_the_authors_task_file_is_profiled_once_planned_and_run(node, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "kept")
    tasks = scripts(gauss='echo "$CUDA_VISIBLE_DEVICES $PWD $FROM_SHELL"', broken="echo oops >&2; exit 3")

    first = farfleet("run", 0, tasks, "--gantt", "run.svg", fails=True)
    second = farfleet("run", 0, scripts(gauss=Path("jobs/gauss.sh").read_text().strip()), "--step", typed="\n" * 3)

    assert re.search(r"^INFO: \d\d:\d\d:\d\d\.\d+ .* Task gauss started on \dg\.\d+gb@\d", first.stdout, re.M)
    assert re.search(r"^INFO: .* Task gauss finished in", first.stdout, re.M) and "makespan" in first.text.lower()
    assert re.search(r"^ERROR: .* Task broken failed on every size", first.stderr, re.M)
    assert "GPU 0 (A30): ends at" in first.stdout and "1 of 2 tasks did not succeed" in first.text
    assert re.fullmatch(rf"(MIG-\S+ {Path('jobs').resolve()} kept\n){{2}}", log("gauss"))
    assert log("broken@1g.6gb") == "oops\n" and log("gauss@1g.6gb").count("\n") == 1
    assert re.findall("Press Enter to (.*)", second.stderr) == ["enable MIG on GPU 0.", "plan.", "run the tasks."]
    assert all(word in Path("run.svg").read_text() for word in ("Planned", "Actual", "gauss")) and untouched(node)
    modes = [[each.gpus[0].after["mig_enabled"] for each in event.entries] for event in history_of(node)]
    assert modes == [[True, False]] * 2 and {event.origin.via for event in history_of(node)} == {"farfleet run"}


@pytest.mark.parametrize("arguments", [(0, "--no-mig"), (2,)], ids=["no-mig", "card-without-mig"])
def test_a_whole_card_sees_no_mutating_call(node, trace, monkeypatch, arguments):
    monkeypatch.setattr(nvml_writer.Writer, "__init__", lambda *_: pytest.fail("NVML was opened for writing"))
    tasks = scripts(b=trace.command("b")[2], a=trace.command("a")[2], bad="exit 9")

    ran = farfleet("run", arguments[0], tasks, *arguments[1:], fails=True)
    profiled = farfleet("profile", arguments[0], tasks, *arguments[1:], "--json", fails=True)

    uuid = node.gpu_uuid(arguments[0])
    assert [line[:3] for line in trace.lines[:4]] == [[what, name, uuid] for name in "ba" for what in ("start", "end")]
    assert re.search(r"^ERROR: .* Task bad failed after .* exited with 9", ran.stderr, re.M)
    times = json.loads(profiled.stdout)["tasks"]
    assert times["a"]["whole"] > 0 and times["bad"] == {"whole": None}
    assert node.calls() == [] and untouched(node)


def test_no_mig_refuses_a_card_that_is_partitioned(node):
    assert "MIG is on" in farfleet("run", 1, scripts(a="true"), "--no-mig", fails=True).text and not node.calls()


@pytest.mark.parametrize("arguments", [(0, "--no-mig"), (2,)], ids=["no-mig", "card-without-mig"])
def test_a_whole_card_needs_no_root_even_beside_a_partitioned_one(node, trace, arguments):
    node.configure(privileged=False)
    tasks = manifest({"name": "a", "seconds": {"4g": 1, "whole": 1}, "cpus": 1, "command": trace.command("a")})
    farfleet("run", arguments[0], tasks, *arguments[1:])
    assert trace.lines[-1][:3] == ["end", "a", node.gpu_uuid(arguments[0])]
    assert "needs root" in farfleet("run", 0, tasks, fails=True).text


def test_a_dead_card_is_named_and_the_next_one_runs_on_two_starts_of_nvml(node):
    tasks = manifest({"name": "a", "seconds": {"4g": 1}, "command": "true"})
    node.configure(persistence_mode=False)
    node.lose(0, "UNKNOWN")
    assert "GPU 0: NVML could not read it" in farfleet("run", 0, tasks, fails=True).text
    node.clear_calls()
    assert re.search(r"^a +done", farfleet("run", 1, tasks).stdout, re.M)
    assert (node.layout(1), node.cold_starts) == (FOUND, 2)


def test_a_gpu_that_is_busy_or_owned_is_not_taken_unasked(node):
    tasks = manifest({"name": "[red]a", "seconds": {"4g": 1}, "command": "true"})
    pid = node.occupy(1, "1g.6gb@1")
    assert f"pid {pid}" in farfleet("run", 1, tasks, fails=True).text and not node.calls()
    declared = {"gpus": [{"devices": [0], "profiles": {"2g.12gb": 2}}]}
    with node.activate():
        agent.handle(Request("mig", declared), check_mode=False)

    assert "it belongs to mig" in farfleet("run", 0, tasks, fails=True).text
    assert re.search(r"^\[red\]a +done", farfleet("run", 0, tasks, "--allow", "takeover").stdout, re.M)

    with node.activate():
        assert not agent.handle(Request("mig", declared), check_mode=True)["changed"]


@pytest.fixture
def under_way(node, trace):
    """A command of its own has finished one task on GPU 1 and is running the next."""
    tasks = manifest(
        {"name": "quick", "seconds": {"4g": 1}, "command": trace.command("quick")},
        {"name": "slow", "seconds": {"4g": 1}, "command": trace.command("slow", gate="slow")},
    )
    with in_background("run", "1", tasks) as process:
        process.task = trace.await_start("slow")
        yield process
        process.kill()


def test_ctrl_c_ends_the_tasks_and_leaves_the_gpu_as_it_was_found(node, under_way):
    assert "1 running, 1 done" in farfleet("status").stdout
    assert "another farfleet command" in farfleet("run", 1, "tasks.yml", fails=True).text

    under_way.send_signal(signal.SIGINT)

    assert under_way.wait(120) == 1 and b"interrupted" in under_way.stderr.read()
    assert not is_running(under_way.task) and untouched(node)


def test_a_killed_run_is_resumed_by_the_same_command(node, trace, under_way):
    under_way.kill()
    under_way.wait()
    assert json.loads(farfleet("status", "--json").stdout)["batches"][0]["state"] == "stalled"
    trace.open("slow")

    farfleet("run", 1, "tasks.yml")

    assert trace.started == trace.ended == ["quick", "slow"] and untouched(node)


def test_a_task_that_failed_on_every_size_does_not_keep_a_killed_run_from_resuming(node, trace):
    tasks = manifest(
        {"name": "broken", "command": "false"},
        {"name": "slow", "seconds": {"4g": 1}, "command": trace.command("slow", gate="slow")},
    )
    with in_background("run", "1", tasks) as process:
        trace.await_start("slow")
        process.kill()
    trace.open("slow")

    resumed = farfleet("run", 1, tasks, fails=True)

    assert "Task broken failed its trial" in resumed.stderr and "1 of 2 tasks did not succeed" in resumed.text
    assert trace.started == trace.ended == ["slow"] and untouched(node)


@pytest.mark.parametrize("command", [["run"], ["profile", "--write"]], ids=" ".join)
def test_cancelling_the_trials_ends_the_command(node, trace, command):
    hangs_once = f"[ $(grep -c start {trace.path}) != 2 ] || sleep 300"
    tasks = manifest({"name": "a", "command": trace.command("a", hangs_once)})
    written = Path(tasks).read_text()
    with in_background(*command, "1", tasks) as process:
        trace.await_start("a", times=2)

        farfleet("cancel")

        assert b"profiling was cancelled" in process.communicate(timeout=120)[1] and process.returncode == 1
    assert trace.started == ["a", "a"] and Path(tasks).read_text() == written and untouched(node)


def test_a_node_that_tells_nothing_of_itself_runs_tasks_on_cores_of_their_own(node, tmp_path):
    command = "grep Cpus_allowed_list /proc/self/status"
    tasks = manifest({"name": "a", "seconds": {"1g": 1}, "cpus": 1, "command": command})
    (tmp_path / "empty").mkdir()

    with node.activate():
        result = CliRunner().invoke(cli, ["run", "0", tasks], env={"FARFLEET_ROOT": str(tmp_path / "empty")})

    assert result.exit_code == 0, result.exception
    assert log("a").split()[1].isdigit() and untouched(node)


def test_a_killed_run_is_cleared_up_by_cancel(node, under_way):
    under_way.kill()
    under_way.wait()

    assert "Did you mean" in farfleet("cancel", "slwo", fails=True).text and is_running(under_way.task)
    assert farfleet("cancel").stdout == "Cancelled 1 task: slow\n"

    assert not is_running(under_way.task) and untouched(node)


def test_profiling_marks_a_size_unusable_and_writes_the_rest_back(node, trace):
    Path("tasks.yml").write_text(
        "# Nightly.\nversion: 1\ntasks:\n  - name: a  # Large.\n"
        f"    command: 'nvidia-smi -L | grep $CUDA_VISIBLE_DEVICES | grep -v 1g.6gb && echo start a >> {trace.path}'\n"
    )

    result = json.loads(farfleet("profile", 0, "tasks.yml", "--write", "--json").stdout)
    shown = farfleet("profile", 0, "tasks.yml")

    times = result["tasks"]["a"]
    assert times["1g"] is None and "unusable" in shown.stdout and trace.started == ["a", "a"]
    assert sorted(result["instances"]) == ["1g.6gb", "2g.12gb", "4g.24gb"]
    text = Path("tasks.yml").read_text()
    assert yaml.safe_load(text)["tasks"][0]["seconds"] == {"A30": {"2g": times["2g"], "4g": times["4g"]}}
    assert text.startswith("# Nightly.\nversion: 1\ntasks:\n  - name: a  # Large.\n") and untouched(node)


def test_a_changed_script_is_profiled_again(node, trace):
    for body, arguments in (("", ()), ("", ()), ("; true", ()), ("; true", ("--again",))):
        farfleet("profile", 2, scripts(a=trace.command("a")[2] + body), *arguments)

    assert trace.started == ["a"] * 3


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a jobs a.sh\n\nb jobs\n", "tasks.txt:3: this line has 2 fields, not 3"),
        ("a jobs a.sh\nb my jobs a.sh\n", "tasks.txt:2: this line has 4 fields"),
        ("a jobs a.sh\na jobs a.sh\n", "tasks.txt:2: 'a' is also the name at tasks.txt:1"),
        ("a gone a.sh\n", "tasks.txt:1: there is no directory "),
        ("a jobs gone.sh\n", "tasks.txt:1: there is no script "),
        ("a\0 jobs a.sh\n", "tasks.txt:1: this line has a control character"),
        ("# Nothing yet.\n", "tasks.txt: there is no task in it"),
        (
            "version: 1\ntasks: [{name: a, command: id, user: nobody-here}]",
            "tasks.txt:2: tasks[0]: this node has no user",
        ),
        ("version: 1\ntasks: [{name: a, command: id, memory_gb: 30}]", "holds 30 GB"),
    ],
)
def test_bad_input_is_refused_before_anything_changes(node, lines, message):
    Path(scripts(a="true")).write_text(lines)

    assert message in farfleet("run", 0, "tasks.txt", fails=True).text

    assert not node.calls() and not list(Path().glob("logs-*"))


def test_a_task_file_is_read_however_it_was_saved(node):
    Path(scripts(a="echo ran")).write_bytes("\ufeff{{a}}/'b' jobs a.sh \r\n\r\n  c\tjobs\ta.sh".encode())

    farfleet("run", 2, "tasks.txt")

    assert log("{{a}}%2F'b'") == log("c") == "ran\n"


def test_under_sudo_logs_are_opened_with_the_user_s_rights(node, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "nobody")
    tasks = manifest({"name": "a", "command": "true", "dir": "/"})
    os.chmod(".", 0o500)
    try:
        result = farfleet("run", 2, tasks, fails=True)
    finally:
        os.chmod(".", 0o700)

    assert "Permission denied" in result.stderr and not list(Path().glob("logs-*"))
