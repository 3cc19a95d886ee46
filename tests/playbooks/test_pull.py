"""The real ansible-pull and Git, started by the service of a simulated node, from a repository in a folder."""

import getpass
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from farfleet.simulator import systemd
from farfleet.starter.repository import TEMPLATE
from tests.support.batches import Trace, kill_batches
from tests.support.history import history_of

FEATURES = "/etc/kubernetes/node-feature-discovery/features.d/farfleet"
TASKS = [{"name": name, "seconds": {"2g": 10, "4g": 9}} for name in "abcd"]


def layout(*placements):
    return {"gpus": [{"devices": [0], "placements": list(placements)}]}


class Repository:
    def __init__(self, fleet):
        self.fleet = fleet
        self.node = fleet.nodes["n1"]
        # The node's PATH has only what is put there.
        (self.node.python.parent / "ssh-keygen").symlink_to(shutil.which("ssh-keygen"))
        for key in ("trusted", "other"):
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", fleet.folder / f"{key}.key"], check=True)
        fleet.write("pull.yml", (TEMPLATE / "common/pull.yml").read_text())
        fleet.write(".gitignore", "nodes\ntmp\n*.key*\n")
        self.git("init", "-b", "main")

    def git(self, *words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "gpg.format=ssh"]
        done = self.fleet.command("git", *identity, *words, GIT_CONFIG_GLOBAL="/dev/null")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, key="trusted"):
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "change", *([f"-S{self.fleet.folder}/{key}.key"] if key else []))
        return self.git("rev-parse", "HEAD")

    def pull(self):
        """Start the service as its timer would, and return its record and output."""
        seen = len(systemd.journal(self.node.root))
        self.fleet.mutations()
        with self.node.activate(), pytest.MonkeyPatch.context() as patch:
            patch.setenv("ANSIBLE_HOME", str(self.fleet.folder / "tmp"))
            patch.setenv("ANSIBLE_REMOTE_TMP", str(self.fleet.folder / "tmp"))
            patch.setenv("KUBECONFIG", "/nonexistent")
            subprocess.run(["systemctl", "restart", "farfleet-pull.service"], capture_output=True)
        record = json.loads(self.node.path("/var/lib/farfleet/pull/last.json").read_text())
        return record, systemd.journal(self.node.root)[seen:]


@pytest.mark.slow
def test_a_node_follows_its_repository(fleet):
    node = fleet.add("n1", ["A30", "A30"], groups=["pool"], cores=1)
    other = fleet.add("n2", ["A30"], groups=["pool"], cores=1, systemd=False)
    repository = Repository(fleet)
    pull = {
        "repository": str(fleet.folder),
        "branch": "main",
        "program": str(Path(sys.executable).with_name("ansible-pull")),
        "require_signed": True,
        "signers": [(fleet.folder / "trusted.key.pub").read_text()],
    }
    fleet.declare("n1", farfleet_pull=pull)
    fleet.site("--limit", "n1")
    assert systemd.is_active(node.root, "farfleet-pull.timer")

    # The node takes its share from the plan, and publishes its labels with no kubeconfig.
    fleet.write("tasks.yml", {"version": 1, "tasks": TASKS})
    workload = {"workload": "tasks.yml", "pool": "pool", "plan": "plan.json", "effort": 0.1}
    fleet.declare("pool", farfleet_reconcile=workload)
    fleet.declare("n1", farfleet_mig=layout("2g.12gb@0", "2g.12gb@2"))
    fleet.declare("n1", farfleet_labels={"labels": {"example.com/pool": "a"}, "via": "api", "kubeconfig": "/none"})
    fleet.declare("n1", farfleet_pull={**pull, "repository": "/elsewhere"})
    planned = fleet.command("farfleet", "plan", "-i", "inventory.yml", "--out", "plan.json", "--pool", "pool")
    assert planned.returncode == 0, planned.stderr
    good = repository.commit()
    record, output = repository.pull()
    assert (record["error"], record["applied"]) == (None, good), output
    assert node.layout(0) == node.layout(1) == ["2g.12gb@0", "2g.12gb@2"]
    assert other.mode(0) == (False, False)
    assert "example.com/pool=a\n" in node.path(FEATURES).read_text()

    # A tag of the branch's name, on a signed commit, vouches for nothing.
    fleet.declare("n1", farfleet_mig=layout("4g.24gb@0"), farfleet_pull=pull)
    repository.git("tag", "main", good)
    for key in (None, "other"):
        repository.commit(key)
        record, output = repository.pull()
        assert "is not signed with a key that this node accepts" in record["error"], output
        assert (record["applied"], fleet.mutations()) == (good, {})

    # The same change, signed, but with a task that the plan does not have.
    fleet.write("tasks.yml", {"version": 1, "tasks": [*TASKS, {"name": "e", "seconds": {"1g": 1}}]})
    repository.commit()
    record, output = repository.pull()
    assert "the playbook failed" in record["error"]
    assert "takes its layouts from the pool's `plan` file" in output
    assert (record["applied"], fleet.mutations()) == (good, {})
    assert (
        node.path("/var/lib/farfleet/pull/checkout/plan.json").read_text() == (fleet.folder / "plan.json").read_text()
    )

    # Reverting the task converges the workload's GPU, which has drifted. The busy GPU waits, whatever is allowed.
    fleet.write("tasks.yml", {"version": 1, "tasks": TASKS})
    fleet.declare("n1", farfleet_allow=["drain"], farfleet_labels={"via": "feature_file"})
    node.set_layout(1, ["4g.24gb@0"])
    node.occupy(0, "2g.12gb@0", name="trainer")
    reverted = repository.commit()
    record, output = repository.pull()
    assert (record["error"], record["applied"]) == (None, reverted), output
    assert node.layout(0) == node.layout(1) == ["2g.12gb@0", "2g.12gb@2"]
    assert "Warning: n1: farfleet_mig is left to site.yml" in output and "[WARNING]: n1" not in output

    fleet.write("tasks.yml", {"version": 1, "tasks": TASKS[1:]})
    audited = fleet.command("farfleet", "audit", "--json")
    report = json.loads(audited.stdout)
    assert (audited.returncode, report["stale_plans"]) == (3, [str(fleet.folder / "plan.json")])
    assert report["hosts"]["n1"]["last_pull"]["applied"] == reverted
    assert "trainer" in report["hosts"]["n1"]["obstacles"][0]

    events = history_of(node)
    endings = [("ansible", "done"), ("pull", "done"), *[("pull", "failed")] * 3, ("pull", "done")]
    assert [(event.origin.via, event.ending) for event in events] == endings
    assert (events[1].origin.commit, events[-1].origin.commit) == (good, reverted)


@pytest.mark.slow
def test_a_pull_starts_a_batch_without_waiting_and_the_audit_calls_that_clean(fleet):
    declaration = {"workload": "night.yml", "mode": "run", "effort": 0.05}
    node = fleet.add("n1", ["A30"], variables={"farfleet_reconcile": declaration}, systemd=False, cores=1)
    trace = Trace(fleet.folder)
    task = {"name": "a", "seconds": {"2g": 9}, "command": trace.command("a", gate="never"), "user": getpass.getuser()}
    fleet.write("night.yml", {"version": 1, "tasks": [task]})
    try:
        fleet.playbook("farfleet.node.pull")
        trace.await_start("a")
        audited = fleet.command("farfleet", "audit", "--json")
    finally:
        kill_batches(node)
    assert (audited.returncode, "2g.12gb" in audited.stdout) == (0, True), audited.stdout
