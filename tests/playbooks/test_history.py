"""`farfleet history`, after real runs from a Git repository."""

import getpass
import json
import os
import re
import shutil

import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.actions.origins import commit_of
from farfleet.simulator import GpuSpec

LOG = "/var/lib/farfleet/history.jsonl"
FEATURES = "/etc/kubernetes/node-feature-discovery/features.d/farfleet"


def commit(fleet):
    fleet.write(".gitignore", "nodes\ntmp\n.ansible\n")
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init"], ["add", "-A"], ["commit", "-m", "a"], ["rev-parse", "HEAD"]):
        done = fleet.command("git", *identity, *words)
    return done.stdout.strip()


@pytest.mark.slow
def test_a_run_is_one_event_with_its_user_and_commit(fleet):
    fleet.environment.pop("SUDO_USER", None)
    quarters = GpuSpec("A30", layout=[f"1g.6gb@{slot}" for slot in range(4)])
    nodes = [fleet.add(name, [quarters] * 2, systemd=False, cores=1) for name in ("n1", "n2", "n3")]
    halves = {"gpus": [{"devices": "all", "profiles": {"2g.12gb": 2}}], "persist": False}
    fleet.declare("all", farfleet_mig=halves, farfleet_labels={"via": "feature_file"})
    fleet.set_reachable("n3", False)
    head = commit(fleet)
    fleet.site("--limit=n1,n2")
    with nodes[1].path(LOG).open("a") as file:
        file.write('{"version":1,"id":"cut')

    done = fleet.command("farfleet", "history", "-i", "inventory.yml")

    assert re.sub(r"^[-\d]+ [:\d]+ UTC", "TIME", done.stdout).splitlines() == [
        f"TIME  {getpass.getuser()}@{os.uname().nodename}, commit {head[:12]}",
        "  n1, n2 (2 nodes): done",
        "    GPU 0-1  A30: 4 x 1g.6gb → 2 x 2g.12gb",
        "    destroy  8 instances on each node",
        f"    labels   {FEATURES}: write the labels for Node Feature Discovery",
    ]
    assert done.returncode == 1 and "error: n3: it does not answer" in done.stderr
    assert f"warning: n2: {LOG}: line 5 is damaged" in done.stderr

    # The playbook of this run is a new file.
    fleet.tasks([{"farfleet.node.node_labels": {"via": "feature_file", "state": "absent"}}], "--limit=n1")
    document = json.loads(fleet.command("farfleet", "history", "--json", "--limit=n1").stdout)
    events = [(each["commit"], each["uncommitted"], each["outcome"]) for each in document["hosts"]["n1"]["events"]]
    assert (document["version"], list(document["hosts"])) == (1, ["n1"])
    assert events == [(head, False, "done"), (head, True, "done")]


def test_the_commit_is_that_of_the_first_folder_in_a_repository(fleet, tmp_path_factory, monkeypatch):
    outside = tmp_path_factory.mktemp("outside")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(outside.parent))
    head = commit(fleet)

    assert commit_of([outside]) == (None, False)
    assert commit_of([outside, fleet.folder]) == (head, False)
    monkeypatch.setenv("PATH", str(outside))
    assert not shutil.which("git") and commit_of([fleet.folder]) == (None, False)
