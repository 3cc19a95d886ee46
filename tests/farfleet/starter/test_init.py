import json
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.config import AnsibleConfig
from farfleet.cli.main import cli
from farfleet.starter import connection, repository
from farfleet.validation.findings import Level
from farfleet.validation.paths import validate


def init(*arguments):
    return CliRunner().invoke(cli, ["init", *map(str, arguments)], catch_exceptions=False)


def job(folder):
    return yaml.safe_load((folder / repository.WORKFLOW).read_text())["jobs"]["validate"]


def test_a_new_repository_is_valid_with_and_without_hosts(tmp_path):
    init(tmp_path)
    assert validate([tmp_path]).lines(Level.ERROR) == []
    hosts = tmp_path / "inventory/hosts.yml"
    hosts.write_text(hosts.read_text().replace("# gpu-", "gpu-"))
    findings = validate([tmp_path])
    assert (findings.found, findings.hosts) == ({}, 2)
    assert connection.read_copy(tmp_path, AnsibleConfig()).has("gpu-01.example.com", "farfleet_on_fault", "skip")


def test_no_host_of_a_new_repository_is_given_to_the_made_up_workload(tmp_path):
    init(tmp_path)
    assert [path for path in tmp_path.glob("inventory/**/*.yml") if "farfleet_reconcile" in path.read_text()] == []


def test_the_editor_hints_lead_to_files_in_the_repository(tmp_path):
    init(tmp_path)
    hinted = [
        path.parent / line.partition("$schema=")[2]
        for path in tmp_path.rglob("*.yml")
        for line in path.read_text().splitlines()
        if "$schema=" in line
    ]
    hinted += [tmp_path / name for name in json.loads((tmp_path / ".vscode/settings.json").read_text())["yaml.schemas"]]
    properties = json.loads((tmp_path / ".schemas/variables.json").read_text())["properties"]
    hinted += [tmp_path / ".schemas" / rule["$ref"].partition("#")[0] for rule in properties.values() if "$ref" in rule]
    assert len(hinted) > 10
    assert [path for path in hinted if not path.is_file()] == []


@pytest.mark.parametrize("taken", ["README.md", "inventory"])
def test_nothing_is_written_beside_a_file_that_is_in_the_way(tmp_path, taken):
    (tmp_path / taken).write_text("mine")
    with pytest.raises(InvalidInput, match=f"already has {taken}"):
        init(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(taken, "mine")]


def test_the_ci_job_installs_from_the_source_given_or_says_what_it_lacks(tmp_path):
    def install(folder, source):
        script = 'pip() { printf "%s\\n" "$@"; }; ' + next(
            step["run"] for step in job(folder)["steps"] if "run" in step
        )
        return subprocess.run(
            ["/bin/sh", "-c", script], env={"FARFLEET_SOURCE": source}, capture_output=True, text=True
        )

    source = 'git+ssh://git@example.com/a b"$(x)#y'
    init(tmp_path / "named", "--source", source)
    assert install(tmp_path / "named", job(tmp_path / "named")["env"]["FARFLEET_SOURCE"]).stdout.endswith(
        f"\n{source}\n"
    )
    assert "set this repository variable" in install(tmp_path / "named", "").stderr


@pytest.mark.parametrize(
    "source", ["farfleet", "farfleet==1", "git+https://token@example.com/f", "${{ secrets.A }}", ""]
)
def test_a_source_that_is_unsafe_to_commit_is_refused(tmp_path, source):
    with pytest.raises(InvalidInput, match="--source"):
        init(tmp_path / "new", "--source", source)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        (
            {"url": "https://example.com/f.git", "vcs_info": {"vcs": "git", "commit_id": "ab"}},
            "git+https://example.com/f.git@ab",
        ),
        ({"url": "file:///home/f", "dir_info": {}}, repository.UNNAMED_SOURCE),
    ],
)
def test_the_source_defaults_to_this_copys_git_url(tmp_path, monkeypatch, origin, source):
    monkeypatch.setattr(repository, "distribution", lambda _: SimpleNamespace(read_text=lambda _: json.dumps(origin)))
    result = init(tmp_path)
    assert job(tmp_path)["env"]["FARFLEET_SOURCE"] == source
    assert ("warning" in result.stderr) == (source == repository.UNNAMED_SOURCE)


def test_an_ini_inventory_and_a_host_list_are_copied_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "id").write_text("key")
    (tmp_path / "hosts.ini").write_text("a ansible_ssh_private_key_file=id ansible_port=22\nb ansible_password=x\n")
    draft = tmp_path / "draft"
    repository.write_common(draft, None)
    copied = connection.copy_inventory(["hosts.ini", "c,d"], draft)
    assert copied.pinned == {"a": {"ansible_ssh_private_key_file": str(tmp_path / "id")}, "b": {}}
    assert (copied.groups["all"], copied.has_plain_secret) == (["a", "b", "c", "d"], True)
    assert not list(draft.rglob("id"))
