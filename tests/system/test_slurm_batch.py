"""A real Slurm runs what `farfleet export sbatch` writes. Plain files stand in for the devices."""

import json
import shutil
import subprocess
import sys

import pytest

from farfleet.simulator import GpuSpec, SimulatedNode
from tests.support.exports import AWKWARD_NAMES, AWKWARD_WORDS, export, write_manifest, write_plan
from tests.support.slurm_cluster import RELEASES, running_slurm

SETTINGS = (
    "SlurmdParameters=config_overrides SelectTypeParameters=CR_CPU"
    " SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1"
)
RECORD = """
import json, os, sys
with open(os.environ["RECORD"], "a") as file:
    print(json.dumps([sys.argv[1], sys.argv[2:], dict(os.environ), os.getcwd()]), file=file)
"""
# Slurm takes the second job, but its answer is lost.
LOSES_AN_ANSWER = """#!/bin/sh
if [ -e "$0.once" ]; then "$REAL" "$@" > /dev/null; exit 1; fi
touch "$0.once"
exec "$REAL" "$@"
"""


@pytest.mark.parametrize(("release", "folder_name"), list(zip(RELEASES, ["my 100%j", "my\\ 100%j"], strict=True)))
def test_the_batch_runs_to_its_end_each_task_once(tmp_path, tmp_path_factory, release, folder_name):
    layout = ["3g.40gb@4", "1g.10gb+me@0", "1g.10gb@1", "1g.10gb@2"]
    with SimulatedNode.create(tmp_path / "node", [GpuSpec("H100-80GB", layout)], cores=1).activate():
        types = [device["type"] for device in json.loads(export("slurm", "--json").stdout)["devices"]]
    folder = tmp_path / folder_name
    (folder / "a $dir").mkdir(parents=True)
    record = folder / "record"

    def task(name, profile, seconds, *words, **more):
        command, env = [sys.executable, "-S", "-c", RECORD, name, *words], {"RECORD": str(record), "OWN": f"of {name}"}
        return {"name": name, "seconds": {profile: seconds}, "command": command, "env": env, **more}

    tasks = [task(name, "1g.10gb", 10 + at) for at, name in enumerate(AWKWARD_NAMES)]
    tasks += [task("words", "3g.40gb", 50, *AWKWARD_WORDS, dir="a $dir", cpus=2, timeout=600)]
    tasks += [task("flaky", "1g.10gb+me", 40, retries=1, command="echo try; [ -e tried ] || { touch tried; exit 3; }")]
    times = {profile: {} for profile in ("3g.40gb", "1g.10gb+me", "1g.10gb")}
    for each in tasks:
        ((profile, seconds),) = each["seconds"].items()
        times[profile][each["name"]] = seconds
    arguments = write_manifest(folder, tasks), "--plan", write_plan(folder, ("n1", "H100-80GB", *times.items()))
    export("sbatch", *arguments, "--out", folder / "submit.sh")
    (tmp_path / "sbatch").write_text(LOSES_AN_ANSWER)
    (tmp_path / "sbatch").chmod(0o755)

    with running_slurm(tmp_path_factory.mktemp("slurm"), ["n1", "n2"], types, release, SETTINGS) as slurm:
        user = slurm.user_environment()

        def submit(**more):
            argv = ["sh", "-c", 'eval "$(cat)"; exec "$0"', folder / "submit.sh"]
            values = export("sbatch", *arguments, "--env-values").stdout
            return subprocess.run(argv, input=values, env=user | more, capture_output=True, text=True)

        def jobs(fields):
            return slurm.run("squeue", "--noheader", "--states=all", "--sort=i", fields).splitlines()

        # The jobs wait, so that only the queue can tell of the lost answer.
        slurm.run("scontrol", "update", "PartitionName=all", "State=DOWN")
        failed = submit(PATH=f"{tmp_path}:{user['PATH']}", REAL=shutil.which("sbatch", path=user["PATH"]))
        assert failed.returncode == 1 and len(jobs("--format=%i")) == 2, failed.stderr
        done = submit()
        assert f"Submitted {len(tasks) - 2}, skipped 2" in done.stdout, done.stderr
        slurm.run("scontrol", "update", "PartitionName=all", "State=UP")
        slurm.wait_until(lambda: not slurm.run("squeue", "--noheader", "--format=%i"))
        assert "Submitted 0," in submit().stdout

        assert jobs("--format=%j") == ["words", "flaky", *reversed(AWKWARD_NAMES)]
        assert set(jobs("--format=%T")) == {"COMPLETED"}
        asked = [each.split(":")[-2] for each in jobs("--format=%b")]
        assert asked == ["h100_3g.40gb", "h100_1g.10gb_me", *["h100_1g.10gb"] * len(AWKWARD_NAMES)]

    ran = {name: rest for name, *rest in map(json.loads, record.read_text().splitlines())}
    assert len(record.read_text().splitlines()) == len(ran) == len(tasks) - 1
    assert all(env["OWN"] == f"of {name}" for name, (_, env, _) in ran.items())
    words, env, directory = ran.pop("words")
    assert (words, directory, env["SLURM_CPUS_PER_TASK"]) == (AWKWARD_WORDS, str(folder / "a $dir"), "2")
    assert (folder / "farfleet-batch/flaky.log").read_text().count("try") == 2
