"""The script, run by a real shell. A stand-in for sbatch runs each job at once."""

import json
import os
import re
import subprocess
import sys

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import board_called, driver_names
from farfleet.simulator import GpuSpec, SimulatedNode
from farfleet.simulator.models import MODELS
from tests.support.exports import AWKWARD_NAMES, AWKWARD_WORDS, export, write_manifest, write_plan

# Files in $SLURM steer it: `refuse` and `lose` name a task whose job is not taken, or whose answer is lost.
SBATCH = r"""#!/bin/sh
while [ "${1#--}" != "$1" ]; do
    case $1 in
        --job-name=*) name=${1#*=} ;;
        --output=*) log=${1#*=} ;;
        --comment=*) comment=${1#*=} ;;
    esac
    shift
done
! grep -qsxF -e "$name" "$SLURM/refuse" || exit 1
printf '%s\n' "$name" >> "$SLURM/taken"
id=$(wc -l < "$SLURM/taken")
if [ -e "$SLURM/full" ]; then echo "$comment $id" >> "$SLURM/queue"; else SLURM_JOB_ID=$id sh "$@" >> "$log" 2>&1; fi
! grep -qsxF -e "$name" "$SLURM/lose" && echo "$id;cluster"
"""
REPORT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))"


class Batch:
    def __init__(self, folder):
        self.folder, self.script, self.slurm = folder, folder / "submit.sh", folder / "slurm"
        self.slurm.mkdir()
        for name, text in (
            ("sbatch", SBATCH),
            ("squeue", '#!/bin/sh\ncat "$SLURM/queue"'),
            ("queue", ""),
            ("taken", ""),
        ):
            (self.slurm / name).write_text(text)
            (self.slurm / name).chmod(0o755)

    def export(self, tasks, *options):
        tasks = [{"seconds": {"1g": 100 - at}, "command": ["true"], **each} for at, each in enumerate(tasks)]
        plan = write_plan(
            self.folder, ("n1", "A30", ("1g.6gb", {each["name"]: each["seconds"]["1g"] for each in tasks}))
        )
        return export("sbatch", write_manifest(self.folder, tasks), "--plan", plan, *options or ["--out", self.script])

    def run(self, before="", shell="sh"):
        environment = {"PATH": f"{self.slurm}:{os.environ['PATH']}", "SLURM": self.slurm, "HOME": self.slurm}
        argv = ["sh", "-c", f'{before}\nexec {shell} "$0"', self.script]
        return subprocess.run(argv, cwd="/", env=environment, capture_output=True, text=True)

    @property
    def taken(self):
        return (self.slurm / "taken").read_text().splitlines()

    def log(self, name):
        return (self.folder / f"farfleet-batch/{name}.log").read_text()


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path)


def reporting(name, *words, **more):
    return {"name": name, "command": [sys.executable, "-S", "-c", REPORT, *words], **more}


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_any_text_reaches_the_task_as_written(batch, shell):
    (batch.folder / "-a $b'").mkdir()
    tasks = [reporting("words", *AWKWARD_WORDS, dir="-a $b'", timeout=60), reporting("home", dir="~")]
    batch.export([*tasks, *({"name": name} for name in AWKWARD_NAMES)])
    done = batch.run(shell=shell)
    assert done.returncode == 0, done.stderr
    assert batch.taken == ["words", "home", *AWKWARD_NAMES]
    words, _, folder = json.loads(batch.log("words"))
    assert (words, folder) == (AWKWARD_WORDS, str(batch.folder / "-a $b'"))
    assert json.loads(batch.log("home"))[2] == str(batch.slurm)
    assert len(list(batch.folder.glob("farfleet-batch/*.log"))) == len(batch.taken)


def test_each_task_gets_its_own_env_values_and_no_others(batch):
    envs = {
        "a": {"TOKEN": "hush 'x' $y\n", "SEED": "hush-1", "PATH": "/hush", "EMPTY": ""},
        "b": {"TOKEN": "hush 'x' $y\n", "SEED": "hush-2", "IFS": "hush-"},
        "c": {},
    }
    tasks = [reporting(name, env=env, timeout=60) for name, env in envs.items()]
    assert "hush" not in batch.export(tasks).output + batch.script.read_text()

    refused = batch.run("export TOKEN=1 SEED__a=1")
    assert refused.returncode == 1 and "not set: EMPTY IFS__all PATH__all SEED__b." in refused.stderr
    assert batch.taken == [] and not (batch.folder / "farfleet-batch").exists()

    assert batch.run(batch.export(tasks, "--env-values").stdout).returncode == 0
    for name, env in envs.items():
        seen = json.loads(batch.log(name))[1]
        assert {key: value for key, value in seen.items() if "hush" in value or key == "EMPTY"} == env


def test_retries_a_timeout_and_a_missing_folder(batch):
    second_time = "echo try; test -e tried || { touch tried; exit 3; }"
    tasks = [
        {"name": "flaky", "command": second_time, "retries": 5},
        {"name": "slow", "command": "sleep 600", "timeout": 0.05, "retries": 1},
        {"name": "lost", "command": "echo ran", "dir": "/no/such/folder"},
    ]
    batch.export(tasks)
    batch.run()
    assert batch.log("flaky").count("try") == batch.log("slow").count("status 124") == 2
    assert "/no/such/folder" in batch.log("lost") and "ran" not in batch.log("lost")


@pytest.mark.parametrize(
    "trouble", [["refuse"], ["lose"], ["lose", "full"]], ids=["refused", "ran unanswered", "queued unanswered"]
)
def test_a_run_that_failed_halfway_goes_on_and_submits_nothing_twice(batch, trouble):
    batch.export([{"name": name} for name in "abc"])
    for name in trouble:
        (batch.slurm / name).write_text("b\n")
    failed = batch.run()
    assert failed.returncode == 1 and "run this script again" in failed.stderr and "c" not in batch.taken
    (batch.slurm / trouble[0]).unlink()

    assert "a: skipped, as it was submitted before as job 1" in batch.run().stdout
    assert "Submitted 0, skipped 3" in batch.run().stdout
    assert batch.taken == ["a", "b", "c"]

    (batch.folder / "farfleet-batch/b.job").unlink()
    batch.export([{"name": name} for name in "abcd"])
    batch.run()
    assert batch.taken == ["a", "b", "c", "b", "d"]


def test_it_stops_where_it_cannot_know_what_was_submitted(batch):
    batch.export([{"name": "a"}])
    for name in ("lose", "full"):
        (batch.slurm / name).write_text("a\n")
    batch.run()
    (batch.slurm / "queue").unlink()
    assert "squeue failed" in batch.run().stderr
    (batch.folder / "farfleet-batch/lock").mkdir()
    assert "another run is submitting" in batch.run().stderr
    assert batch.taken == ["a"] and (batch.folder / "farfleet-batch/lock").exists()


def test_no_task_is_queued_behind_one_that_waits_for_another_type(tmp_path):
    large, small = {"A": 90, "B": 80}, [{"c": 70, "f": 5}, {"d": 60, "e": 40, "g": 1}]
    sizes = [("2g.12gb", large), *(("1g.6gb", each) for each in small)]
    tasks = [
        {"name": name, "command": "true", "seconds": {size: seconds}}
        for size, times in sizes
        for name, seconds in times.items()
    ]
    text = export(
        "sbatch", write_manifest(tmp_path, tasks), "--plan", write_plan(tmp_path, ("n1", "A30", *sizes))
    ).stdout
    assert re.findall(r"--job-name=(\w)", text) == list("AcdefgB")


def test_it_says_what_slurm_cannot_take(tmp_path):
    task = {"name": "a", "command": "a", "image": "i", "user": "ann", "cpus": 2, "timeout": 3600, "retries": 1}
    path = write_manifest(tmp_path, [task], [{"name": "chat", "replicas": 1, "size": "1g"}])
    plan = write_plan(tmp_path, ("n1", "A30", ("1g.6gb", "chat"), ("2g.12gb", {"a": 5})))
    done = export("sbatch", path, "--plan", plan)
    assert "--gres=gpu:a30_2g.12gb:1 --cpus-per-task=2 --time=121 " in done.stdout and "chat" not in done.stdout
    assert all(words in done.stderr for words in ("leaves out service 'chat'", "`image` is left", "`user` is left"))


@pytest.mark.parametrize(
    ("card", "listed", "profile"),
    [
        ("H100-80GB", "H100-80GB", "1g.10gb+me"),
        ("H20", "h20", "3g.48gb"),
        ("A800", "NVIDIA A800 80GB PCIe", "7g.80gb"),
        ("RTX-PRO-6000", "RTX-PRO-6000", "1g.24gb-me"),
        ("L4", "L4/no-mig", "whole"),
    ],
)
def test_the_type_is_the_one_in_the_nodes_gres_conf(tmp_path, card, listed, profile):
    gpu = card if profile == "whole" else GpuSpec(card, [f"{profile}@0"])
    with SimulatedNode.create(tmp_path / "node", [gpu], cores=1).activate():
        (device,) = json.loads(export("slurm", "--json").stdout)["devices"]
    path = write_manifest(tmp_path, [{"name": "a", "command": "a", "seconds": {profile: 5}}])
    assert f" --gres=gpu:{device['type']}:1 " in export("sbatch", path, "--gpus", listed).stdout


def test_the_catalogue_knows_what_the_driver_calls_each_simulated_card():
    known = {key: model.name for key, model in MODELS.items() if board_called(key)}
    spelt = {key: [each.replace("-", " ") for each in driver_names(key)] for key in known}
    assert len(known) > 30
    assert [key for key, name in known.items() if name.replace("-", " ") not in spelt[key]] == []
