import os
import subprocess
import sys
from pathlib import Path

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, Locked
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host, ReadOnlyViolation
from ansible_collections.farfleet.node.plugins.module_utils.core.store import StateFile
from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path, read_only=False)


def test_writing_keeps_a_files_mode_and_a_links_target(host):
    host.write("/etc/real", "old", mode=0o600)
    host.path("/etc/link").symlink_to("real")
    host.write("/etc/link", "new\r\n")
    assert host.path("/etc/link").is_symlink()
    assert (host.read("/etc/real"), host.path("/etc/real").stat().st_mode & 0o777) == ("new\r\n", 0o600)


def test_absolute_links_lead_to_the_nodes_files_and_not_this_machines(tmp_path):
    outside, host = tmp_path / "outside", Host(tmp_path / "root", read_only=False)
    outside.mkdir()
    host.path("/var").mkdir(parents=True)
    host.path("/var/run").symlink_to(outside)
    host.path("/var/link").symlink_to(outside / "linked")
    host.path("/var/up").symlink_to("../../outside")

    for path in ("/var/run/cdi/nvidia.yaml", "/var/link", "/var/up/file"):
        host.write(path, path)
        assert host.read(path) == path

    assert os.listdir(outside) == []
    assert host.read(f"{outside}/cdi/nvidia.yaml") == "/var/run/cdi/nvidia.yaml"
    assert (host.read(f"{outside}/linked"), host.path("/var/link").is_symlink()) == ("/var/link", True)
    assert host.read("/outside/file") == "/var/up/file"


def test_a_real_node_finds_programs_that_a_short_path_leaves_out(host, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    real = Host(Path("/"), read_only=True)
    assert (real.has_program("echo"), real.query(["echo", "found"]).stdout) == (True, "found\n")
    assert not host.has_program("echo")


def test_a_loop_of_links_is_an_error(host):
    host.path("/loop").symlink_to("/loop")
    with pytest.raises(OSError, match="loop"):
        host.read("/loop/file")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(host, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    host.write("/etc/file", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="etc/file"):
        host.write("/etc/file", "new")
    assert (os.listdir(host.path("/etc")), host.read("/etc/file")) == (["file"], "old")


@pytest.mark.parametrize(
    "change", [lambda host: host.write("/a", ""), lambda host: host.remove("/a"), lambda host: host.run(["true"])]
)
def test_a_read_only_host_cannot_change(tmp_path, change):
    with pytest.raises(ReadOnlyViolation):
        change(Host(tmp_path, read_only=True))


def test_only_a_read_only_host_remembers_and_only_when_asked(host):
    def read(node):
        return node.read("/etc/file")

    watching, previewing = Host(host.root, read_only=True), Host(host.root, read_only=True)
    for text in ("first", "second"):
        host.write("/etc/file", text)
        assert (host.reading(read, remember=True), watching.reading(read)) == (text, text)
        assert previewing.reading(read, remember=True) == "first"

    assuming = host.assuming({read: "assumed"})
    assert (assuming.reading(read), assuming.read_only, host.reading(read)) == ("assumed", True, "second")


def test_a_second_run_is_locked_out_and_told_by_whom(host):
    with host.lock(0), pytest.raises(Locked, match=f"pid {os.getpid()}"), host.lock(0):
        pass
    with host.lock(0):
        pass


@pytest.mark.parametrize(("text", "message"), [('{"version": 2}', "newer farfleet"), ("{", "not a farfleet state")])
def test_state_that_cannot_be_read_is_named(host, text, message):
    state = StateFile("example")
    host.write(state.path, text)
    with pytest.raises(FarfleetError, match=rf"example\.json.*{message}"):
        state.load(host)


def test_the_installed_agent_runs_by_itself_and_is_the_same_agent(host):
    bundle.install(host)
    agent = str(host.path(bundle.INSTALLED_AGENT))
    probe = f"import sys; sys.path.insert(0, {agent!r}); import farfleet_agent.transport.bundle as b; print(b.digest())"
    assert subprocess.check_output([sys.executable, "-IS", "-c", probe], text=True).strip() == bundle.digest()


def test_only_the_latest_agents_are_kept(host):
    agents = host.path(bundle.INSTALLED_AGENT).parent
    for age in range(bundle.KEPT_AGENTS + 2):
        (agents / f"old{age}").mkdir(parents=True)
        os.utime(agents / f"old{age}", (0, 1000 - age))
    bundle.install(host)
    assert set(os.listdir(agents)) == {"current", bundle.digest(), *(f"old{n}" for n in range(bundle.KEPT_AGENTS - 1))}
