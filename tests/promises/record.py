"""Records what this checkout writes and offers, in releases/VERSION. Run `python -m tests.promises.record`."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from farfleet.simulator import systemd
from tests.promises import machines, names, record_cluster, scenes
from tests.promises.machines import MONITOR, eventually, executions, open_gate, write
from tests.support.fleet import CHECKOUT, Fleet

# A task's fingerprint covers its command, so that must hold no path. A node's PATH is the bin/ in its folder.
GATED = "echo began; until (cd $PATH/../gates && [ -e all -o -e $GATE ]); do sleep 0.05; done; echo ended"
STATIC_MANIFEST = """\
---
version: 1
name: serving
tasks:
  - {name: rank, memory_gb: 10, seconds: {A30: {2g: 60, 4g: 50}}}
  - {name: embed, seconds: {1g: 55, 2g: 45, 4g: 40}}
  - {name: detect, seconds: {1g: 50, 2g: 45, 4g: 40}}
  - name: train
    seconds: {2g: 110, 4g: 60}
    command: [python, train.py]
    image: example.com/train:1
    capabilities: [compute, video]
    dir: /srv
    env: {EPOCHS: "3"}
    timeout: 600
    retries: 2
    user: nobody
    cpus: 2
"""
DECLARATIONS = {
    "docker": {
        "farfleet_mig": {"gpus": [{"devices": [0], "placements": ["2g.12gb@0", "1g.6gb@2", "1g.6gb@3"]}]},
        "farfleet_cpusets": {"partitions": [{"name": "inference", "cores": 2, "isolation": "isolated"}]},
        "farfleet_runtime": {
            **{"engine": "docker", "default": True, "cdi": True},
            "toolkit": {"version": "1.17.8", "repository": "none"},
        },
        "farfleet_scheduler_config": {"format": "slurm", "devices": [0]},
        "farfleet_labels": {"via": "feature_file", "labels": {"example.com/pool": "inference"}},
    },
    "containerd": {"farfleet_runtime": {"engine": "containerd", "default": True}},
    "crio": {"farfleet_runtime": {"engine": "crio"}},
    "mlu": {
        "farfleet_mlu": {
            **{"mode": "dynamic-smlu", "plugin_version": "2.0.23", "render_to": "rendered"},
            "scheduler": {"name": "hami", "version": "2.7.0"},
        }
    },
}


class Recording:
    def __init__(self, folder, release, *hosts):
        self.fleet, self.release = Fleet(folder), release
        self.untouched = {host: scenes.node_files(machines.add(self.fleet, host)) for host in hosts}
        self.node = self.fleet.nodes[hosts[0]]
        (self.node.folder / "gates").mkdir()
        # A transient unit has no file, so the commands that start them are noted.
        launcher, self.log = self.node.python.with_name("systemd-run"), self.node.folder / "transient.log"
        launcher.write_text(launcher.read_text().replace("exec ", f'echo "$*" >> {self.log}\nexec ', 1))

    def save(self, scene):
        scenes.save(self.fleet, self.untouched, self.release / scene)

    def keep(self, name, text):
        write(self.release / name, scenes.portable(self.fleet, text))

    def keep_transient_unit(self, entry):
        line = next(line for line in self.log.read_text().splitlines() if f"agent/current {entry}" in line)
        self.keep(f"transient-units/{entry}.txt", f"systemd-run {line}\n")

    def declare_batch(self, tasks, **options):
        lines = [
            f"  - name: {name}\n    command: {json.dumps(GATED)}\n    env: {{GATE: {name}}}\n    {more}\n"
            for name, more in tasks.items()
        ]
        self.fleet.write("workloads/night.yml", "".join(["---\nversion: 1\ntasks:\n", *lines]))
        declaration = {"workload": "workloads/night.yml", "plan": "plans/night.json", "mode": "run", "wait": False}
        self.fleet.declare("batch", farfleet_reconcile=declaration | options)

    def farfleet(self, *words):
        self.fleet.command("farfleet", *words, "-i", "inventory.yml").check_returncode()

    def events(self, kind):
        lines = self.node.path("/var/lib/farfleet/batches/night/journal.jsonl").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def running(self, count, ended=0):
        """Wait until so many tasks have ended and so many others wait at their gates. Return the latter."""

        def waiting():
            logs = executions(self.node, "night")
            found = sorted(name for name, log in logs.items() if log[-1:] == ["began"])
            return found if (len(found), len(logs)) == (count, count + ended) else None

        return eventually(waiting)


def converged(folder, release):
    recording = Recording(folder, release, *DECLARATIONS)
    fleet, node = recording.fleet, recording.node
    for host, variables in DECLARATIONS.items():
        fleet.declare(host, **variables)
    fleet.declare("docker", farfleet_pull={"repository": str(folder / "git"), "branch": "main"})
    fleet.write("workloads/serving.yml", STATIC_MANIFEST)
    pool = {"workload": "workloads/serving.yml", "pool": "serving", "plan": "plans/serving.json"}
    members = dict.fromkeys(["docker", "containerd"])
    fleet.inventory["all"]["children"]["serving"] = {"hosts": members, "vars": {"farfleet_reconcile": pool}}
    fleet.declare("all", farfleet_allow=["restart", "takeover"])
    fleet.site()
    with node.activate():
        subprocess.run(["systemctl", "start", "farfleet-pull.service"], check=True)
    assert not fleet.site().changed
    recording.save("converged")
    for path in folder.glob("rendered/*"):
        recording.keep(f"converged/project/rendered/{path.name}", path.read_text())
    agent = node.path(f"{scenes.AGENTS}/current").resolve()
    recording.keep("agent-files.txt", "".join(f"{path.relative_to(agent)}\n" for path in sorted(agent.rglob("*.py"))))
    outputs = names.converged_outputs(fleet)
    for name, text in outputs.items():
        recording.keep(f"output/{name}", text)


def interrupted(folder, release):
    """A change that left the node drained, and its monitoring service stopped."""
    recording = Recording(folder, release, "monitored")
    commands = {"drain_command": ["true"], "resume_command": ["sh", "-c", "cd $PATH/../gates && rm all"]}
    recording.fleet.declare(
        "monitored",
        farfleet_scheduler={"name": "other", **commands},
        farfleet_allow=["drain"],
        farfleet_mig={"gpus": [{"devices": "all", "profiles": {"2g.12gb": 2}}], "pause_services": [MONITOR]},
    )
    recording.node.set_layout(0, ["4g.24gb@0"])
    systemd.fail(recording.node.root, "start", MONITOR)
    recording.fleet.site(fails=True)
    systemd.heal(recording.node.root)
    recording.save("interrupted")
    recording.keep_transient_unit("resume")


def mid_batch(folder, release):
    """Two tasks are done, one ended after the runner was killed, one is under way, and the rest are queued."""
    recording = Recording(folder, release, "batch")
    node, tasks = recording.node, dict.fromkeys("abcde", "seconds: {2g: 10}")
    recording.declare_batch(tasks)
    recording.fleet.site()
    open_gate(node, recording.running(2)[0])
    recording.running(2, ended=1)
    # A second plan gives the journal a header with finished and running tasks in it.
    recording.declare_batch(tasks | {"f": "seconds: {2g: 10}"})
    recording.fleet.site()
    open_gate(node, recording.running(2, ended=1)[0])
    unreported, _ = recording.running(2, ended=2)
    os.kill(recording.events("plan")[0]["runner"][0], signal.SIGKILL)
    open_gate(node, unreported)
    eventually(lambda: any(b"done" in path.read_bytes() for path in node.root.rglob("attempt-*")))
    recording.save("mid-batch")
    recording.keep_transient_unit("runner")
    # A supervisor that lived on would be found again by the tests, through its recorded pid.
    open_gate(node)
    eventually(lambda: all(b"done" in path.read_bytes() for path in node.root.rglob("attempt-*")))


def mid_profiling(folder, release):
    """A GPU is on loan, and the first trial is under way."""
    recording = Recording(folder, release, "batch")
    recording.node.set_layout(0, machines.FIRST_LAYOUT)
    recording.declare_batch({"measured": "memory_gb: 10"}, profile=True, wait=True)
    with ThreadPoolExecutor() as background:
        run = background.submit(recording.fleet.site)
        try:
            eventually(lambda: ["began"] in executions(recording.node, "night (profiling)").values())
            recording.save("mid-profiling")
        finally:
            open_gate(recording.node)
        run.result()
    recording.save("profiled")


def finished(folder, release):
    """Its journal has every kind of event: a task fails for want of an instance, and one is cancelled."""
    recording = Recording(folder, release, "batch")
    node = recording.node
    recording.declare_batch({"a": "seconds: {4g: 10}\n    cpus: 1", "b": "seconds: {4g: 10}\n    retries: 1"})
    node.inject("UNKNOWN", call="CreateGpuInstance", times=None)
    recording.fleet.site()
    eventually(lambda: recording.events("finish"))
    node.clear_faults()
    recording.farfleet("retry")
    recording.farfleet("cancel", *recording.running(1))
    recording.farfleet("retry")
    open_gate(node)
    eventually(lambda: len(recording.events("finish")) == 2)
    recording.save("finished")
    recording.keep("output/status.json", names.status_output(recording.fleet))


def main():
    version = yaml.safe_load((CHECKOUT / "collection/galaxy.yml").read_text())["version"]
    release = Path(__file__).parent / "releases" / version
    shutil.rmtree(release, ignore_errors=True)
    for record in (converged, interrupted, mid_batch, mid_profiling, finished, record_cluster.record):
        with tempfile.TemporaryDirectory() as folder:
            record(Path(folder), release)
    outputs = {path.name: path.read_text() for path in release.glob("output/*")}
    with tempfile.TemporaryDirectory() as folder:
        offered = names.offered(Fleet(Path(folder))) | names.in_outputs(outputs)
    write(release / "names.txt", "".join(f"{line}\n" for line in sorted(offered)))


if __name__ == "__main__":
    main()
