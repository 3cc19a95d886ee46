"""Batches that a release began. A task prints `began` and `ended`, so its log counts its real executions."""

import fcntl
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from tests.promises import machines, names, scenes
from tests.promises.machines import eventually, executions, open_gate

ONCE = ["began", "ended"]
BATCH = "/var/lib/farfleet/batches/night"


def events(node):
    lines = node.path(f"{BATCH}/journal.jsonl").read_text().split("\n")[:-1]
    return [json.loads(line) for line in lines]


def has_finished(node):
    return events(node)[-1]["event"] == "finish"


def under_way(node):
    (name,) = (name for name, log in executions(node, "night").items() if log == ["began"])
    return name


def after_resuming(node):
    """Return the logs that are due: only the task that was cut short begins twice."""
    return dict.fromkeys("abcdef", ONCE) | {under_way(node): ["began", *ONCE]}


def wait_in_site_yml(fleet):
    fleet.inventory["all"]["hosts"]["batch"]["farfleet_reconcile"]["wait"] = True


@pytest.mark.parametrize("scene", ["finished", "profiled"])
def test_a_finished_batch_is_not_run_measured_or_planned_again(fleet, restore, scene):
    restore(scene)
    before = scenes.written_files(fleet)

    run = fleet.site()

    assert (run.changed, fleet.mutations()) == ([], {})
    assert scenes.written_files(fleet) == before and any(name.endswith(".log") for name in before)


def test_site_yml_finishes_a_batch_under_its_plan(fleet, restore):
    node = restore("mid-batch")
    due, plan, journal = after_resuming(node), (fleet.folder / "plans/night.json").read_text(), events(node)
    wait_in_site_yml(fleet)
    open_gate(node)

    fleet.site()

    assert executions(node, "night") == due
    assert (fleet.folder / "plans/night.json").read_text() == plan and events(node)[: len(journal)] == journal
    assert [call.function for call in node.calls() if "Destroy" not in call.function] == [] and node.layout(0) == []


def test_the_runner_unit_finishes_a_batch(fleet, release, restore):
    node = restore("mid-batch")
    due = after_resuming(node)
    scenes.install_agent(fleet)
    open_gate(node)

    scenes.run_transient_unit(fleet, node, release, "runner")

    assert executions(node, "night") == due and has_finished(node)


def test_the_boot_unit_resumes_a_batch(fleet, restore):
    node = restore("mid-batch")
    due = after_resuming(node)
    scenes.install_agent(fleet)
    open_gate(node)

    assert node.reboot() == []

    eventually(lambda: has_finished(node))
    assert executions(node, "night") == due


def test_a_gpu_on_loan_for_profiling_gets_its_layout_back(fleet, restore):
    node = restore("mid-profiling")
    open_gate(node)

    fleet.tasks([{"farfleet.node.batch": {"action": action}} for action in ("start", "wait")])

    assert sorted(executions(node, "night (profiling)").values()) == [["began", *ONCE], ONCE]
    assert node.layout(0) == machines.FIRST_LAYOUT and not node.path("/var/lib/farfleet/gpus.json").exists()


# A release's runner and supervisors outlive an upgrade. Here a sleeping process takes their place in the journal.


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def put_in_place_of(node, recorded, process):
    """A process is recorded as its pid, its start time and the boot id."""
    started = int(Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19])
    journal = node.path(f"{BATCH}/journal.jsonl")
    journal.write_text(
        journal.read_text().replace(json.dumps(recorded), json.dumps([process.pid, started, recorded[2]]))
    )


def attempt_under_way(node):
    header, *later = events(node)
    attempts = [*header["running"], *(event["attempt"] for event in later if event["event"] == "start")]
    return next(attempt for attempt in attempts if attempt["name"] == under_way(node))


def shape(node):
    """Return the keys and versions of what a runner reads again while it works. It rejects a key that is new."""
    documents = {
        "journal": events(node)[0],
        "tasks": json.loads(node.path(f"{BATCH}/tasks.json").read_text()),
        "owners": json.loads(node.path("/var/lib/farfleet/gpus.json").read_text()),
    }
    keys = names.key_paths(documents, keyed_by_data=("records", "earlier", "specs", "gpus"))
    return keys, [document["version"] for document in documents.values()]


@pytest.mark.slow
def test_a_runner_that_is_still_at_work_keeps_its_batch_and_can_read_a_new_plan(fleet, restore, sleeper):
    node = restore("mid-batch")
    put_in_place_of(node, events(node)[0]["runner"], sleeper)
    before, recorded_shape, logs = scenes.written_files(fleet), shape(node), executions(node, "night")

    assert not fleet.site().changed
    assert scenes.written_files(fleet) == before

    manifest = fleet.folder / "workloads/night.yml"
    manifest.write_text(manifest.read_text() + "  - {name: g, command: 'true', seconds: {2g: 10}}\n")
    fleet.site()

    (header,) = events(node)
    assert "g" in header["records"] and header["runner"][0] == sleeper.pid and shape(node) == recorded_shape
    assert (executions(node, "night"), fleet.mutations(), sleeper.poll()) == (logs, {}, None)
    # The runner starts each supervisor from its own agent.
    assert node.path(f"{scenes.AGENTS}/{scenes.EARLIER_AGENT}/__main__.py").exists()


def test_a_supervisor_that_is_still_at_work_is_waited_for(fleet, restore, sleeper):
    node = restore("mid-batch")
    attempt, due = attempt_under_way(node), after_resuming(node)
    put_in_place_of(node, attempt["supervisor"], sleeper)
    (success,) = (text for path in node.path(BATCH).glob("attempt-*") if (text := path.read_text()).strip())
    open_gate(node)

    fleet.tasks([{"farfleet.node.batch": {"action": "start"}}])
    eventually(lambda: len(executions(node, "night")) > 4)
    node.path(f"{BATCH}/attempt-{attempt['token']}").write_text(success)
    sleeper.kill()

    eventually(lambda: has_finished(node))
    assert executions(node, "night") == due | {attempt["name"]: ["began"]}


def test_todays_runner_waits_for_the_locks_that_an_earlier_agent_holds(fleet, release, restore):
    node = restore("mid-batch")
    scenes.install_agent(fleet)
    journal = events(node)
    open_gate(node)

    with ThreadPoolExecutor() as background, node.path("/run/farfleet/converge.lock").open("w") as node_lock:
        fcntl.flock(node_lock, fcntl.LOCK_EX)
        with node.path(f"{BATCH}/lock").open("w") as batch_lock:
            fcntl.flock(batch_lock, fcntl.LOCK_EX)
            runner = background.submit(scenes.run_transient_unit, fleet, node, release, "runner")
            wait([runner], timeout=2)
            assert events(node) == journal
        eventually(lambda: runner.done() or [log[-1:] for log in executions(node, "night").values()] == [["ended"]] * 6)
        wait([runner], timeout=1)
        assert node.calls() == [] and not has_finished(node)

    runner.result()
    assert has_finished(node)
