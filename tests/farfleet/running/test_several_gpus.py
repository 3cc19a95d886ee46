"""`farfleet run` on several GPUs, and what it refuses before it touches any."""

import json
import os
import re

import pytest
import yaml

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from tests.support.commands import FOUND, farfleet, manifest, owners, scripts, untouched


def meeting(trace, count, **fields):
    """Return tasks of which none can end until all have started."""
    meet = f"until [ $(grep -c start {trace.path}) = {count} ]; do sleep 0.05; done"
    return [
        {"name": f"t{at}", "command": trace.command(f"t{at}", meet), "timeout": 60, **fields} for at in range(count)
    ]


def test_all_takes_cards_with_and_without_mig_and_gives_each_back(node, trace):
    ran = farfleet("run", "ALL", manifest(*meeting(trace, 3, seconds={"4g": 50, "whole": 50})))

    devices = {line[2] for line in trace.lines}
    assert len(devices) == 3 and node.gpu_uuid(2) in devices and untouched(node)
    assert re.search(r"started on 4g.24gb@0 of GPU 1 ", ran.stdout) and "the whole of GPU 2" in ran.stdout
    assert re.findall(r"(GPU \d) is as it was found", ran.stdout) == ["GPU 0", "GPU 1"]


def test_whole_cards_share_the_tasks_and_a_later_run_takes_the_place_of_this_one(node, trace):
    node.configure(privileged=False)
    named = f" {node.gpu_uuid(2).lower()} ,{node.pci_address(0).upper()},0"

    farfleet("run", named, manifest(*meeting(trace, 2)), "--no-mig")

    assert {line[2] for line in trace.lines} == {node.gpu_uuid(0), node.gpu_uuid(2)} and not node.calls()
    farfleet("run", 2, scripts(a="true"))
    assert [each["workload"] for each in json.loads(farfleet("status", "--json").stdout)["batches"]] == ["run on GPU 2"]


def test_a_whole_card_that_falls_idle_takes_tasks_from_one_that_is_held_up(node, trace):
    last = f"until [ $(grep -c end {trace.path}) = 3 ]; do sleep 0.05; done"
    tasks = [{"name": name, "command": trace.command(name)} for name in "bcd"]

    farfleet(
        "run", "0,2", manifest({"name": "a", "command": trace.command("a", last), "timeout": 60}, *tasks), "--no-mig"
    )

    assert trace.ended[-1] == "a"


def test_each_model_is_profiled_once(node, trace):
    farfleet("run", "all", manifest({"name": "a", "memory_gb": 20, "command": trace.command("a")}))

    assert trace.started == ["a"] * 3 and node.gpu_uuid(2) in [line[2] for line in trace.lines[:4]]


@pytest.mark.parametrize("obstacle", ["busy", "owned", "failing"])
def test_all_cards_are_borrowed_or_none(node, obstacle):
    if obstacle == "busy":
        node.occupy(1, "1g.6gb@1")
    elif obstacle == "owned":
        with node.activate():
            agent.handle(Request("mig", {"gpus": [{"devices": [1], "mig_enabled": True}]}), check_mode=False)
    else:
        node.inject("UNKNOWN", gpu=1)
    before = owners(node)

    farfleet("run", "0,1", manifest({"name": "a", "seconds": {"4g": 1}, "command": "true"}), fails=True)

    assert (node.mode(0), node.layout(1), owners(node)) == ((False, False), FOUND, before)
    assert bool(node.calls()) == (obstacle == "failing") and not list(node.root.rglob("loan*.json"))


@pytest.mark.parametrize(
    ("gpus", "message"), [("0,", "not a list of GPUs"), ("all,0", "not a list of GPUs"), ("0,7", "has no GPU 7")]
)
def test_a_wrong_list_is_refused(node, gpus, message):
    assert message in farfleet("run", gpus, scripts(a="true"), fails=True).text and not node.calls()


@pytest.mark.parametrize("arguments", [(0,), (0, "--no-mig"), ("0,2", "--no-mig"), (2,)], ids=str)
@pytest.mark.parametrize("needs", [{"cpus": len(os.sched_getaffinity(0)) + 1}, {"memory_gb": 30}], ids=str)
def test_a_task_that_cannot_fit_is_refused_before_any_runs(node, trace, arguments, needs):
    tasks = manifest({"name": "a", "command": trace.command("a")}, {"name": "large", "command": "true", **needs})

    assert "'large' fits nowhere" in farfleet("run", arguments[0], tasks, *arguments[1:], fails=True).text

    assert not trace.started and not node.calls()


def test_services_are_named_and_get_no_instances(node, tmp_path):
    path, services = tmp_path / "tasks.yml", [{"name": "embed", "replicas": 2, "size": "1g"}]
    path.write_text(yaml.safe_dump({"version": 1, "services": services}))
    assert "only services" in farfleet("run", 2, path, fails=True).text

    path.write_text(yaml.safe_dump({"version": 1, "services": services, "tasks": [{"name": "a", "command": "true"}]}))
    assert re.search(r"^WARNING: .*\(embed\) get no instances", farfleet("run", 2, path).stderr)
