"""Files that are something else than they seem, are too large, or have a secret in the wrong place."""

import pytest
from click.testing import CliRunner

from farfleet.cli.main import cli
from farfleet.validation.host_limit import require_few_hosts

FAR = "# name directory script\ngaussian rodinia/gaussian run.sh\nlud rodinia/lud run.sh\n"
INLINE = (
    "all:\n  hosts: {n1: }\n  vars:\n    farfleet_reconcile:\n      workload:\n        version: 1\n        tasks:\n"
)


@pytest.fixture
def said(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def said(name, text, *command):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        result = CliRunner().invoke(cli, command or ["validate", name])
        return result.output + ("" if isinstance(result.exception, SystemExit | None) else f"error: {result.exception}")

    return said


@pytest.mark.parametrize("command", [["validate"], ["plan", "--gpus=A30"]])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("times.csv", "name,1g,7g\na,5,1\nb,6,2\n"),
        ("times", "name;1g;7g\na;5,5;1\nb;6;2\n"),
        ("times.txt", "name\t1g\t7g\na\t5\t1\nb\t6\t2\n"),
        ("times.txt", 'Run times\n\n"name","1g"\n"a b",5\n"c",6\n'),
    ],
)
def test_a_table_is_named(said, command, name, text):
    assert f"error: {name}: this is a table of separated values" in said(name, text, *command, name)


def test_a_table_in_an_inventory_is_not_taken_for_hosts(said):
    assert "Ansible would read it as hosts" in said("inventory/times.csv", "name,1g\na,5\n", "validate", ".")


@pytest.mark.parametrize(("name", "text"), [("train.py", "import torch\n"), ("requirements", "numpy==2\ntorch>=2\n")])
def test_other_text_is_not_taken_for_hosts(said, name, text):
    assert "nothing here that farfleet knows" in said(name, text)


@pytest.mark.parametrize("text", ["n1\nn2\n", "; c\n\nn[1:2] a=1,2\tb=3\n", "n1 # one\nn2 # two\n", "[gpus]\nn1\nn2\n"])
def test_a_list_of_hosts_is_still_an_inventory(said, text):
    assert "Checked 2 hosts and 1 file: 0 errors" in said("hosts.txt", text)


def test_a_far_task_file_is_read_as_one(said):
    assert "Checked 1 file: 0 errors" in said("tasks.txt", FAR)
    assert "tasks.txt:4: this line has 2 fields" in said("tasks.txt", FAR + "nw run.sh\n")
    assert "this is a FAR task file" in said("tasks.txt", FAR, "plan", "tasks.txt", "--gpus=A30")


@pytest.mark.parametrize(
    "body", ["services: [{name: a, replicas: 1, size: 1g}]", "tasks: [{name: 2026-13-45, command: [test, a, =, b]}]"]
)
def test_any_valid_manifest_is_known_for_one(said, body):
    assert "Checked 1 file: 0 errors" in said("w.yml", f"version: 1\n{body}\n")


@pytest.mark.parametrize("pattern", ["n[0:99999999]", "n[0:999]x[0:999]", "n[a:z][a:z][a:z][a:z]", "n[99999999:0:-1]"])
@pytest.mark.parametrize(("name", "form"), [("hosts.ini", "[gpus]\n%s\n"), ("hosts.yml", "gpus:\n  hosts: {'%s': }\n")])
def test_a_huge_range_of_hosts_is_refused(said, name, form, pattern):
    output = said(name, form % pattern)
    assert output.startswith(f"error: {name}:2: ")
    assert f'"{pattern}" takes the inventory over the limit of 100,000 hosts' in output


@pytest.mark.parametrize("value", ["a" * 9000, "~nobody-here/w.yml", "0x" + "f" * 9000], ids=["long", "home", "hex"])
def test_an_impossible_path_is_an_ordinary_error(said, value):
    assert said("vars.yml", f"farfleet_reconcile: {{workload: {value}}}\n").startswith("error: vars.yml:1: ")


def test_templates_that_double_without_end_are_refused(said):
    assert "without end" in said("vars.yml", "a: ['{{ a }}', '{{ a }}']\nfarfleet_allow: '{{ a }}'\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hosts.ini", "[gpus]\nn1 ansible_password=ab hunter2\n"),
        ("hosts.ini", "[gpus]\nn1 ansible_password=ab'hunter2\n"),
        ("hosts.ini", "[gpus]\nn1\n[gpus:vars]\nansible_password hunter2\n"),
        ("vars.yml", "farfleet_allow: []\npassword: !hunter2\n"),
        ("vars.yml", "farfleet_pull: https://me:hunter2@git.example/fleet\n"),
        ("vars.yml", "farfleet_reconcile: [{workload: {tasks: [{env: {T: hunter2}}]}}]\n"),
        ("vars.yml", "farfleet_reconcile:\n  workload: |\n    tasks: [{env: {T: hunter2}}]\n"),
        ("hosts.yml", INLINE + "          - {name: a, env: {T: 'a{{hunter2}}'}}\n"),
        ("hosts.yml", INLINE + "          - {name: a, env: {T: 'a{%hunter2'}}\n"),
        ("hosts.yml", INLINE + "          - {name: a, env: {T: ab,hunter2}}\n"),
    ],
)
def test_no_error_quotes_a_secret(said, name, text):
    output = said(name, text)
    assert f"error: {name}:" in output
    assert "hunter2" not in output


def test_numbers_that_ansible_respells_in_an_inline_manifest_draw_warnings(said):
    task = """\
          - name: "a{lr}"
            matrix: {lr: [0.10, 0.2, 1e-4, "0.30", 010]}
            seconds: {1g: 1:30, 2g: 1:30:00, 3g: 2.50, 4g: 1h}
            env: {PIN: 0123}
"""
    warnings = [line for line in said("hosts.yml", INLINE + task).splitlines() if line.startswith("warning")]
    assert [line.split(": ")[3].split(". ")[0] for line in warnings] == [
        "Ansible reads 0.10 as 0.1",
        "Ansible reads 010 as 8",
        "Ansible reads 1:30 as 90",
        "Ansible changes how this number is written",
    ]


def test_an_error_in_an_inline_sweep_names_its_line_and_combination(said):
    output = said("hosts.yml", INLINE + "          - {name: a, matrix: {lr: [0.1, 0.2]}}\n")
    assert "hosts.yml:8: farfleet_reconcile.workload.tasks[0].name (lr=0.2): 'a' is also the name" in output


@pytest.mark.parametrize("command", [["audit"], ["plan"], ["status"], ["history"], ["times"]])
def test_a_command_that_runs_ansible_refuses_a_huge_range_first(said, command, monkeypatch):
    monkeypatch.setattr("farfleet.inventory.ansible_runs._run", lambda *_: pytest.fail("Ansible was started"))

    output = said("inventory/hosts.ini", "[gpus]\nn[0:99999999]\n", *command, "-i", "inventory")

    assert 'inventory/hosts.ini:2: Failed to parse inventory: "n[0:99999999]" takes the inventory over' in output


def test_what_only_looks_like_a_huge_range_of_hosts_passes(tmp_path):
    (tmp_path / "hosts.ini").write_text("# n[0:99999999]\nn[1:3] note='x[0:99999999]'\n")

    require_few_hosts([str(tmp_path / "hosts.ini"), "a,b"])
