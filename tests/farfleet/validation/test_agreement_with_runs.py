"""`validate` accepts and refuses what a run does: it keeps the same pool rules, and converts values in the same way."""

import json
from pathlib import Path

import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan
from farfleet.validation.findings import Level
from farfleet.validation.paths import validate

GROUP = "inventory/group_vars/gpus.yml"
H100 = "farfleet_hardware: {gpus: [{model: H100-80GB, count: 2}]}\n"
RECONCILE = {"workload": "tasks.yml", "effort": 0.1}
LOOKUP = "\"{{ lookup('env', 'HOME') }}\""

spellings = pytest.mark.parametrize("spelling", ["./p.json", "inventory/../p.json", "link.json", "linked/p.json"])
with_and_without_the_file = pytest.mark.parametrize("exists", [False, True], ids=["missing", "committed"])
# The file that holds the variables, and the path that `validate` is given.
everywhere = pytest.mark.parametrize(("file", "path"), [(GROUP, "inventory"), (GROUP, GROUP), ("vars.yml", "vars.yml")])


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("inventory/hosts.yml", "gpus:\n  hosts:\n    n1:\n    n2:\n")
    write("tasks.yml", "version: 1\ntasks:\n  - name: a\n    seconds: {1g: 5, 7g: 1}\n")
    Path("link.json").symlink_to("p.json")
    Path("linked").symlink_to(".")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def found(path="inventory", level=Level.ERROR):
    return [line.removeprefix(f"{level}: ") for line in validate([Path(path)]).lines(level)]


def declare(host, plan, **options):
    lines = "".join(f"  {key}: {value}\n" for key, value in {"plan": plan, **RECONCILE, **options}.items())
    write(f"inventory/host_vars/{host}.yml", f"farfleet_reconcile:\n{lines}")


def commit_plan(hosts):
    workload = Workload.load(RECONCILE, Path)
    plan = make_plan(workload.tasks, parse_gpu_list(f"H100-80GB:{len(hosts)}"), workload.options).to_json()
    for host, gpu in zip(hosts, plan["gpus"], strict=True):
        gpu.update(node=host, index=0)
    stamps = {host: {"basis": workload.basis(hosts), "hardware": ""} for host in hosts}
    write("p.json", json.dumps({**plan, "workload": "tasks", "inputs": "", "hosts": stamps}))


@spellings
@with_and_without_the_file
def test_two_pools_cannot_share_a_plan_file_however_they_spell_it(spelling, exists):
    declare("n1", "p.json")
    declare("n2", spelling)
    if exists:
        commit_plan(["n1"])
    (error,) = found()
    assert error.startswith("inventory/host_vars/n2.yml:2: farfleet_reconcile.plan: ")
    assert "two pools keep their plans in this file: n1 and n2" in error


def test_two_pools_may_have_plan_files_of_one_name_in_different_folders():
    declare("n1", "p.json")
    declare("n2", "plans/p.json")
    assert found() == []


@spellings
@with_and_without_the_file
def test_the_hosts_of_one_pool_may_spell_its_plan_file_differently(spelling, exists):
    declare("n1", "p.json", pool="gpus")
    declare("n2", spelling, pool="gpus")
    if exists:
        commit_plan(["n1", "n2"])
    assert (found(), found(level=Level.UNCHECKED)) == ([], [])


def test_the_hosts_of_one_pool_cannot_name_different_plan_files():
    declare("n1", "p.json", pool="gpus")
    declare("n2", "q.json", pool="gpus")
    (error,) = found()
    assert error.startswith("inventory/host_vars/n2.yml:2: farfleet_reconcile.plan: this differs from what n1 declares")


def test_the_hosts_of_one_pool_agree_once_their_values_are_converted():
    declare("n1", "p.json", pool="gpus", profile="true", min_gain=0.5)
    declare("n2", "p.json", pool="gpus", profile='"yes"', min_gain='"0.5"')
    assert found() == []


@everywhere
@pytest.mark.parametrize(
    "text",
    [
        'farfleet_mig:\n  persist: "yes"\n  gpus: [{devices: all, enabled: true}]\n',
        "farfleet_mig:\n  allow: reboot\n  gpus: [{devices: all, enabled: true}]\n",
        'farfleet_mig:\n  lock_timeout: "5"\n  gpus: [{devices: all, enabled: true}]\n',
        'farfleet_mig:\n  gpus: {devices: "0,1", profiles: {3g.40gb: "2"}}\n',
        "wait: 5\nfarfleet_runtime:\n  engine: docker\n  lock_timeout: '{{ wait | string }}'\n",
        "farfleet_allow: drain\n",
        "farfleet_allow: drain, reboot\n",
    ],
)
def test_values_are_converted_as_in_a_run(file, path, text):
    write(file, H100 + text)
    assert (found(path), found(path, Level.UNCHECKED)) == ([], [])


@everywhere
@pytest.mark.parametrize(
    ("text", "where", "words"),
    [
        (
            "farfleet_mig:\n  gpus: [{devices: all, enabled: true}]\n  persist: perhaps\n",
            "4: farfleet_mig.persist",
            "'perhaps' is not",
        ),
        (
            "farfleet_mig:\n  gpus: [{devices: all, enabled: true}]\n  lock_timeout: soon\n",
            "4: farfleet_mig.lock_timeout",
            "'soon' is not",
        ),
        (
            'farfleet_mig:\n  gpus: [{devices: all, enabled: true}]\n  lock_timeout: "-5"\n',
            "4: farfleet_mig.lock_timeout",
            "-5",
        ),
        (
            "farfleet_mig:\n  gpus: [{devices: all, enabled: true}]\n  allow: rebot\n",
            "4: farfleet_mig.allow",
            "Did you mean reboot?",
        ),
        ("x: 1\nfarfleet_allow: drian\n", "3: farfleet_allow", "Did you mean drain?"),
        ("farfleet_mig:\n  gpus:\n    devices: all\n    enabled: perhaps\n", "5: farfleet_mig.gpus", "'perhaps' is"),
        ('farfleet_mig:\n  gpus: {devices: 0, profiles: {3g.40gb: "3"}}\n', "3: farfleet_mig.gpus", "cannot fit"),
    ],
)
def test_a_wrong_value_is_reported_with_its_file_and_line(file, path, text, where, words):
    write(file, H100 + text)
    (error,) = found(path)
    assert error.startswith(f"{file}:{where}")
    assert words in error


@everywhere
def test_a_lookup_inside_a_single_item_for_a_list_is_unchecked_and_no_error(file, path):
    write(file, f"{H100}farfleet_mig:\n  gpus:\n    enabled: true\n    devices: {LOOKUP}\n")
    assert found(path) == []
    (unchecked,) = found(path, Level.UNCHECKED)
    assert unchecked.startswith(f"{file}:5: farfleet_mig.gpus.devices: this needs a lookup")
