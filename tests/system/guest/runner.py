"""A batch under real systemd and Docker. Only the GPU is simulated."""

import json
import shlex

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle
from tests.support.batches import eventually
from tests.support.guest import NODE_PYTHON

FOLDER = "/srv/batch"
SHOW = """
    echo "$(id -u) $PWD $TOKEN $NVIDIA_VISIBLE_DEVICES $NVIDIA_DRIVER_CAPABILITIES $PATH"
    grep Cpus_allowed_list /proc/self/status
"""
TASKS = [
    {
        "name": "contained",
        "image": "busybox",
        "command": ["/bin/sh", "-c", SHOW],
        "env": {"TOKEN": "hunter2", "PATH": "/bin:/own"},
        "capabilities": ["compute", "video"],
        "dir": FOLDER,
        "user": "nobody",
        "cpus": 1,
    },
    {"name": "stuck", "image": "busybox", "command": ["sh", "-c", "trap '' TERM; echo up; sleep 9999"]},
    {"name": "patient", "command": f"cat /proc/self/cgroup; until [ -e {FOLDER}/go ]; do sleep 1; done"},
]


@pytest.fixture
def batch_guest(guest):
    guest.run(f"mkdir {FOLDER}")
    assert not guest.module("container_runtime", engine="docker")["failed"]
    yield guest
    _ask(guest, "batch", action="cancel")
    _ask(guest, "reconcile", release="inline")
    _ask(guest, "runtime", engine="docker", state="absent")
    guest.run(f"rm -r {FOLDER} /var/log/farfleet")


def _ask(guest, request, **options):
    """Call the agent that a module has left behind: Ansible is slow on an emulated CPU."""
    code = f"""if True:
        import json, sys
        sys.path.insert(0, {bundle.INSTALLED_AGENT!r})
        from farfleet_agent import agent
        print(json.dumps(agent.handle(agent.Request({request!r}, {options!r}), check_mode=False)))
    """
    result = json.loads(guest.run(shlex.join([NODE_PYTHON, "-c", code])).stdout)
    assert not result.get("failed"), result["msg"]
    return result


def _log(guest, name):
    return guest.run(f"cat /var/log/farfleet/inline/{name}.log", check=False).stdout


def _runner_unit(guest):
    [unit] = json.loads(guest.run("systemctl list-units --output=json 'farfleet-batch-*'").stdout)
    return unit["unit"]


def test_container_tasks_and_a_killed_runner(batch_guest):
    guest = batch_guest
    workload = {"version": 1, "tasks": [{**task, "seconds": {"1g": 10}} for task in TASKS]}
    started = guest.module("reconcile", workload=workload, devices=[0], mode="run", wait=False, effort=0.05)
    assert not started["failed"], started["msg"]
    eventually(lambda: _log(guest, "stuck") and _log(guest, "patient"), timeout=400)

    guest.run(f"systemctl kill --signal=KILL {_runner_unit(guest)}; touch {FOLDER}/go")
    _ask(guest, "batch", action="cancel", tasks=["stuck"])
    [batch] = eventually(
        lambda: [each for each in _ask(guest, "batch", action="wait")["batches"] if each["state"] == "finished"], 400
    )

    tasks = {task["name"]: task for task in batch["tasks"]}
    assert [(task["status"], task["attempts"]) for _, task in sorted(tasks.items())] == [
        ("done", 1),
        ("done", 1),
        ("cancelled", 1),
    ]
    uuid, cpus = tasks["contained"]["uuid"], tasks["contained"]["cpus"]
    expected = ["65534", FOLDER, "hunter2", uuid, "compute,video", "/bin:/own", "Cpus_allowed_list:", cpus]
    assert _log(guest, "contained").split() == expected and _log(guest, "patient").strip().endswith(".scope")
    assert guest.run("docker ps --all --quiet --filter name=farfleet").stdout == ""
    assert guest.simulated("node.layout(0)") == [] and "hunter2" not in guest.run("journalctl --boot").stdout
