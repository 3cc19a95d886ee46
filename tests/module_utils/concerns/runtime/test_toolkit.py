"""The toolkit's place in a run. The package managers themselves run in the system tests."""

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.runtime.packages import PACKAGES, Apt
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from farfleet.simulator import systemd
from tests.support.runtime import DAEMON_JSON, actions

SOURCE = "/etc/apt/sources.list.d/nvidia-container-toolkit.list"


@pytest.fixture
def packages(site, monkeypatch):
    """What apt has installed. Installing brings nvidia-ctk."""
    installed = {}

    def install(manager, versions, interrupted):
        if "9.9.9-1" in versions.values():
            raise FarfleetError("no such version", remedy="")
        installed.update(versions)
        site.node.add_program("nvidia-ctk")

    monkeypatch.setattr(Apt, "installed", lambda manager: dict(installed))
    monkeypatch.setattr(Apt, "install", install)
    monkeypatch.setattr(Apt, "remove", lambda manager, names: [installed.pop(name) for name in names])
    site.install("docker", {"/etc/debian_version": "12"})
    site.node.remove_program("nvidia-ctk")
    return installed


@pytest.fixture
def toolkit(tmp_path):
    (tmp_path / "gpgkey").write_text("-----BEGIN PGP PUBLIC KEY BLOCK-----\n")
    return {"version": "1.17.8", "repository": tmp_path.as_uri()}


def test_a_preview_reports_the_install_and_all_that_follows(site, packages, toolkit):
    options = {"engine": "docker", "default": True, "cdi": True, "toolkit": toolkit}

    preview = site.converge(**options, check=True)

    assert actions(preview)[:4] == ["install_toolkit", "generate_cdi", "configure", "reload"]
    assert (packages, site.read(SOURCE)) == ({}, None)
    assert site.converge(**options)["steps"] == preview["steps"]
    assert packages == dict.fromkeys(PACKAGES, "1.17.8-1")
    assert site.parsed(DAEMON_JSON)["runtimes"]["nvidia"] == {"args": [], "path": "nvidia-container-runtime"}
    assert not site.converge(**options)["changed"]


def test_installing_under_exposed_containers_needs_the_opt_in(site, packages, toolkit):
    container = systemd.add_gpu_container(site.root, 4242)

    assert f"take the GPUs away from container {container}" in site.refusal(engine="none", toolkit=toolkit)
    assert site.converge(engine="none", toolkit=toolkit, allow=["daemon_reload"])["changed"]


def test_removal_puts_back_the_earlier_version(site, packages, toolkit):
    packages[PACKAGES[1]] = "1.16.2-1"
    before = site.files("etc", "usr")
    site.converge(engine="none", toolkit=toolkit)

    site.converge(state="absent")

    assert (packages, site.files("etc", "usr")) == ({PACKAGES[1]: "1.16.2-1"}, before)


@pytest.mark.parametrize("path", [SOURCE, "/etc/apt/sources.list.d/nvidia-docker.list"])
def test_the_sites_own_source_is_used_as_it_is(site, packages, toolkit, path):
    theirs = f"deb [signed-by=/their.gpg] {toolkit['repository']}/stable/deb/$(ARCH) /\n"
    site.write(path, theirs)

    site.converge(engine="none", toolkit=toolkit)

    assert site.files("etc/apt/sources.list.d") == {path.lstrip("/"): theirs.encode()}


def test_a_failed_install_leaves_no_source_behind(site, packages, toolkit):
    assert "no such version" in site.refusal(engine="docker", toolkit={**toolkit, "version": "9.9.9"})
    assert not site.converge(state="absent")["changed"]


def test_a_key_that_is_missing_or_no_key_is_named(site, packages, toolkit, tmp_path):
    (tmp_path / "gpgkey").write_text("<html>Sign in</html>")
    assert "gpgkey: this is not an armoured OpenPGP key" in site.refusal(engine="none", toolkit=toolkit)

    (tmp_path / "gpgkey").unlink()
    assert "gpgkey: the repository's key cannot be fetched" in site.refusal(engine="none", toolkit=toolkit)


def test_another_distribution_is_told_what_to_do(site, toolkit):
    assert "neither apt nor dnf" in site.refusal(engine="none", toolkit=toolkit)
