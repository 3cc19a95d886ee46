"""Real apt and dnf in a chroot, against a local, signed repository of empty packages."""

import functools
import http.server
import shutil
import subprocess
import threading

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from tests.support.runtime import actions

QUERIES = {
    "apt": ["dpkg-query", "--show", "--showformat=${Version}\n", "*nvidia-container*"],
    "dnf": ["rpm", "--query", "--all", "--queryformat=%{VERSION}-%{RELEASE}\n", "*nvidia-container*"],
}
UPGRADES = {"apt": ["apt-get", "--yes", "dist-upgrade"], "dnf": ["dnf", "--assumeyes", "upgrade"]}


@pytest.fixture(scope="module")
def repository(built):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=built / "repository")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def root(built, manager, tmp_path, monkeypatch):
    root = tmp_path / "root"
    root.mkdir()
    # Nothing under /usr is written in place, so links will do.
    subprocess.run(["cp", "--archive", "--link", built / "node/usr", root], check=True)
    others = [path for path in (built / "node").iterdir() if path.name != "usr"]
    subprocess.run(["cp", "--archive", *others, root], check=True)
    if manager == "dnf":
        (root / "etc/debian_version").unlink()
    monkeypatch.setenv("FARFLEET_ROOT", str(root))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield root
    shutil.rmtree(root)


def run(**options):
    return agent.handle(Request("runtime", options), check_mode=False)


@pytest.mark.parametrize("manager", ["apt", "dnf"])
def test_install_hold_move_fail_and_remove(root, manager, repository):
    def inside(argv):
        return subprocess.run(["chroot", root, *argv], capture_output=True, text=True)

    def pin(version):
        return run(engine="none", toolkit={"version": version, "repository": repository})

    def installed():
        return inside(QUERIES[manager]).stdout.split()

    for version in ("1.18.0", "1.17.8"):
        result = pin(version)
        assert not result.get("failed"), result["msg"]
        assert (actions(result), installed()) == (["install_toolkit"], [f"{version}-1"] * 4)
    assert not pin("1.17.8")["changed"]

    assert pin("9.9.9")["restored"]
    assert not pin("1.17.8")["changed"]
    assert inside(UPGRADES[manager]).returncode == 0
    assert installed() == ["1.17.8-1"] * 4

    assert actions(run(state="absent")) == ["remove_toolkit"]
    assert installed() == []
    assert not [path for folder in ("etc", "usr/share/keyrings") for path in (root / folder).rglob("*nvidia*")]
