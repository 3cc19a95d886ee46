"""What `farfleet demand` prints and writes."""

import json

import pytest
import yaml
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import parse_manifest, read_manifest
from farfleet.cli import demand as command
from farfleet.cli.main import cli
from farfleet.demand.manifest_file import BEGIN, END
from farfleet.demand.pool import choose_pool
from tests.support.demand import SMALL, owned_by

WEB = "ml/statefulset/web/1g.6gb"
TASKS = "tasks:\n  # Tonight's.\n  - {name: t, seconds: {1g: 1h}, env: {A: 'b'}}  # Slow.\n"


@pytest.fixture
def run(cluster, monkeypatch):
    monkeypatch.setattr(command, "read_pool", lambda *_: choose_pool(cluster.hosts))
    cluster.add_host("a")
    return lambda *arguments: CliRunner().invoke(command.command, list(map(str, arguments)), catch_exceptions=False)


def replicas(path):
    return {each.name: each.replicas for each in read_manifest(path).services}


def test_the_printed_manifest_the_file_and_the_json_agree(cluster, run, tmp_path):
    path = tmp_path / "new/services.yml"
    assert parse_manifest(Document(yaml.safe_load(run().stdout), "printed")).services == ()
    cluster.add_pods("web", {SMALL: 1}, 2)
    cluster.add_pods("greedy", {SMALL: 1, "cpu": 99})

    printed, written, as_json = run(), run("--out", path), json.loads(run("--json").stdout)

    assert (printed.stdout, written.stdout) == (path.read_text(), "")
    assert as_json["manifest"] == yaml.safe_load(printed.stdout) and replicas(path) == {WEB: 2}
    reason = "too little cpu is free"
    assert as_json["left_out"] == [
        {"namespace": "ml", "kind": "StatefulSet", "name": "greedy", "pods": ["greedy-1"], "reason": reason}
    ]
    assert all(
        f"Left out: 1 pod of StatefulSet ml/greedy: {reason}." in each for each in (printed.stdout, written.stderr)
    )


@pytest.mark.parametrize(
    "text",
    [
        f"# Ours.\n---\nversion: 1\n{TASKS}",
        f"version: 1\nservices: []  # None yet.\n{TASKS}",
        f"version: 1\nservices:\n# By hand.\n- name: own\n  replicas: 1\n  size: 1g\n\n{TASKS}",
        "version: 1\n'services':\n    - {name: own, replicas: 1, size: 1g}  # Keep.\n",
        f"\ufeffversion: 1\nservices: []\n{TASKS}".replace("\n", "\r\n"),
    ],
)
def test_all_else_in_a_file_stays_as_demand_comes_and_goes(cluster, run, tmp_path, text):
    path = tmp_path / "work.yml"
    path.write_bytes(text.encode())
    own, tasks = replicas(path), read_manifest(path).tasks
    for count in (2, 1, 0, 3, 0):
        cluster.objects["pods"].clear()
        cluster.add_pods("web", {SMALL: 1}, count)
        run("--out", path)
        assert (replicas(path), read_manifest(path).tasks) == (own | ({WEB: count} if count else {}), tasks)
    lines = path.read_bytes().decode().splitlines(keepends=True)
    kept = "".join(line for line in lines if BEGIN not in line and END not in line)
    assert kept in (text, f"{text}services: []\n")
    stamp = path.stat().st_ino
    run("--out", path)
    assert path.stat().st_ino == stamp


@pytest.mark.parametrize("text", ["", "version: 1\nservices:\n", f"version: 1\nservices:\n  {BEGIN}\n  {END}0\n"])
def test_an_emptied_file_or_block_is_filled(cluster, run, tmp_path, text):
    path = tmp_path / "work.yml"
    path.write_text(text)
    cluster.add_pods("web", {SMALL: 1})
    run("--out", path)
    assert path.read_text() == run().stdout


def test_a_service_that_is_moved_out_of_the_block_is_the_users(cluster, run, tmp_path):
    path = tmp_path / "work.yml"
    cluster.add_pods("web", {SMALL: 1}, 2)
    path.write_text(f"version: 1\nservices:\n  {BEGIN}\n  {END}0\n  - {{name: {WEB}, replicas: 4, size: 1g}}")
    assert f"Your own service {WEB} stands for pods that need 2 of 1g.6gb" in run("--out", path).stderr
    assert replicas(path) == {WEB: 4}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace("6gb}", "6gb, spare: true}"), r"work.yml:3: the lines .* have been edited"),
        (lambda text: text.replace("6gb}", "6gb}  # Mine."), "have been edited"),
        (lambda text: text.replace(END, "#"), "has no end"),
        (lambda text: "version: 1\nservices: [{name: own, replicas: 1, size: 1g}]\n", "on a line of its own"),
        (lambda text: "{version: 1, tasks: []}\n", "on a line of its own"),
        (lambda text: "version: 1\ntasks: []\n...\n", "on a line of its own"),
        (lambda text: "all:\n  hosts:\n", "work.yml:1"),
        (lambda text: "# Only a note.\n", "does not hold a single manifest"),
        (lambda text: "version: [1\n", "Correct the YAML"),
    ],
)
def test_a_file_that_would_lose_something_is_refused_before_the_cluster_is_read(cluster, run, tmp_path, edit, message):
    path = tmp_path / "work.yml"
    cluster.add_pods("web", {SMALL: 1})
    path.write_text(text := edit(run().stdout))
    cluster.server.requests.clear()
    with pytest.raises(InvalidInput, match=message):
        run("--out", path)
    assert (path.read_text(), cluster.server.requests) == (text, [])


def test_the_exported_pods_of_the_files_own_work_are_not_counted_again(cluster, run, tmp_path):
    path = tmp_path / "work.yml"
    path.write_text(
        "version: 1\nservices:\n  - {name: My API, replicas: 1, size: 1g, image: api}\n"
        "tasks:\n  - {name: Train, seconds: {1g: 5}, image: train}\n"
    )
    exported = CliRunner().invoke(cli, ["export", "kubernetes", str(path), "--gpus", "A30:1"], catch_exceptions=False)
    by_kind = {each["kind"]: each for each in yaml.safe_load_all(exported.stdout)}
    job, template = by_kind["Job"]["metadata"], by_kind["Deployment"]["spec"]["template"]
    cluster.add_pods("api", {SMALL: 1}, node="a", metadata=template["metadata"])
    cluster.add_job(job["name"], {SMALL: 1}, job, suspend=False)
    cluster.add_pods("train", {SMALL: 1}, metadata=owned_by("Job", job["name"]))
    cluster.add_pods("web", {SMALL: 1})

    run("--out", path)

    assert replicas(path) == {WEB: 1, "My API": 1}
    assert len(json.loads(run("--json").stdout)["services"]) == 3


def test_json_cannot_hold_the_block(run, tmp_path):
    with pytest.raises(InvalidInput, match=r"Use a \.yml file"):
        run("--out", tmp_path / "work.JSON")


def test_pods_text_stays_text(cluster, run, tmp_path):
    path = tmp_path / "work.yml"
    breaks = [f"{each}- {{name: x, replicas: 1, size: 1g}} #" for each in "\n\r\x85\u2028"]
    texts = [*breaks, f"\n{END}0\n", BEGIN, "\x1b[2J", "\ud800", '"', "{{ 1 }}", "é", "a" * 250, "a" * 251]
    for text in texts:
        cluster.add_pods("counted", {SMALL: 1}, metadata=owned_by("Kind", text))
        cluster.add_pods("left-out", {SMALL: 1}, metadata=owned_by(text, "x"), nodeSelector={"key": text})
    run("--out", path)
    again = run("--out", path)
    assert list(replicas(path).values()) == [1] * len(texts)
    assert all(map(str.isprintable, (again.stderr + path.read_text()).split("\n")))
