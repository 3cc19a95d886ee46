"""A real, private dockerd. The simulated systemd's jobs start it, signal it and stop it."""

import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.runtime import configuration
from farfleet.simulator import engines, systemd
from tests.support.runtime import DAEMON_JSON, actions

# dockerd and the containerd that it starts write to these folders, whatever they are told.
PRIVATELY = 'mount -t tmpfs none /run && mount -t tmpfs none /opt && exec "$@"'


class Dockerd:
    def __init__(self, programs, config, folder):
        self.programs, self.config, self.folder = programs, config, folder
        self.address = f"unix://{folder}/docker.sock"
        self.process = None

    def on_systemctl(self, root, verb, unit):
        if unit == "docker.service":
            {"start": self.start, "stop": self.stop, "reload": self.reload}[verb]()

    def start(self):
        argv = [
            *("unshare", "--net", "--mount", "sh", "-c", PRIVATELY, "sh", "dockerd", "--host", self.address),
            *("--data-root", self.folder / "data", "--config-file", self.config, "--storage-driver=vfs"),
            *("--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false"),
        ]
        path = f"{self.programs}/usr/bin:{self.programs}/usr/sbin:{os.defpath}:/usr/sbin"
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(argv, env={"PATH": path}, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while not self.info().get("Runtimes"):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise systemd.JobFailed((self.folder / "log").read_text())
            time.sleep(0.2)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(120)

    def info(self):
        argv = [self.programs / "usr/bin/docker", "--host", self.address, "info", "--format", "{{json .}}"]
        return json.loads(subprocess.run(argv, capture_output=True, text=True).stdout or "{}")


@pytest.fixture
def dockerd(site, built, suite, monkeypatch):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        dockerd = Dockerd(built / suite, site.node.path(DAEMON_JSON), Path(folder))
        own_key = {"deprecated-key-path": f"{folder}/key.json"} if suite == "bookworm" else {}
        settings = {"labels": ["site=one"], "features": {"buildkit": True}, **own_key}
        monkeypatch.setattr(engines, "on_systemctl", dockerd.on_systemctl)
        monkeypatch.setenv("DOCKER_HOST", dockerd.address)
        try:
            site.install("docker", {DAEMON_JSON: json.dumps(settings)})
            site.use_real(built / suite / "usr/bin/docker")
            yield dockerd
        finally:
            dockerd.stop()


@pytest.mark.parametrize("suite", ["bookworm", "trixie", "forky"])
def test_a_reload_adds_the_runtime_and_another_takes_it_away(site, dockerd):
    original, process = site.read(DAEMON_JSON), dockerd.process

    assert actions(site.converge(engine="docker", default=True)) == ["configure", "reload"]

    info = dockerd.info()
    assert (info["DefaultRuntime"], info["Runtimes"]["nvidia"]["path"]) == ("nvidia", "nvidia-container-runtime")
    assert info["Labels"] == ["site=one"]
    assert not site.converge(engine="docker", default=True)["changed"]

    site.converge(state="absent")

    info = dockerd.info()
    assert (info["DefaultRuntime"], "nvidia" in info["Runtimes"]) == ("runc", False)
    assert (site.read(DAEMON_JSON), dockerd.process) == (original, process)


@pytest.mark.parametrize(("suite", "job"), [("bookworm", "reload"), ("trixie", "restart"), ("forky", "reload")])
def test_cdi_costs_a_restart_only_where_it_was_off(site, dockerd, suite, job):
    site.converge(engine="docker", cdi=True)

    assert site.jobs() == [f"{job} docker.service"]
    assert bool(dockerd.info().get("CDISpecDirs")) is (suite != "bookworm")
    assert site.parsed(DAEMON_JSON)["features"] == {"buildkit": True, "cdi": True}


@pytest.mark.parametrize("suite", ["trixie"])
def test_a_reload_alone_does_not_turn_cdi_on(site, dockerd):
    site.write(DAEMON_JSON, '{"features": {"cdi": true}}')

    site.converge(engine="docker")

    assert "nvidia" in dockerd.info()["Runtimes"]
    assert not dockerd.info()["CDISpecDirs"]


@pytest.mark.parametrize("suite", ["bookworm"])
def test_a_reload_that_dockerd_rejects_is_noticed_and_undone(site, dockerd, monkeypatch):
    monkeypatch.setattr(configuration, "RELOAD_TIMEOUT", 1)
    site.write(DAEMON_JSON, json.dumps({**site.parsed(DAEMON_JSON), "no-such-option": True}))

    assert "keeps running with its earlier settings" in site.refusal(engine="docker")
