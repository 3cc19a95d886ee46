"""The small install for nodes that pull, made with the commands in docs/pull-mode.md."""

import getpass
import re
import subprocess
import sys

import pytest

from farfleet.starter.repository import TEMPLATE
from tests.support.batches import Trace, kill_batches
from tests.support.fleet import CHECKOUT
from tests.support.runtime import CONFIG_TOML, Site, site_config

TASKS = [{"name": name, "seconds": {"2g": 10, "4g": 9}} for name in "abcd"]
FEATURES = "/etc/kubernetes/node-feature-discovery/features.d/farfleet"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "farfleet"
    blocks = re.findall(r"^```sh\n(.*?)^```", (CHECKOUT / "docs/pull-mode.md").read_text(), re.M | re.S)
    [script] = [block for block in blocks if "requirements-pull.txt" in block]
    script = script.replace("/opt/farfleet", str(folder)).replace("python3", sys.executable)
    done = subprocess.run(["sh", "-ec", script], cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def plan(fleet):
    done = fleet.command("farfleet", "plan", "-i", "inventory.yml", "--out", "plan.json")
    assert done.returncode == 0, done.stderr


def pull(fleet, venv):
    """Commit the fleet's files, and pull them on n1 with nothing but the small install."""
    fleet.write("pull.yml", (TEMPLATE / "common/pull.yml").read_text())
    fleet.write("ansible.cfg", f"[defaults]\ninventory = inventory.yml\nremote_tmp = {fleet.folder}/tmp\n")
    fleet.write(".gitignore", "nodes\ntmp\n.ansible\n")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "--all"], ["commit", "--message=test"]):
        assert fleet.command("git", *identity, *words).returncode == 0
    arguments = [f"--url={fleet.folder}", f"--directory={fleet.folder}/tmp/checkout", "--limit=n1", "pull.yml"]
    done = fleet.command(venv / "bin/ansible-pull", *arguments, PATH=f"{venv}/bin:/usr/bin:/bin", PYTHONPATH="")
    return done.returncode, done.stdout + done.stderr


def test_it_takes_under_200_mb(venv):
    assert sum(path.lstat().st_blocks * 512 for path in venv.rglob("*")) < 200_000_000


def test_it_converges_every_concern_that_a_pull_can(fleet, venv):
    variables = {
        "farfleet_cpusets": {"partitions": [{"name": "inference", "cores": 2, "near_gpu": 0}]},
        "farfleet_mig": {"gpus": [{"devices": [0], "placements": ["4g.24gb@0"]}]},
        "farfleet_runtime": {"engine": "containerd", "default": True, "cdi": True},
        "farfleet_scheduler_config": {"format": "slurm"},
        "farfleet_labels": {"labels": {"example.com/pool": "a"}, "via": "api"},
        "farfleet_pull": {"repository": str(fleet.folder)},
    }
    node = fleet.add("n1", ["A30", "A30"], groups=["pool"], variables=variables, cores=4)
    fleet.add("n2", ["A30"], groups=["pool"], cores=1, systemd=False)
    site = Site(node)
    site.install("containerd", {CONFIG_TOML: site_config(2)})
    fleet.write("tasks.yml", {"version": 1, "tasks": TASKS})
    fleet.declare("pool", farfleet_reconcile={"workload": "tasks.yml", "pool": "pool", "plan": "plan.json"})
    plan(fleet)

    status, output = pull(fleet, venv)

    assert status == 0, output
    assert (node.layout(0), node.layout(1)) == (["4g.24gb@0"], ["2g.12gb@0", "2g.12gb@2"])
    assert node.path("/sys/fs/cgroup/farfleet_inference.slice").is_dir()
    assert site.running_with("containerd")["containerd"]["default_runtime_name"] == "nvidia"
    assert "2g.12gb" in node.path("/etc/slurm/gres.conf").read_text()
    assert "example.com/pool=a\n" in node.path(FEATURES).read_text()


@pytest.mark.parametrize("mode", ["static", "run"])
def test_a_host_in_no_pool_takes_a_committed_plan(fleet, venv, mode):
    declaration = {"workload": "tasks.yml", "plan": "plan.json", "mode": mode, "effort": 0.1}
    node = fleet.add("n1", ["A30"], variables={"farfleet_reconcile": declaration}, systemd=False, cores=1)
    trace = Trace(fleet.folder)
    task = {"name": "a", "seconds": {"2g": 9}, "command": trace.command("a", gate="never"), "user": getpass.getuser()}
    fleet.write("tasks.yml", {"version": 1, "tasks": [task]})
    plan(fleet)
    try:
        status, output = pull(fleet, venv)
        assert status == 0, output
        if mode == "run":
            trace.await_start("a")
        assert any(placement.startswith("2g.12gb") for placement in node.layout(0))
    finally:
        kill_batches(node)


def test_a_host_that_would_have_to_plan_says_what_to_do(fleet, venv):
    fleet.add("n1", ["A30"], variables={"farfleet_reconcile": {"workload": "tasks.yml"}}, systemd=False, cores=1)
    fleet.write("tasks.yml", {"version": 1, "tasks": TASKS})

    status, output = pull(fleet, venv)

    assert (status != 0, fleet.mutations()) == (True, {})
    assert "farfleet plan -i" in output, output
