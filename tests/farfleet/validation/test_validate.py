import json
import os
import subprocess
import sys
import textwrap

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.releases import RELEASE
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import MAX_BYTES
from farfleet.validation.findings import Level
from farfleet.validation.paths import validate
from tests.support.fleet import CHECKOUT
from tests.support.validation import GROUP, H100, HOSTS, MLU, TASKS, TOO_MANY, run

VAULTED = "!vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  6162\n"


def test_the_example_fleet_is_valid_and_its_nodes_are_not_made(tmp_path):
    for name in ("inventory", "workloads", "ansible.cfg"):
        os.symlink(CHECKOUT / "examples/fleet" / name, tmp_path / name)
    findings = validate([tmp_path])
    assert (findings.lines(Level.ERROR), findings.lines(Level.UNCHECKED), findings.hosts) == ([], [], 4)
    assert not (tmp_path / ".nodes").exists()


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (H100 + TOO_MANY, 4, "cannot fit on H100-80GB"),
        (H100 + "farfleet_mig:\n  gpus: [{devices: [2], enabled: true}]\n", 3, "no GPU 2 among the 2 declared"),
        ("x: 1\nfarfleet_cpuset:\n  partitions: []\n", 2, "Did you mean farfleet_cpusets?"),
        ("x: 1\nfarfleet_on_fault: ignore\n", 2, "Write stop or skip"),
        ("x: 1\nfarfleet_under_repair: [n1]\n", 2, "Write true, or the reason"),
        ("farfleet_mgi: {}\n", 1, "Did you mean farfleet_mig?"),
        ("farleet_mig: {}\n", 1, "Did you mean farfleet_mig?"),
        ("farfleet_container_runtime: {}\n", 1, "Did you mean farfleet_runtime?"),
        ("farfleet_runtime:\n  engine: docker\n  defualt: true\n", 3, "Did you mean default?"),
        ("farfleet_allow:\n  - drain\n  - rebot\n", 3, "Did you mean reboot?"),
        ("farfleet_hardware:\n  gpus:\n    - model: H100-80G\n", 3, "Did you mean H100-80GB?"),
        ("farfleet_reconcile:\n  workload: none.yml\n", 2, "none.yml: there is no such file"),
        ("farfleet_reconcile:\n  workload: tasks.yml\n  pool: gpu\n", 3, "Did you mean gpus?"),
        ("farfleet_reconcile:\n  workload:\n    version: 1\n    tasks:\n      - {nam: a, name: b}\n", 5, "name?"),
        (
            "farfleet_reconcile: {workload: tasks.yml, devices: [0]}\n" + TOO_MANY.replace("3}", "1}"),
            4,
            "farfleet_reconcile.devices",
        ),
        ("x: 1\nfarfleet_scheduler: on\n" + TOO_MANY, 2, "True is not a mapping"),
        ("farfleet_labels:\n  labels:\n    example.com/a: on\n", 3, "quotes"),
        ("farfleet_cpusets:\n  partitions:\n    - {name: a, cpus: 8}\n", 3, "For a number of cores, use `cores`"),
        ("farfleet_mig: {}\nx: 1\nfarfleet_mig: {}\n", 3, "is repeated"),
        ("a: &a [*a]\n", 1, "exceeds the limit"),
        ("- a\n", 1, "not a mapping"),
        ("kind: docker\nfarfleet_runtime:\n  engine: '{{ knid }}'\n", 3, "Did you mean kind?"),
        (
            "farfleet_runtime:\n  engine: '{{ 1 | nothing }}'\n",
            2,
            "No filter named" if RELEASE >= (2, 19) else "Could not load",
        ),
        (
            "a: '{{ b }}'\nb: '{{ a }}'\nfarfleet_runtime:\n  engine: '{{ a }}'\n",
            4,
            "Recursive loop" if RELEASE >= (2, 19) else "recursion",
        ),
        ("own:\n  - 5\nfarfleet_mig:\n  gpus: '{{ own }}'\n", 2, "5 is not a mapping"),
        ("base: &base\n  engine: dokker\nfarfleet_runtime:\n  <<: *base\n", 2, "Did you mean docker?"),
        ("kind: docker\nfarfleet_runtime:\n  engine: !unsafe '{{ kind }}'\n", 3, "'{{ kind }}' is not"),
        ("a: !unsafe '{{ b }}'\nfarfleet_runtime:\n  engine: 'x{{ a }}'\n", 3, "'x{{ b }}' is not"),
        ("farfleet_allow:\n  - '{{ omit }}'\n  - drain\n  - rebot\n", 4, "Did you mean reboot?"),
        ("own:\n  engine: dokker\nfarfleet_runtime: '{{ own }}'\n", 2, "Did you mean docker?"),
        ("farfleet_pull:\n  repository: https://a:hunter2@example.com/x\n", 2, "password or token"),
        ("farfleet_pull:\n  repository: /srv/git dest=/etc\n", 2, "would misread"),
        ("farfleet_pull:\n  repository: /srv/git\n  playbook: a/../../b.yml\n", 3, "inside the repository"),
        ("farfleet_pull:\n  repository: /srv/git\n  signers: [ssh-ed25519 AAAA]\n", 3, "require_signed"),
    ],
)
def test_a_groups_fault_is_reported_once_with_its_line(write, text, line, words):
    write(GROUP, text)
    write("tasks.yml", TASKS)
    (error,) = run()
    assert error.startswith(f"{GROUP}:{line}: ")
    assert words in error
    assert "hunter2" not in error


def test_a_pci_id_that_yaml_reads_as_a_number_is_never_misread(write):
    write(GROUP, "farfleet_mig:\n  gpus:\n    - {devices: all, device_filter: 0x20B010DE, profiles: {1g.5gb: 8}}\n")
    (error,) = run()
    assert "cannot fit on A100-40GB" in error


def test_a_file_that_is_too_large_is_refused(write):
    write(GROUP, b"#" * (MAX_BYTES + 1))
    assert "over the limit" in run()[0]


def test_precedence_is_ansibles(write):
    write(
        "inventory/hosts.yml",
        "all:\n  children:\n    gpus:\n      children:\n        inner: {hosts: {n1:, n2:}}\n".replace(
            ":,", ": ,"
        ).replace(":}", ": }"),
    )
    write("inventory/more", "[gpus]\nn3\n\n[other]\nn4 farfleet_runtime=\"{'engine': 'e4'}\"\n")
    write("inventory/group_vars/all.yml", "farfleet_runtime: {engine: overridden}\n")
    write(GROUP, "farfleet_runtime: {engine: e3}\n")
    write("inventory/group_vars/inner/a.yml", "farfleet_runtime: {engine: overridden}\n")
    write(
        "inventory/group_vars/inner/b.yml",
        "farfleet_runtime:\n  engine: \"{{ 'E' | lower }}{{ inventory_hostname[1] }}\"\n",
    )
    write("inventory/host_vars/n2.json", '{\n"farfleet_runtime": {\n"engine": "e2"}}')
    assert sorted(error.split(" is not")[0] + error[-5:] for error in run()) == [
        f"{GROUP}:1: farfleet_runtime.engine: 'e3' [n3]",
        "inventory/group_vars/inner/b.yml:2: farfleet_runtime.engine: 'e1' [n1]",
        "inventory/host_vars/n2.json:3: farfleet_runtime.engine: 'e2' [n2]",
        "inventory/more:5: farfleet_runtime.engine: 'e4' [n4]",
    ]


def test_the_same_number_in_two_places_has_each_places_line(write):
    write("inventory/hosts.yml", "gpus:\n  hosts:\n    a: {farfleet_mig: 7}\n    b: {farfleet_mig: 7}\n")
    assert [error.split(": ")[0] for error in run()] == ["inventory/hosts.yml:3", "inventory/hosts.yml:4"]


def test_json_has_lines_and_may_hold_vaulted_values(write):
    entries = [{"devices": [0], "enabled": True}, {"devices": [1], "enabled": "perhaps"}]
    variables = {"farfleet_mig": {"gpus": entries}, "farfleet_runtime": {"engine": {"__ansible_vault": "6162"}}}
    write("inventory/group_vars/gpus.json", json.dumps(variables, indent=1))
    assert run()[0].startswith("inventory/group_vars/gpus.json:14: farfleet_mig.gpus[1].enabled")
    assert "farfleet_runtime.engine: this needs a vault password" in run(level="unchecked")[0]


def test_no_vars_plugin_or_vault_password_program_runs(write, tmp_path):
    write("password.sh", f"#!/bin/sh\ntouch {tmp_path}/ran\n").chmod(0o755)
    write("plugins/mine.py", f"open('{tmp_path}/ran', 'w')\n")
    settings = "vault_password_file = password.sh\nvars_plugins = plugins\nvars_plugins_enabled = host_group_vars,mine"
    write("ansible.cfg", f"[defaults]\ninventory = inventory\n{settings}\n")
    write(GROUP, f"farfleet_runtime: {{engine: '{{{{ hostvars.n1.secret }}}}'}}\nsecret: {VAULTED}")
    done = subprocess.run([sys.executable, "-m", "farfleet", "validate", "."], capture_output=True, text=True)
    assert "mine: this vars plugin is not run" in done.stderr
    assert "this needs a vault password" in done.stderr
    assert (done.returncode, (tmp_path / "ran").exists()) == (0, False)


def test_the_repositorys_own_settings_count(write):
    write("inventory/group_vars/all.yml", "farfleet_runtime: {engine: docker}\n")
    write(GROUP, "farfleet_runtime: {cdi: true}\n")
    assert "'engine' is missing" in run()[0]
    write("ansible.cfg", "[defaults]\ninventory = inventory\nhash_behaviour = merge\n")
    assert run() == []


def test_what_cannot_be_known_is_unchecked_and_the_rest_is_checked(write, tmp_path):
    text = f"""
        farfleet_mig:
          gpus:
            - {{devices: "{{{{ ansible_facts.spare }}}}", enabled: false}}
            - {{devices: [1], profiles: {{3g.40gb: 3}}}}
        farfleet_labels:
          labels:
            example.com/a: "{{{{ lookup('pipe', 'touch {tmp_path}/ran', errors='ignore') }}}}"
            example.com/b: "x{{{{ secret }}}}"
            example.com/c: "{{{{ nothing | default(omit) }}}}"
            example.com/d: a b
        farfleet_runtime: {{engine: "{{{{ ansible_local.engine }}}}", cid: true}}
    """
    write(GROUP, textwrap.dedent(text) + H100 + f"secret: {VAULTED}")
    assert [line.split(": ")[0][-2:] + line.split("needs")[1][:9] for line in run(level="unchecked")] == [
        ":4 facts fr",
        "12 facts fr",
        ":8 a lookup",
        ":9 a vault ",
    ]
    assert sorted(int(error.split(":")[1]) for error in run()) == [5, 11, 12]
    assert not (tmp_path / "ran").exists()


def test_a_layout_is_unchecked_until_the_cards_are_known(write):
    write(GROUP, TOO_MANY.replace("3}", "2}"))
    (line,) = run(level="unchecked")
    assert line.startswith(f"{GROUP}:") and "farfleet_hardware or --gpus" in line
    assert run(".", "--gpus", "H100-80GB:1", level="unchecked") == []


def test_scripts_plugins_and_vaults_are_left_alone(write, tmp_path):
    write("inventory/cloud.sh", f"#!/bin/sh\ntouch {tmp_path}/ran\n").chmod(0o755)
    write("inventory/cloud.yml", "plugin: example.cloud.hosts\n")
    write("inventory/group_vars/all.yml", "$ANSIBLE_VAULT;1.1;AES256\n6162\n")
    write(GROUP, "farfleet_runtime: {engine: '{{ from_the_vault }}'}\n")
    write("inventory/group_vars/from_the_cloud.yml", "farfleet_runtime: {engine: dokker}\n")
    assert len(run(level="unchecked")) == 4
    assert ["docker?" in error for error in run()] == [True]
    assert not (tmp_path / "ran").exists()


def test_variables_that_ansible_would_ignore_are_named(write):
    write("inventory/hosts.yml", HOSTS + "  farfleet_mig: {}\n")
    write("inventory/group_vars/gpu.yml", TOO_MANY)
    write("group_vars/gpus.yml", TOO_MANY)
    assert run()[0].startswith("inventory/hosts.yml:4: Ansible ignores farfleet_mig")
    misnamed, misplaced = run(level="warning")
    assert ("Did you mean gpus?" in misnamed, "beside the inventory" in misplaced) == (True, True)


def test_a_variable_that_is_like_none_of_farfleets_is_a_warning(write):
    write(GROUP, "farfleet_gpus: {}\nfleet_mig: {}\n")
    assert (run(), ["farfleet_gpus" in warning for warning in run(level="warning")]) == ([], [True])


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("[gpus]\nn1\n[gpus:childs]\n", "hosts:3: Failed to parse"),
        ("[gpus]\nn1\n[gpu:vars]\na=1\n", "hosts:3: Failed to parse"),
        ("\ufeff[gpus]\nn1\n", "hosts:1: Ansible cannot read"),
        ("# a\ngpus:\n  hosts: {a: }\ngpus:\n", "hosts:4: the key 'gpus' is repeated"),
        ("a:\ngpus:\n  hosts: [a, b]\n", 'hosts:2: Invalid "hosts" entry'),
    ],
)
def test_a_broken_inventory_has_its_line(write, text, start):
    assert run(str(write("hosts", text)))[0].startswith(start)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TOO_MANY, "cannot fit"),
        ("ntp: {hosts: [a, b]}\n" + TOO_MANY, "cannot fit"),
        ("farfleet_nodes:\n  hosts:\n    n1:\n" + textwrap.indent(TOO_MANY, " " * 6), "cannot fit"),
        (TASKS + "    memory_gb: 90\n", "fits nowhere"),
        (
            "version: v1\nmig-configs:\n  a:\n    - {devices: all, mig-enabled: true, mig-devices: {3g.40gb: 3}}\n",
            "cannot fit",
        ),
    ],
)
def test_a_lone_file_is_checked_against_the_gpus_given(write, text, words):
    write("file.yml", text)
    assert run("file.yml") == []
    (error,) = run("file.yml", "--gpus", "H100-80GB:2")
    assert (error.startswith("file.yml:"), words in error) == (True, True)


@pytest.mark.parametrize("text", ["", "a: 1\n", "makespan: 1\n", "version: 1\ntask: []\n", "a: [\n"])
def test_a_file_that_is_named_and_not_understood_is_an_error(write, text):
    write("file.yml", text)
    assert run("file.yml")[0].startswith("file.yml:")
    assert "cannot be read" in run("none.yml")[0]


def test_pods_are_checked_against_the_fleets_declarations(write):
    container = {"name": "a", "resources": {"limits": {"cambricon.com/mlu.smlu.vmemroy": 4}}}
    write("pods/a.yml", yaml.safe_dump({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]}}))
    write("chart/templates/a.yml", "{{- if .Values.a }}\n")
    assert (run(), len(run(level="unchecked"))) == ([], 2)
    write(GROUP, MLU)
    assert run()[0].startswith("pods/a.yml:")


def test_a_file_as_windows_saves_it_gives_the_same_result(write):
    write(GROUP, H100 + TOO_MANY)
    clean = run()
    write(GROUP, b"\xef\xbb\xbf" + (H100 + TOO_MANY).replace("\n", "\r\n").encode())
    assert run() == clean != []


KEYS = st.sampled_from(["gpus", "devices", "partitions", "name", "labels", "workload", "mode", "engine", "state", 1])
LEAVES = st.sampled_from([None, True, 0, 1.5, "", "all", "absent", "{{ ansible_x }}", "{{ x }}", "{{", "tasks.yml"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3))
NAMES = "allow cpusets hardware labels mig mlu pull reconcile runtime scheduler scheduler_config"


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from([f"farfleet_{name}" for name in NAMES.split()]), VALUES, min_size=3))
def test_every_error_has_a_file_a_line_and_advice(write, variables):
    write("tasks.yml", TASKS)
    write("inventory/hosts.yml", "gpus: {hosts: {n1: }}")
    write(GROUP, yaml.safe_dump(variables))
    for error in run():
        name, line, rest = error.split(":", 2)
        assert (name, line.isdecimal(), ". " in rest) == (GROUP, True, True), error


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        ("/run/nvidia/driver/", None),
        ("'{{ ansible_facts.env.DRIVER }}'", None),
        ("run/nvidia/driver", "is not an absolute path"),
        ("[/opt/nvidia]", "is not an absolute path"),
        ("false", "is not an absolute path"),
        ("/opt/my driver", "contains ' '"),
        ("/opt/a:/opt/b", "contains ':'"),
    ],
)
def test_the_drivers_root_is_known_and_checked(write, value, fault):
    write(GROUP, f"farfleet_driver_root: {value}\n")

    assert run(level="warning") == []
    assert [line.startswith(f"{GROUP}:1") and fault in line for line in run()] == [True] * bool(fault)
