"""How a task is started: its user, its log, its secrets and its container."""

import json
import os
import pwd
import shutil
import stat
import tempfile
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import accounts
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.specs import (
    TaskSpec,
    file_name,
    masked,
    profiling_name,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from farfleet.simulator import engines
from tests.support.batches import WORKLOAD

ONE = [("1g.6gb@0", ["a"])]
NOBODY = pwd.getpwnam("nobody")
SECRET = "correct horse battery"


def log_of(task):
    return Path(task["log"]).read_text()


def test_names_arguments_and_values_stay_text(night):
    names = ["a b", 'it\'s "x"', "../../up", "{{ 1 + 1 }}", "$(false)", "..", "é" * 200]
    command = ["sh", "-c", 'printf "%s|%s|%s" "$1" "$VALUE" "$PWD"', "sh"]
    folder = night.trace.folder / "a 'dir' {{ x }}"
    folder.mkdir()
    tasks = {name: {"command": [*command, name], "env": {"VALUE": name}, "dir": str(folder)} for name in names}

    result = night.run([("1g.6gb@0", names)], tasks)

    assert [log_of(result[name]) for name in names] == [f"{name}|{name}|{folder}" for name in names]
    assert {Path(task["log"]).parent for task in result.values()} == {night.node.path("/var/log/farfleet/night")}


NAMES = st.text("a/.%2F~é", min_size=1, max_size=5) | st.text(min_size=1).map(lambda end: "é" * 120 + end)


@given(NAMES, NAMES)
def test_each_name_has_a_harmless_file_name_of_its_own(one, other):
    name = file_name(one)
    assert "/" not in name and not name.startswith(".") and len(f"{name}.log".encode()) <= 255
    assert (name == file_name(other)) == (one == other)


def test_a_task_runs_as_whoever_logged_in_or_is_refused_without_root(night, monkeypatch):
    if os.geteuid():
        assert "only root can run a task as root" in night.hand_over(ONE, {"a": {"user": "root"}})["msg"]
        return
    monkeypatch.setenv("SUDO_USER", "nobody")
    monkeypatch.setenv("SUDO_COMMAND", "what become ran")
    shown = 'echo $(/usr/bin/id -u) $(/usr/bin/id -G) "$HOME" $USER $SUDO_COMMAND'
    tasks = {"a": {"command": ["/bin/sh", "-c", shown]}, "b": {"command": ["id", "-u"], "user": "root"}}

    result = night.run([("1g.6gb@0", ["a", "b"])], tasks)

    assert log_of(result["a"]).split() == [str(NOBODY.pw_uid), str(NOBODY.pw_gid), NOBODY.pw_dir, "nobody"]
    assert Path(result["a"]["log"]).stat().st_uid == NOBODY.pw_uid and log_of(result["b"]) == "0\n"
    monkeypatch.setenv("SUDO_USER", "daemon")
    assert not night.hand_over([("1g.6gb@0", ["a", "b"])], tasks)["changed"]


@pytest.mark.parametrize(
    ("sudo_user", "loginuid", "remote_user", "expected"),
    [
        ("nobody", "1", "daemon", "nobody"),
        (None, str(NOBODY.pw_uid), "daemon", "nobody"),
        (None, "4294967295", "daemon", "daemon"),
        ("gone-since", "4294967295", None, "0"),
    ],
)
def test_who_logged_in(tmp_path, monkeypatch, sudo_user, loginuid, remote_user, expected):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setenv("SUDO_USER", sudo_user or "")
    host = Host(tmp_path, read_only=False)
    host.write("/proc/self/loginuid", loginuid)

    assert accounts.login_user(host, remote_user) == expected


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_log_is_never_written_through_a_link(night, link):
    other = night.trace.folder / "other"
    other.write_text("precious")
    night.node.path("/var/log/farfleet/night").mkdir(parents=True)
    link(other, night.node.path("/var/log/farfleet/night/a.log"))

    result = night.run(ONE, {"a": {"command": ["echo", "output"]}})

    assert "could not start" in result["a"]["reason"] and "a.log" in result["a"]["reason"]
    assert other.read_text() == "precious"


def test_only_one_root_only_file_holds_a_value_of_env(night):
    tasks = {"a": {"command": night.trace.command("a", gate="a"), "env": {"TOKEN": SECRET}}}
    results = [night.hand_over(ONE, tasks, start=True, check_mode=mode) for mode in (True, False)]
    pid = night.trace.await_start("a")
    progress = night.batch.progress
    results += [night.status, night.ask("pool_member", {"nonce": "n"}, check_mode=True)]

    assert SECRET.encode() in Path(f"/proc/{pid}/environ").read_bytes()
    for process in (progress.runner, progress.running["a"].supervisor):
        assert all(
            SECRET.encode() not in Path(f"/proc/{process.pid}/{part}").read_bytes() for part in ("cmdline", "environ")
        )
    key = json.loads(night.node.path("/var/lib/farfleet/fingerprint-key.json").read_text())["key"]
    assert SECRET not in json.dumps(results) and key not in json.dumps(results)
    files = [path for path in night.node.path("/var").rglob("*") if path.is_file()]
    holders = [path for path in files if SECRET.encode() in path.read_bytes() or key.encode() in path.read_bytes()]
    assert {(path.name, stat.S_IMODE(path.stat().st_mode)) for path in holders} == {
        ("tasks.json", 0o600),
        ("fingerprint-key.json", 0o600),
        (".fingerprint-key.json", 0o600),
    }


def test_a_fingerprint_cannot_be_checked_without_the_key():
    spec, key = TaskSpec(("train",), env={"PIN": "1234"}), "ab" * 32

    assert not set(spec.fingerprint(key)) & set(spec.fingerprint("cd" * 32))
    assert masked(masked(key, "nonce", "salt"), "nonce", "salt") == key
    assert masked(masked(key, "nonce", "salt"), "guess", "salt") != key


# Answers `info` as the stand-in does, and notes what else it is asked, and with what.
DOCKER = """#!/bin/sh
[ "$1" = info ] && exec {folder}/real-docker "$@"
printf '%s\\n' "$@" > {folder}/$1.argv; env > {folder}/$1.env; cat > {folder}/$1.input
cat {specification} > {folder}/$1.cdi
[ "$1" = rm ] || sleep "${{NAP:-0}}"
"""


def with_docker(make, version, mig_uuids="fresh", **runtime):
    night = make(systemd=True, mig_uuids=mig_uuids, numa_nodes=1, cores=2, threads=1)
    engines.install(night.node, "docker", version=version)
    result = night.ask("runtime", {"engine": "docker", **runtime}, allow=["restart"])
    assert not result.get("failed"), result["msg"]
    docker, folder = night.node.folder / "bin/docker", night.trace.folder
    shutil.copy(docker, folder / "real-docker")
    docker.write_text(DOCKER.format(folder=folder, specification=night.node.path("/var/run/cdi/nvidia.yaml")))
    return night, lambda name: (folder / name).read_text()


def test_a_container_gets_its_device_through_the_nvidia_runtime(make):
    night, seen = with_docker(make, "24.0.7")
    env = {"TOKEN": SECRET, "DOCKER_HOST": "for the task", "NAP": "600"}
    with tempfile.TemporaryDirectory(suffix=",x") as folder:
        task = {"image": "busybox", "command": ["ls", "-l"], "capabilities": ["compute", "video"], "dir": folder}
        result = night.run(ONE, {"a": {**task, "env": env, "cpus": 1, "timeout": 2}})["a"]

    argv = seen("run.argv").splitlines()
    assert argv[-4:] == ["--", "busybox", "ls", "-l"] and SECRET not in seen("run.argv")
    assert {"--runtime=nvidia", "TOKEN", f"--cpuset-cpus={result['cpus']}", f"--workdir={folder}"} <= set(argv)
    assert f'--mount=type=bind,"source={folder}","target={folder}"' in argv
    expected = {
        f"TOKEN={SECRET}",
        f"NVIDIA_VISIBLE_DEVICES={result['uuid']}",
        "NVIDIA_DRIVER_CAPABILITIES=compute,video",
    }
    assert expected <= set(seen("run.env").splitlines())
    assert "for the task" not in seen("run.env") and seen("run.input") == "DOCKER_HOST=for the task\n"
    assert result["reason"] == "timed out after 2 s" and f"--name={seen('rm.argv').split()[-1]}" in argv


def test_cdi_lists_an_instance_before_a_container_needs_it_and_shows_no_drift_meanwhile(make):
    night, seen = with_docker(make, "28.3.0", cdi=True)
    tasks = {"a": {"image": "busybox"}, "b": {"command": night.trace.command("b", gate="b")}}

    def has_drifted():
        return night.ask("runtime", {"engine": "docker", "cdi": True}, check_mode=True)["changed"]

    night.hand_over([*ONE, ("4g.24gb@0", ["b"])], tasks, start=True)
    night.trace.await_start("b")
    assert not has_drifted()
    night.trace.open("b")
    uuid = night.wait()["a"]["uuid"]

    assert f"--device=nvidia.com/gpu={uuid}" in seen("run.argv") and uuid in seen("run.cdi")
    assert not has_drifted()


def test_cdi_lists_a_remade_instance_that_has_its_old_uuid_again(make):
    night, seen = with_docker(make, "28.3.0", mig_uuids="returning", cdi=True)
    layout = [("4g.24gb@0", ["a"]), ("1g.6gb@0", ["b"]), ("4g.24gb@0", ["c"])]

    tasks = night.run(layout, {name: {"image": "busybox"} for name in "abc"})

    assert tasks["a"]["uuid"] == tasks["c"]["uuid"] != tasks["b"]["uuid"]
    assert tasks["c"]["uuid"] in seen("run.cdi") and tasks["b"]["uuid"] not in seen("run.cdi")


def test_a_trial_in_a_container_is_told_that_it_is_one(make):
    night, seen = with_docker(make, "24.0.7")
    trial = {"tasks": {"a": asdict(TaskSpec(image="busybox"))}, "profiles": {"a": ["1g.6gb"]}}
    night.workload = profiling_name(night.workload)

    night.ask("batch", {"action": "profile", "name": WORKLOAD, "gpus": [night.node.gpu_uuid(0)], **trial})

    assert night.wait()["a@1g.6gb"]["status"] == "done"
    assert "FARFLEET_TRIAL" in seen("run.argv").splitlines() and "FARFLEET_TRIAL=1" in seen("run.env").splitlines()


def test_a_container_on_a_node_without_docker_fails_alone(night):
    result = night.run([("1g.6gb@0", ["a", "b"])], {"a": {"image": "busybox"}})

    assert "`docker` is not on PATH" in result["a"]["reason"] and result["b"]["status"] == "done"
