"""The simulated machines on which releases are recorded, as they are before farfleet first runs."""

import time

from farfleet.simulator import GpuSpec, engines, mlu, systemd

SITE_FILES = {
    "/etc/docker/daemon.json": '{"data-root": "/srv/docker", "default-runtime": "runc"}\n',
    "/etc/slurm/gres.conf": "# The site's own.\nAutoDetect=off\n",
    "/etc/debian_version": "12\n",
}
FIRST_LAYOUT = ["2g.12gb@0:1c,1c", "1g.6gb@2"]
TOOLKIT_PACKAGES = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
MONITOR = "nvidia-dcgm.service"


def add(fleet, name):
    """The seed gives a machine the same UUIDs each time that it is made."""
    gpus = {"docker": [GpuSpec("A30", FIRST_LAYOUT), "A30"], "crio": ["L4"], "mlu": []}.get(name, [GpuSpec("A30", [])])
    node = fleet.add(name, gpus, seed=name, programs=["cnmon"] if name == "mlu" else [])
    if name == "docker":
        for path, text in SITE_FILES.items():
            write(node.path(path), text)
        # Packages are listed through chroot. This toolkit is installed already, so farfleet only pins it.
        _add_script(node, "chroot", *(f"echo installed {package} 1.17.8-1" for package in TOOLKIT_PACKAGES))
        _add_script(node, "ansible-pull", 'echo "ansible-pull $*"')
        _add_repository(fleet)
    if name in ("docker", "containerd", "crio"):
        engines.install(node, name)
    elif name == "mlu":
        mlu.install(node.root, 1)
    elif name == "monitored":
        systemd.add_unit(node.root, MONITOR)
    return node


def open_gate(node, name="all"):
    """Let a task, or a resume_command, end."""
    write(node.folder / "gates" / name, "")


def executions(node, workload):
    """Return what each task has printed: `began` at each start, and `ended` at each success."""
    return {log.stem: log.read_text().split() for log in node.path(f"/var/log/farfleet/{workload}").glob("*.log")}


def cause_drift(fleet):
    fleet.nodes["docker"].set_layout(0, ["4g.24gb@0"])


def eventually(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _add_script(node, name, *lines):
    script = node.python.with_name(name)
    script.write_text("\n".join(["#!/bin/sh", *lines, ""]))
    script.chmod(0o755)


def _add_repository(fleet):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-b", "main", "git"], ["-C", "git", *identity, "commit", "--allow-empty", "-m", "Begin"]):
        fleet.command("git", *words).check_returncode()
