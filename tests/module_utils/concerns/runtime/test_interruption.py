"""A run is killed before each of its changes in turn, and the next run must finish the job."""

import itertools
import json
import shutil

import pytest

from farfleet.simulator import engines, systemd
from tests.support.runtime import CONFIG_TOML, DAEMON_JSON, actions, site_config

FILES = {"docker": {DAEMON_JSON: '{"debug": true}'}, "containerd": {CONFIG_TOML: site_config(2)}, "crio": {}}


def after_each_kill(site, **options):
    saved = site.node.folder / "saved"
    folders = ("etc", "run", "var")
    for folder in folders:
        shutil.copytree(site.root / folder, saved / folder, symlinks=True)
    for change in itertools.count(1):
        if not site.killed_at(change, **options):
            assert change > 3
            return
        yield
        for folder in folders:
            shutil.rmtree(site.root / folder)
            shutil.copytree(saved / folder, site.root / folder, symlinks=True)


def in_effect(site, engine):
    return "nvidia" in json.dumps(site.running_with(engine))


@pytest.mark.parametrize("engine", FILES)
def test_a_killed_change_is_finished_and_still_removable(site, engine):
    site.install(engine, FILES[engine])
    original = site.files("etc")

    for _ in after_each_kill(site, engine=engine, default=True):
        site.converge(engine=engine, default=True)
        assert in_effect(site, engine)
        site.converge(state="absent")
        assert site.files("etc") == original


@pytest.mark.parametrize("engine", FILES)
def test_a_killed_removal_is_finished(site, engine):
    site.install(engine, FILES[engine])
    original = {path: site.parsed(path) for path in FILES[engine]}
    site.converge(engine=engine, default=True)

    for _ in after_each_kill(site, state="absent"):
        site.converge(state="absent")
        assert not in_effect(site, engine)
        assert {f"/{path}": site.parsed(f"/{path}") for path in site.files(f"etc/{engine}")} == original
        assert not list(site.node.path("/var/lib/farfleet").glob("*.json"))


def kill_before_the_restart(site):
    site.install("containerd", FILES["containerd"])
    for _ in after_each_kill(site, engine="containerd"):
        if "nvidia" in site.read(CONFIG_TOML):
            return


def test_a_restart_made_by_someone_else_is_not_repeated(site):
    kill_before_the_restart(site)
    assert actions(site.converge(engine="containerd", check=True)) == ["restart"]

    systemd.stop(site.root, "containerd.service")
    systemd.start(site.root, "containerd.service")

    assert not site.converge(engine="containerd")["changed"]


def test_an_engine_that_a_killed_run_left_failed_is_started(site):
    kill_before_the_restart(site)
    engines.configure(site.root, "containerd", fault="rejects")
    systemd.stop(site.root, "containerd.service")
    with pytest.raises(systemd.JobFailed):
        systemd.start(site.root, "containerd.service")
    engines.configure(site.root, "containerd", fault=None)

    assert site.converge(engine="containerd")["running"]
