"""What must hold on every release of ansible-core. CI runs this on the oldest and the newest."""

import re
import shutil
import sys

import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter import releases
from tests.support.fleet import CHECKOUT

NEWEST = "{}.{}".format(*releases.NEWEST_TESTED)
FEATURE_FILE = "/etc/kubernetes/node-feature-discovery/features.d/farfleet"


@pytest.mark.parametrize(("later_by", "warns"), [(-1, False), (0, False), (1, True)])
def test_only_a_release_after_the_newest_tested_one_is_warned_of(monkeypatch, later_by, warns):
    major, minor = releases.NEWEST_TESTED
    monkeypatch.setattr(releases, "RELEASE", (major, minor + later_by))
    warning = releases.untested_release_warning() or ""
    assert (f"tested up to ansible-core {NEWEST}" in warning, f"<{major}.{minor + 1}'" in warning) == (warns, warns)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["ansible playbook own.yml", "farfleet validate inventory.yml vars.yml", "farfleet audit"]
)
def test_an_untested_release_draws_one_warning_in_a_run(fleet, command):
    for name in ("a", "b"):
        fleet.add(name, systemd=False)
    # The options are wrong, so that the test need not wait for the nodes.
    task = {"farfleet.node.batch": {"action": "none"}, "ignore_errors": True}
    fleet.write("own.yml", [{"hosts": "all", "gather_facts": False, "tasks": [task, dict(task)]}])
    fleet.write("vars.yml", {"farfleet_allow": ["drain"]})
    # In a copy of the collection, the installed release is too new.
    copy = fleet.folder / "copy/ansible_collections"
    shutil.copytree(CHECKOUT / "src/ansible_collections", copy)
    file = copy / "farfleet/node/plugins/plugin_utils/ansible_adapter/releases.py"
    file.write_text(file.read_text().replace(f"NEWEST_TESTED = {releases.NEWEST_TESTED}", "NEWEST_TESTED = (2, 15)"))
    paths = {"PYTHONPATH": str(copy.parent), "ANSIBLE_COLLECTIONS_PATH": str(copy.parent)}
    done = fleet.command(sys.executable, "-m", *command.split(), **paths)
    assert done.returncode == 0, done.stderr
    assert (done.stdout + done.stderr).count("farfleet is tested up to ansible-core 2.15") == 1


def test_module_defaults_reach_the_action_plugins(fleet):
    fleet.add("a", systemd=False)
    by_name = {"farfleet.node.mig": {"lock_timeout": "by name"}}
    by_group = {"group/farfleet.node.converge": {"lock_timeout": "by group"}}
    tasks = [
        {"farfleet.node.mig": {"gpus": []}, "module_defaults": by_name},
        {"farfleet.node.cpuset": {"partitions": []}, "module_defaults": by_group},
    ]
    errors = fleet.tasks(tasks, ignore_errors=True).errors
    assert ("'by name'" in errors, "'by group'" in errors) == (True, True), errors


def test_templates_vaults_and_unsafe_text_mean_the_same_in_site_yml(fleet):
    node = fleet.add("a", ["A30", "A30"], systemd=False)
    fleet.write("password", "secret")
    vault = ["--vault-password-file", "password"]
    encrypted = fleet.command("ansible-vault", "encrypt_string", *vault, "hidden").stdout
    variables = """
spare: {cards: 1}
farfleet_mig:
  gpus:
    - devices: ["{{ spare.cards - 1 }}"]
      enabled: "{{ spare.cards > 0 }}"
      profiles: "{{ unset | default(omit) }}"
farfleet_allow: ["{{ omit }}"]
farfleet_labels: {labels: {example.com/a: "{{ secret }}"}}
farfleet_reconcile:
  devices: [1]
  workload: {version: 1, tasks: [{name: !unsafe "{{ kept }}", seconds: {1g: 1}}]}
"""
    fleet.write("host_vars/a.yml", f"{variables}secret: {encrypted}")
    run = fleet.site(*vault)
    assert "{{ kept }}" in str(run.of("reconcile")["a"])
    assert node.mode(0) == (True, True)
    assert "example.com/a=hidden\n" in node.path(FEATURE_FILE).read_text()


def test_ci_runs_on_both_ends_of_the_supported_range():
    makefile = (CHECKOUT / "Makefile").read_text()
    assert "NEWEST_ANSIBLE ?= {}.{}.".format(*releases.NEWEST_TESTED) in makefile
    oldest = re.search(r"OLDEST_ANSIBLE \?= (\d+\.\d+)", makefile)[1]
    assert f'">={oldest}.0"' in (CHECKOUT / "collection/meta/runtime.yml").read_text()
