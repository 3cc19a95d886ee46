"""How `farfleet diff` reads a repository, and that it neither changes nor runs any of it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from farfleet.cli.main import cli
from farfleet.starter.repository import TEMPLATE


def declared(count):
    return {
        "farfleet_hardware": {"gpus": [{"model": "H100-80GB"}]},
        "farfleet_mig": {"gpus": [{"devices": "all", "profiles": {"1g.10gb": count}}]},
    }


def capacity(repository, *arguments):
    return [side.get("1g.10gb", 0) for side in repository.json(*arguments)["capacity"].values()]


def test_each_side_has_the_inventory_that_its_own_config_names(repository, monkeypatch):
    repository.write("ops/ansible.cfg", "[defaults]\ninventory = old\n")
    repository.write("ops/old/hosts", "n1\n")
    repository.write("ops/old/group_vars/all.yml", declared(7))
    repository.commit()
    shutil.rmtree("ops/old")
    repository.write("ops/ansible.cfg", "[defaults]\ninventory = new.yml\n")
    repository.write("ops/new.yml", {"all": {"hosts": {"n1": declared(3)}}})
    monkeypatch.chdir("ops")
    assert capacity(repository) == [7, 3]
    assert "HEAD has no inventory, so every host is new" in repository.text("-i", "new.yml")


def test_inventories_side_by_side_keep_their_hosts_apart(repository):
    for name in ("prod", "test"):
        repository.write(f"inventories/{name}/hosts.yml", {"all": {"hosts": {"n1": declared(7)}}})
    repository.commit()
    repository.write("inventories/test/hosts.yml", {"all": {"hosts": {"n1": declared(1)}}})
    states = {name: host["state"] for name, host in repository.json()["hosts"].items()}
    assert states == {"prod/n1": "unchanged", "test/n1": "to change"}


@pytest.mark.parametrize("target", ["../../shared.yml", "{top}/shared.yml"])
def test_a_link_leads_to_its_own_side(repository, monkeypatch, target):
    repository.write("shared.yml", declared(7))
    Path("inventory/group_vars").mkdir()
    Path("inventory/group_vars/all.yml").symlink_to(target.format(top=repository.folder))
    repository.commit()
    repository.write("shared.yml", declared(2))
    monkeypatch.chdir("..")
    assert capacity(repository, "-i", "fleet/inventory") == [21, 6]


def test_an_ignored_file_is_on_both_sides_and_a_submodule_on_its_own(repository):
    repository.write(".gitignore", "host_vars/\n")
    repository.write("inventory/host_vars/n1.yml", declared(1))
    repository.write("inventory/group_vars/all.yml", declared(7))
    for command in (["init"], ["add", "."], ["commit", "--message=Start"]):
        repository.git("-C", "inventory/group_vars", *command)
    repository.commit()
    repository.write("inventory/group_vars/all.yml", declared(2))
    assert capacity(repository) == [15, 5]


def test_an_invalid_revision_is_marked_and_an_invalid_working_tree_fails_as_in_validate(repository):
    repository.write("inventory/group_vars/all.yml", declared(8))
    repository.commit()
    result = repository.invoke()
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr == CliRunner().invoke(cli, ["validate", "."]).stderr
    repository.write("inventory/group_vars/all.yml", declared(7))
    assert capacity(repository) == [0, 21]
    assert "HEAD has 1 error (inventory/group_vars/all.yml:6)" in repository.text()


def test_what_cannot_be_compared_is_an_error_with_a_remedy(repository, monkeypatch):
    def fails(words, *arguments):
        with pytest.raises(FarfleetError, match=words):
            repository.invoke(*arguments)

    fails("no commit to compare with")
    repository.write(".gitignore", "inventory\n")
    repository.commit()
    fails("Git does not track this inventory")
    repository.write(".gitignore", "")
    repository.commit()
    for revision in ("nowhere", "HEAD~1..HEAD", "HEAD:inventory", "^HEAD", ""):
        fails("Git knows no such commit", revision)
    fails("cannot start with a dash", "--", "--output=x")
    fails("no host was selected", "--limit", "n9")
    shutil.rmtree("inventory")
    fails("there is no inventory here")
    shutil.rmtree(".git")
    fails("Run farfleet in the fleet's Git repository")
    monkeypatch.setenv("PATH", "")
    fails("git is not on PATH")


def test_nothing_of_the_repository_is_run_or_changed(repository, tmp_path):
    """In a process of its own, because Ansible reads its plugin paths once."""
    mark = tmp_path / "ran"
    script, plugin = f"#!/bin/sh\ntouch {mark}\ncat\n", f"open({str(mark)!r}, 'w')\n"
    paths = "".join(f"{kind}_plugins = plugins\n" for kind in ("filter", "inventory", "cache", "vars"))
    repository.write("ansible.cfg", f"[defaults]\ninventory = inventory\ncollections_path = collections\n{paths}")
    for name in ("yaml", "memory", "mine", "../collections/ansible_collections/a/b/plugins/filter/c"):
        repository.write(f"plugins/{name}.py", plugin)
    labels = {"a": "{{ 'x' | mine }}", "b": "{{ 'x' | a.b.c }}", "c": f"{{{{ lookup('pipe', 'touch {mark}') }}}}"}
    repository.write("inventory/group_vars/all.yml", declared(7) | {"farfleet_labels": {"labels": labels}})
    repository.write("inventory/cloud", script).chmod(0o755)
    repository.write(".gitattributes", "* filter=own\n")
    repository.commit()
    hook = repository.write(".git/hooks/post-checkout", script)
    hook.chmod(0o755)
    for setting in ("filter.own.smudge", "filter.own.clean", "core.fsmonitor"):
        repository.git("config", setting, str(hook))
    repository.write("inventory/host_vars/n1.yml", declared(1))

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in repository.folder.rglob("*")}

    before = contents()
    done = subprocess.run([sys.executable, "-m", "farfleet", "diff"], capture_output=True, text=True)
    assert (done.stderr, mark.exists(), contents()) == ("", False, before)
    for words in ("1g.10gb 21 → 15", "own plugins are not run", "inventory scripts and plugins are not run"):
        assert words in done.stdout


def test_the_generated_job_shows_a_pull_request_against_its_base(repository, tmp_path):
    repository.write("inventory/group_vars/all.yml", declared(7))
    repository.commit()
    repository.git("switch", "--create", "proposal")
    for count in (5, 2):
        repository.write("inventory/group_vars/all.yml", declared(count))
        repository.commit()
    repository.git("switch", "main")
    repository.git("merge", "--no-ff", "proposal")
    checkout, *_, step = yaml.safe_load((TEMPLATE / "workflow.yml").read_text())["jobs"]["validate"]["steps"]
    repository.git("clone", f"--depth={checkout['with']['fetch-depth']}", repository.folder.as_uri(), "../clone")
    environment = {**os.environ, "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}
    script = f'farfleet() {{ "$0" -m farfleet "$@"; }}; {step["run"]}'
    subprocess.run(["sh", "-c", script, sys.executable], cwd=tmp_path / "clone", env=environment, check=True)
    assert "- **Capacity**: 1g.10gb 21 → 6\n" in (tmp_path / "summary.md").read_text()
