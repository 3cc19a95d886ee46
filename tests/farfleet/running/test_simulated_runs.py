"""`--simulate`. Each command runs as a user's would, beside decoys of all that it must leave alone."""

import json
import os
import re
import signal
import subprocess
import sys
from datetime import date
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import cards as runner_cards
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.loop import Runner
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from farfleet.cli.main import cli
from farfleet.running.narration import Narrator
from farfleet.running.simulation import MOST_GPUS, simulated_machine
from farfleet.simulator import SimulatedNode
from tests.support.batches import eventually, is_running
from tests.support.commands import manifest
from tests.support.fleet import CHECKOUT

LOGS = f"logs-{date.today()}-simulated"
DECOY_PROGRAMS = ("nvidia-smi", "nvidia-ctk", "systemctl", "systemd-run", "docker", "modprobe")
# The decoy node is the command's real machine: its NVML answers, and FARFLEET_ROOT leads to it.
ON_DECOY = """
import ctypes, os, pathlib, sys
from farfleet.simulator.nvml.library import install
install(pathlib.Path("decoy").absolute())
load = ctypes.CDLL.__init__
def noting(library, name, *arguments, **options):
    if "nvidia" in str(name):
        open("touched", "a").write(f"{name}\\n")
    load(library, name, *arguments, **options)
ctypes.CDLL.__init__ = noting
from farfleet.cli.main import main
main()
"""


class Decoys:
    def __init__(self, folder):
        self.folder, self.node = folder, SimulatedNode.create(folder / "decoy", ["A30"], systemd=False)
        for name in ("bin", "tmp", "home"):
            (folder / name).mkdir()
        for name in DECOY_PROGRAMS:
            (folder / "bin" / name).write_text(f"#!/bin/sh\necho {name} >> {folder}/touched\nexit 1\n")
            (folder / "bin" / name).chmod(0o755)
        self.environment = {
            **os.environ,
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "FARFLEET_ROOT": str(self.node.root),
            "TMPDIR": f"{folder}/tmp",
            "XDG_STATE_HOME": f"{folder}/home",
            "CUDA_VISIBLE_DEVICES": "0",
        }
        self._files = self.files()

    def files(self):
        return {
            path: path.lstat().st_mtime_ns for name in ("decoy", "home") for path in (self.folder / name).rglob("*")
        }

    def start(self, *arguments):
        command = [sys.executable, "-c", ON_DECOY, *map(str, arguments)]
        return subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def run(self, *arguments, status=0):
        command = self.start(*arguments)
        out, errors = command.communicate()
        assert command.returncode == status, out + errors
        return out, errors

    def traces(self):
        """Return what was used of the real machine, or left on it."""
        touched = (self.folder / "touched").read_text().split() if (self.folder / "touched").exists() else []
        changed = {path for path, _ in self.files().items() ^ self._files.items()}
        return [*touched, *changed, *(self.folder / "tmp").iterdir(), *self._processes()]

    def _processes(self):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                words = path.read_bytes()
            except OSError:
                continue
            if os.fsencode(self.folder / "tmp") in words:
                yield words


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SUDO_USER", raising=False)


@pytest.fixture
def decoys(tmp_path):
    return Decoys(tmp_path)


def invoke(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    if result.exception and not isinstance(result.exception, FarfleetError | SystemExit):
        raise result.exception
    return result.exit_code, result.output + str(result.exception or "")


def test_the_decoys_notice_a_run_that_is_not_simulated(decoys):
    decoys.run("run", 0, manifest({"name": "a", "seconds": 1, "command": "nvidia-smi; true"}))
    assert {"libnvidia-ml.so.1", "nvidia-smi", decoys.node.path("/var/lib/farfleet/run-times.json")} <= {
        *decoys.traces()
    }


def test_a_run_says_that_it_is_simulated_and_leaves_only_logs_and_its_chart(decoys):
    script = 'echo "$CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES $FARFLEET_SIMULATED $FARFLEET_ROOT $PATH"'
    undoing = {"CUDA_VISIBLE_DEVICES": "0", "NVIDIA_VISIBLE_DEVICES": "all", "FARFLEET_SIMULATED": ""}
    tasks = manifest(
        {"name": "untimed", "memory_gb": 20, "command": script, "env": undoing},
        {"name": "pinned", "seconds": 1, "cpus": 1, "command": "nproc"},
    )

    out, errors = decoys.run("run", "all", tasks, "--simulate", "A30:1,T4/no-mig/16gb", "--gantt", "run.svg")

    assert "The GPUs are simulated" in out.splitlines()[0] and "were simulated" in out.splitlines()[-1]
    assert "simulated run on GPUs 0,1: finished; 2 done" in out and "farfleet times" not in out + errors
    assert all(f"{title} on simulated GPUs" in Path("run.svg").read_text() for title in ("Planned", "Actual"))
    for name in ("untimed", "untimed@4g.24gb"):
        device, rest = Path(LOGS, f"{name}.log").read_text().split(" ", 1)
        assert re.fullmatch("MIG-[-0-9a-f]{36}", device)
        assert rest == f"void 1 {decoys.node.root} {decoys.environment['PATH']}\n"
    assert Path(LOGS, "pinned.log").read_text() == "1\n"
    assert [path.name for path in Path().glob("logs-*")] == [LOGS] and decoys.traces() == []


def test_a_profile_is_marked_and_not_cached(decoys):
    tasks = manifest({"name": "a", "memory_gb": 20, "command": "echo ran"})
    written = Path(tasks).read_text()

    as_json, _ = decoys.run("profile", 0, tasks, "--simulate", "A30", "--json")
    as_text, _ = decoys.run("profile", 0, tasks, "--simulate", "A30", "--no-mig")

    assert json.loads(as_json)["simulated"] is True and json.loads(as_json)["tasks"]["a"]["4g"] > 0
    assert "The GPUs were simulated" in as_text
    assert Path(tasks).read_text() == written and decoys.traces() == []


def test_after_a_failure_the_advice_is_to_repeat_the_command_which_runs_every_task():
    tasks = manifest(*({"name": name, "seconds": 1, "command": f"echo ran; {name}"} for name in ("true", "false")))

    for _ in range(2):
        status, text = invoke("run", 0, tasks, "--simulate", "A30", "--no-mig")
        assert status == 1 and text.endswith("give the same command again.") and "farfleet retry" not in text
        assert f"{LOGS}/false.log" in text

    assert Path(LOGS, "true.log").read_text() == "ran\n" * 2


def test_the_commands_for_real_runs_say_why_they_find_no_simulated_one(decoys, trace, monkeypatch):
    tasks = manifest({"name": "a", "seconds": 1, "command": trace.command("a", gate="asked")})
    command = decoys.start("run", 0, tasks, "--simulate", "A30", "--no-mig")
    trace.await_start("a")
    monkeypatch.setenv("FARFLEET_ROOT", str(decoys.node.root))

    answers = [invoke(name) for name in ("status", "cancel", "retry")]
    trace.open("asked")

    assert "finished; 1 done" in command.communicate()[0]
    assert all(status == 0 and "does not see runs with --simulate" in text for status, text in answers), answers


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_ends_every_process_and_leaves_no_folder(decoys, trace, number):
    daemon = "setsid sleep 600 & echo $! > daemon; " + trace.command("a", gate="never")[2]
    command = decoys.start("run", 0, manifest({"name": "a", "seconds": 1, "command": daemon}), "--simulate", "A30")
    pids = trace.await_start("a"), Path("daemon").read_text()
    assert all(map(is_running, pids)) and decoys.traces()

    command.send_signal(number)
    command.wait()

    if number == signal.SIGKILL:
        eventually(lambda: not decoys.traces())
    assert not any(map(is_running, pids)) and decoys.traces() == []
    out, errors = command.communicate()
    assert "resume" not in out + errors and (number == signal.SIGKILL or "error: interrupted" in errors)


def test_a_card_that_is_being_changed_at_an_error_is_finished_with_on_the_simulator(monkeypatch):
    roots, perform, advance = [], runner_cards.GpuWorker.perform, Runner._advance

    def noting(*arguments):
        times = perform(*arguments)
        roots.append(os.environ.get("FARFLEET_ROOT", ""))
        return times

    def failing(runner):
        advance(runner)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(runner_cards.GpuWorker, "perform", noting)
    monkeypatch.setattr(Runner, "_advance", failing)
    tasks = manifest({"name": "a", "seconds": 1, "command": "true"})

    result = CliRunner().invoke(cli, ["run", "0", tasks, "--simulate", "H100-80GB"])

    assert "No space left" in str(result.exception) and "resume" not in result.output + str(result.exception)
    assert len(roots) == 1 and "farfleet-simulated-" in roots[0] and not Path(roots[0]).exists()


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        ("run 0 tasks.yml --simulate A31:1", 1, "--simulate: 'A31' is not a known model"),
        ("run 0 tasks.yml --simulate A30:0", 1, "--simulate: 'A30:0' is not MODEL:N"),
        ("run 0 tasks.yml --simulate=", 1, "--simulate: '' is not MODEL:N"),
        (f"run 0 tasks.yml --simulate A30:{MOST_GPUS},H200", 1, f"--simulate: this is over the limit of {MOST_GPUS}"),
        ("run 0 tasks.yml --simulate A30:2x2", 1, "this command uses one machine"),
        ("run 0,2 tasks.yml --simulate A30:2", 1, "GPUS '0,2': the simulated machine has only GPUs 0"),
        ("run 0 tasks.yml --simulate A30 --allow takeover", 2, "Leave out --allow"),
        ("run 0 image.yml --simulate A30", 1, "image.yml:3: tasks[0]: task 'b' has an `image`"),
        ("profile 0 tasks.yml --simulate A30 --write", 2, "Leave out --write"),
        ("profile 0 tasks.yml --simulate A30 --out tasks.yml", 2, "Leave out --out"),
        ("profile all tasks.yml --simulate A30:2", 2, "Give one GPU"),
    ],
)
def test_a_mistake_is_named_and_no_task_runs(arguments, status, expected):
    written = Path(manifest({"name": "a", "command": "true"})).read_text()
    Path("image.yml").write_text("version: 1\ntasks:\n  - {name: b, image: example.com/b}\n")

    found, text = invoke(*arguments.split())

    assert found == status and expected in text, text
    assert Path("tasks.yml").read_text() == written and not Path(LOGS).exists()


def test_every_model_that_can_be_planned_for_can_be_simulated():
    names = [*MODELS, "h100-nvl", "A30/no-mig", "T4/no-mig"]
    found = []
    for at in range(0, len(names), MOST_GPUS):
        with simulated_machine(",".join(names[at : at + MOST_GPUS]), Narrator()) as machine:
            found += [(gpu.model.key, gpu.mig_capable) for gpu in machine.gpus("all")]
    assert found == [*((key, True) for key in (*MODELS, "H100-94GB")), ("A30", False), ("T4", False)]


def test_the_task_file_in_the_help_runs():
    Path("tasks.yml").write_text(dedent(invoke("run", "--help")[1].partition("run anywhere:\n")[2]))
    status, text = invoke("run", 0, "tasks.yml", "--simulate", "A30:1")
    assert status == 0 and "finished; 5 done" in text and "Created 4g.24gb@0" in text and "Created 1g.6gb" in text


@pytest.mark.parametrize("gpus", ["A30:1", "A100-40GB:1", "H100-80GB:1"])
def test_the_example_is_planned_with_a_repartitioning(gpus):
    _, text = invoke("plan", CHECKOUT / "examples/anywhere/tasks.yml", "--gpus", gpus, "--json")
    [gpu] = json.loads(text)["gpus"]
    assert any(instance["destroy_at"] for instance in gpu["instances"])
