"""`farfleet validate` on a pool: its committed plan, what its hosts must agree on, and whether its workload fits."""

import json
from pathlib import Path

import pytest
import yaml

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan
from tests.support.validation import GROUP, H100, HOSTS, MLU, TASKS, TOO_MANY, run

GPU_3_FOR_MIG = "farfleet_mig: {gpus: [{devices: [3], enabled: true}]}\n"
POOL = "farfleet_reconcile:\n  workload: tasks.yml\n  pool: gpus\n  plan: plan.json\n  effort: 0.1\n"


def commit_plan(write):
    write("inventory/hosts.yml", "gpus:\n  hosts:\n    n1:\n    n2:\n")
    write(GROUP, POOL + H100)
    path = write("tasks.yml", TASKS)
    workload = Workload.load(yaml.safe_load(POOL)["farfleet_reconcile"], lambda _: path)
    plan = make_plan(workload.tasks, parse_gpu_list("H100-80GB:4"), workload.options).to_json()
    for position, gpu in enumerate(plan["gpus"]):
        gpu.update(node=f"n{position // 2 + 1}", index=position % 2)
    stamps = {host: {"basis": workload.basis(["n1", "n2"]), "hardware": ""} for host in ("n1", "n2")}
    write("plan.json", json.dumps({**plan, "workload": "tasks", "inputs": "", "hosts": stamps}, indent=1))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("tasks.yml", TASKS.replace("5", "6"), "the manifest or the settings have changed"),
        ("tasks.yml", TASKS + "services: [{name: s, replicas: 1, size: 1g}]", "the manifest or the settings"),
        ("inventory/more.yml", "gpus: {hosts: {n3: }}", "hosts have joined the pool"),
        ("inventory/host_vars/n2.yml", H100.replace("H100-80GB", "H200"), "farfleet_hardware has H200"),
        ("inventory/host_vars/n2.yml", H100.replace("2", "3"), "it lacks GPU 2"),
        ("inventory/host_vars/n2.yml", H100.replace("2", "4") + GPU_3_FOR_MIG, "it lacks GPU 2"),
        ("inventory/host_vars/n2.yml", "farfleet_under_repair: fans", "gives tasks to a host that is under repair"),
        ("inventory/host_vars/n2.yml", TOO_MANY.replace("3}", "1}"), "GPU 0, which is no longer the workload's"),
    ],
)
def test_a_stale_plan_is_an_error(write, name, text, words):
    commit_plan(write)
    assert run() == []
    write(name, text)
    (error,) = run()
    assert (error.startswith("plan.json:"), words in error, "farfleet plan -i" in error) == (True, True, True)


def test_a_static_workload_must_fit_on_the_hosts_that_are_not_under_repair(write):
    commit_plan(write)
    plan = json.loads(Path("plan.json").read_text())
    workload = Workload.load(yaml.safe_load(POOL)["farfleet_reconcile"], Path)
    plan |= {"hosts": {"n1": {"basis": workload.basis(["n1"]), "hardware": ""}}, "gpus": plan["gpus"][:2]}
    write("plan.json", json.dumps(plan))
    write("inventory/host_vars/n2.yml", "farfleet_under_repair: true")
    assert run() == []

    Path("plan.json").unlink()
    write("inventory/host_vars/n1.yml", H100.replace("H100-80GB", "A30"))
    write("tasks.yml", TASKS + "    memory_gb: 60\n")
    (error,) = run()
    assert "with n2 under repair, " in error


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (POOL + "  min_gain: 0.5\n", "n2.yml:6: farfleet_reconcile.min_gain: this differs from what n1 declares"),
        ("farfleet_reconcile:\n", "would not take part"),
        ("farfleet_pull: {repository: /srv/git}\n", "committed plan, and there is none"),
        (POOL + "  devices: [0, 7]\n", "n2.yml:6: farfleet_reconcile.devices[1]: there is no GPU 7"),
        (MLU.replace("2.0.23", "2.0.24"), "shares DaemonSet"),
    ],
)
def test_a_pools_hosts_must_agree(write, own, words):
    write("tasks.yml", TASKS)
    write(GROUP, POOL + H100 + MLU)
    assert run() == []
    write("inventory/host_vars/n2.yml", own)
    (error,) = run()
    assert words in error


def test_a_workload_must_fit_its_pool_and_name_users_where_nodes_pull(write):
    write("tasks.yml", TASKS + "    memory_gb: 90\n    command: [run]\n")
    write(GROUP, POOL + H100)
    assert run()[0].startswith("tasks.yml:3: tasks[0]: task 'a' fits nowhere")
    write(GROUP, "farfleet_reconcile: {workload: tasks.yml, mode: run}\nfarfleet_pull: {repository: /srv/git}\n")
    assert "names no `user`" in run()[0]


@pytest.mark.parametrize(
    ("service", "more", "words"),
    [
        ("replicas: 29, size: 1g", "", "'s' lacks 1 of its 29 replicas. It would take 1 more GPU (H100-80GB)"),
        ("replicas: 1, memory_gb: 81", "", "no size has 81 GB"),
        ("replicas: 15, size: 1g, spare: true", "", "after the loss of a node"),
        ("replicas: 15, size: 1g", "farfleet_under_repair: fans", "with n2 under repair, the demand does not fit"),
    ],
)
def test_services_must_fit_the_declared_hardware(write, service, more, words):
    write("inventory/hosts.yml", HOSTS.replace("5", "2"))
    write(GROUP, POOL + H100)
    write("inventory/host_vars/n2.yml", more)
    write("tasks.yml", "version: 1\nservices: [{name: s, replicas: 14, size: 1g}]")
    assert run() == []
    write("tasks.yml", f"version: 1\nservices: [{{name: s, {service}}}]")
    (error,) = run()
    assert words in error and error.startswith(("tasks.yml:", GROUP))
