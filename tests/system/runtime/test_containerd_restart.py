"""A real, private containerd with its CRI plugin, restarted by the module."""

import re
import tempfile
from pathlib import Path

import pytest

from farfleet.simulator import SimulatedNode, engines
from tests.support.daemons import PrivateDaemon
from tests.support.runtime import CONFIG_TOML, Site, actions

CRI = f'plugins."{engines.CRI_PLUGINS[2]}"'


@pytest.fixture(params=["trixie", "forky"])
def running(request, built, monkeypatch):
    programs = built / request.param
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        site = Site(SimulatedNode.create(Path(folder, "node")))
        site.run_stand_ins_in_process(monkeypatch)
        socket = site.node.path("/run/containerd/containerd.sock")
        argv = ["containerd", "--config", site.node.path(CONFIG_TOML), "--address", socket, "--root", f"{folder}/data"]
        probe = [programs / "usr/bin/ctr", "--address", socket, "plugins", "ls"]
        daemon = PrivateDaemon(programs, argv, Path(folder, "log"), probe, "STATUS")
        monkeypatch.setattr(engines, "on_systemctl", daemon.on_systemctl)
        config = f'version = 2\n[{CRI}.cni]\nconf_dir = "{folder}/cni"\n[{CRI}.containerd]\nsnapshotter = "native"\n'
        try:
            site.install("containerd", {CONFIG_TOML: config})
            for program in ("containerd", "ctr"):
                site.use_real(programs / "usr/bin" / program)
            yield site, daemon
        finally:
            daemon.stop()


def test_the_cri_plugin_starts_with_the_runtime(running):
    site, daemon = running
    assert "nvidia-container-runtime" not in daemon.log.read_text()

    assert actions(site.converge(engine="containerd")) == ["configure", "restart"]

    assert re.search(r"io.containerd.grpc.v1 +cri .* ok", daemon.answer())
    assert "nvidia-container-runtime" in daemon.log.read_text()


def test_a_cri_plugin_that_fails_is_noticed_and_the_file_restored(running):
    site, _ = running
    site.write(CONFIG_TOML, site.read(CONFIG_TOML) + 'default_runtime_name = "undefined"\n')

    assert re.search(r"after the restart, plugin \S*cri.* failed", site.refusal(engine="containerd"))
