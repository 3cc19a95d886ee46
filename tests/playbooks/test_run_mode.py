"""`mode: run` through the real Ansible. The molecule scenario covers site.yml's first and second run."""

import json
import sys

import pytest

from tests.support.batches import NodeBatch, Trace, kill_batches

SECRET = "correct horse battery"


@pytest.fixture
def trace(fleet):
    yield Trace(fleet.folder)
    for node in fleet.nodes.values():
        kill_batches(node)


def test_every_host_starts_before_any_waits_and_a_failed_task_fails_its_host(fleet, trace):
    for host in ("a", "b"):
        fleet.add(host, ["A30"], ["pool"], systemd=False)
    # Neither can end until both have started, which one fork would never get to if a host waited first.
    meet = f"until [ $(grep -c start {trace.path}) = 2 ]; do sleep 0.1; done"
    common = {"seconds": {"4g": 10}, "timeout": 200, "env": {"TOKEN": SECRET}}
    tasks = [
        {"name": "{{ good }}", "command": trace.command("good", meet), **common},
        {"name": "bad", "command": trace.command("bad", f"{meet}; false"), **common},
    ]
    fleet.write("night.yml", {"version": 1, "tasks": tasks})
    options = {"workload": "night.yml", "pool": "pool", "mode": "run", "effort": 0.05, "plan": "plan.json"}

    run = fleet.tasks([{"farfleet.node.reconcile": options}], "--forks=1", "--diff", fails=True)

    assert "1 of 1 tasks did not succeed: 'bad' exited with 1" in run.errors and "good" not in run.errors
    results = {result["tasks"][0]["name"]: result for result in run.of("reconcile").values()}
    assert results["{{ good }}"]["tasks"][0]["status"] == "done" and run.changed == ["a", "b"]
    assert SECRET not in json.dumps(run.results) + (fleet.folder / "plan.json").read_text()
    stored = [json.loads(path.read_text())["tasks"] for path in fleet.folder.glob("**/batches/night/estimates.json")]
    assert [task["seconds"] for tasks in stored for task in tasks.values()] == [{"A30": {"4g.24gb": 10}}] * 2


def test_patterns_and_running_again_go_by_all_hosts_of_the_play(fleet, trace):
    nights = {host: NodeBatch(fleet.add(host, ["A30"], systemd=False), fleet.folder) for host in ("a", "b")}
    with nights["a"].node.activate():
        nights["a"].run([("4g.24gb@0", ["x1"])], {"x1": {"command": ["false"]}})
    with nights["b"].node.activate():
        nights["b"].hand_over([("4g.24gb@0", ["x[1]"])])
    asked = [{"tasks": ["x[1]"]}, {"tasks": ["x*", "y*"]}, {"again": True}]

    run = fleet.tasks([{"farfleet.node.batch": {"action": "retry", **each}, "ignore_errors": True} for each in asked])

    told = json.dumps(run.results)
    assert "no task matches 'y*'" in told and "b: workload night: its last run has not ended" in told
    assert run.changed == []


@pytest.mark.slow
def test_site_yml_profiles_on_opt_in_and_the_command_line_follows_and_cancels(fleet, trace):
    declaration = {"workload": "night.yml", "mode": "run", "profile": True, "wait": False, "effort": 0.05}
    node = fleet.add("a", ["A30"], variables={"farfleet_reconcile": declaration}, systemd=False)
    measured = {"name": "measured", "memory_gb": 20, "command": trace.command("measured")}
    endless = {"name": "{{ endless }}", "seconds": {"4g": 9}, "command": trace.command("endless", gate="never")}
    fleet.write("night.yml", {"version": 1, "tasks": [measured, endless]})

    first = fleet.site()
    trace.await_start("endless")
    status = fleet.command("farfleet", "status", "-i", "inventory.yml", "--workload", "night")
    cancel = fleet.command("farfleet", "cancel", "-i", "inventory.yml", "{{ endless }}")
    again = fleet.site(fails=True)
    times = fleet.command("farfleet", "times", "-i", "inventory.yml", "--out", "timed.json")

    assert "profile task 'measured' (1 trial, one at a time, of unknown length)" in " ".join(first.summaries[0].split())
    assert times.returncode == 0 and "On A30" in times.stdout, times.stderr
    timed, untimed = json.loads((fleet.folder / "timed.json").read_text())["tasks"]
    assert list(timed["seconds"]["A30"]) == ["4g", "rough"] and untimed == endless
    assert "a: night: running; " in status.stdout and "{{ endless }}" in status.stdout
    assert cancel.stdout == "a: Cancelled 1 task: {{ endless }}\n", cancel.stderr
    assert not again.changed and "'{{ endless }}' was cancelled" in again.errors
    assert sorted(trace.started) == ["endless", "measured", "measured"] and node.layout(0) == []


def test_no_batch_starts_once_its_profiling_is_cancelled(fleet, trace):
    declaration = {"workload": "night.yml", "mode": "run", "profile": True, "effort": 0.05}
    node = fleet.add("a", ["A30"], variables={"farfleet_reconcile": declaration}, systemd=False)
    cancel = f"FARFLEET_ROOT={node.root} {sys.executable} -c 'from farfleet.cli.main import main; main()' cancel"
    second_trial_cancels = f"[ $(grep -c start {trace.path}) != 2 ] || {cancel}"
    task = {"name": "t", "memory_gb": 10, "command": trace.command("t", second_trial_cancels)}
    fleet.write("night.yml", {"version": 1, "tasks": [task]})

    assert "profiling was cancelled" in fleet.site(fails=True).errors
    assert trace.started == ["t", "t"] and node.layout(0) == []
