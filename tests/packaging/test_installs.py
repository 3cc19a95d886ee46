"""farfleet in a fresh checkout, and installed outside it in each of the three ways."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from farfleet.simulator import SimulatedNode
from tests.support.fleet import CHECKOUT

UV = [sys.executable, "-m", "uv", "--quiet"]


def run(*argv, cwd=None):
    done = subprocess.run(list(map(str, argv)), cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository that holds the checkout's files as they are now."""
    copy = tmp_path / "source"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in listed.rstrip("\0").split("\0"):
        if (CHECKOUT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name, follow_symlinks=False)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", "--all", cwd=copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--quiet", "--message=test", cwd=copy)
    return copy


def install(fleet, *requirements):
    """Give the fleet's commands a new environment, in which the checkout cannot be seen."""
    venv = fleet.folder / "venv"
    run(*UV, "venv", "--python", sys.executable, venv)
    run(*UV, "pip", "install", "--python", venv, "--constraint", CHECKOUT / "constraints.txt", *requirements)
    fleet.environment |= {"PATH": f"{venv / 'bin'}:/usr/bin:/bin", "ANSIBLE_HOME": str(fleet.folder / "home")}
    for inherited in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        fleet.environment.pop(inherited, None)
    fleet.write("ansible.cfg", f"[defaults]\ninventory = inventory.yml\nremote_tmp = {fleet.folder}/tmp\n")


def assert_collection_works(fleet):
    tasks = [{"name": f"t{n}", "seconds": {"1g": 100, "2g": 90}} for n in range(4)]
    fleet.write("batch.yml", {"version": 1, "tasks": tasks})
    node = fleet.add("a", ["A30"], variables={"farfleet_reconcile": {"workload": "batch.yml"}})
    assert fleet.playbook("farfleet.node.site").changed == ["a"]
    assert node.layout(0) == [f"1g.6gb@{start}" for start in range(4)]
    assert "min_gain" in fleet.command("ansible-doc", "farfleet.node.reconcile").stdout


def assert_command_works(fleet):
    done = fleet.command("farfleet", "demo")
    assert done.returncode == 0, done.stdout + done.stderr
    for expected in ("simulated", "kept its UUID", "A second run changes nothing"):
        assert expected in done.stdout
    for arguments in (["init", "new"], ["validate", "new"]):
        done = fleet.command("farfleet", *arguments)
        assert done.returncode == 0, done.stderr


def test_a_checkout_runs_site_yml_on_the_example_fleet(source):
    output = run(Path(sys.executable).with_name("ansible-playbook"), "site.yml", cwd=source)
    assert "changed: [gpu-03]" in output
    assert SimulatedNode(source / "examples/fleet/.nodes/gpu-03").layout(0)
    assert run("git", "status", "--porcelain", cwd=source) == ""


def test_from_a_wheel(source, fleet):
    # By way of the sdist, as a release is built.
    run(*UV, "build", "--python", sys.executable, cwd=source)
    install(fleet, *source.glob("dist/*.whl"))
    shutil.rmtree(source)
    assert_collection_works(fleet)
    assert_command_works(fleet)


def test_from_a_git_url(source, fleet):
    install(fleet, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    assert_collection_works(fleet)
    assert_command_works(fleet)


def test_from_the_galaxy_tarball(source, fleet):
    tools = Path(sys.executable).parent
    run("make", "collection", "--assume-old=.venv/product", f"PATH={tools}:/usr/bin:/bin", cwd=source)
    install(fleet, "ansible-core", "--requirement", source / "collection/requirements.txt")
    done = fleet.command("ansible-galaxy", "collection", "install", "--offline", *source.glob("dist/*.tar.gz"))
    assert done.returncode == 0, done.stderr
    shutil.rmtree(source)
    assert fleet.command("python", "-c", "import farfleet").returncode != 0
    assert_collection_works(fleet)


def test_the_collections_requirements_are_the_packages():
    package = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    for name in ("requirements.txt", "requirements-pull.txt"):
        lines = (CHECKOUT / "collection" / name).read_text().splitlines()
        assert {line for line in lines if not line.startswith("#")} <= set(package), name
    runtime = yaml.safe_load((CHECKOUT / "collection/meta/runtime.yml").read_text())
    assert f"ansible-core{runtime['requires_ansible'].removesuffix('.0')}" in package
