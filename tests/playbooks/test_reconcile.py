"""The main job through the real Ansible: from a manifest to converged simulated nodes."""

import json

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import records

HOSTILE_NAME = "it's {{ 1 + 1 }} $(here)"
TASKS = [
    {"name": HOSTILE_NAME, "seconds": {"2g": 400, "4g": 220, "7g": 150}},
    *({"name": f"small-{n}", "seconds": {"1g": 100 + n, "2g": 90 + n}} for n in range(11)),
]
NAMES = sorted(task["name"] for task in TASKS)
DECLARATION = {"workload": "workloads/batch.yml", "pool": "batch", "effort": 0.05}


@pytest.fixture
def pool(fleet):
    for host, model in {"a": "H100-80GB", "b": "A100-40GB", "c": "A30"}.items():
        fleet.add(host, [model], groups=["batch"])
    fleet.write("workloads/batch.yml", {"version": 1, "tasks": TASKS})
    return fleet


def assert_placed_once(fleet, run):
    tasks = [task for result in run.of("reconcile").values() for task in result["tasks"]]
    assert sorted(task["name"] for task in tasks) == NAMES
    for task in tasks:
        assert fleet.nodes[task["host"]].uuids(task["gpu"])[task["placement"]] == task["uuid"]


@pytest.mark.new_nodes
def test_site_previews_converges_and_then_changes_nothing(pool):
    pool.declare("batch", farfleet_reconcile={**DECLARATION, "plan": "plans/batch.json"})
    plan_file = pool.folder / "plans/batch.json"

    preview = pool.site("--check", "--diff")
    assert pool.mutations() == {}
    assert not plan_file.exists()
    assert not any(node.path("/var/lib/farfleet").exists() for node in pool.nodes.values())

    first = pool.site()
    assert_placed_once(pool, first)
    for host, result in first.of("reconcile").items():
        assert result["steps"] == preview.of("reconcile")[host]["steps"]
        assert result["makespan"] == json.loads(plan_file.read_text())["makespan"] >= result["makespans"]["timed"]
    pool.mutations()

    assert pool.site().changed == []
    plan_file.unlink()
    assert pool.site("--limit", "b").changed == []
    assert pool.mutations() == {}


@pytest.mark.slow
def test_a_plain_task_plans_the_whole_pool_in_batches_of_one(pool):
    task = {"farfleet.node.reconcile": {**DECLARATION, "devices": "{{ own_gpus }}"}}
    for host in pool.nodes:
        pool.declare(host, own_gpus=[pool.nodes[host].gpu_uuid(0)])
    assert_placed_once(pool, pool.tasks([task], "--forks", "1", serial=1))
    pool.mutations()
    pool.declare("batch", farfleet_reconcile=DECLARATION)
    assert pool.tasks([{"import_role": {"name": "farfleet.node.reconcile"}}], serial=1).changed == []
    assert pool.mutations() == {}


@pytest.mark.slow
def test_an_unreachable_host_keeps_the_share_in_the_plan_file(pool):
    pool.declare("batch", farfleet_reconcile={**DECLARATION, "plan": "batch.json"})
    pool.site()
    kept = [gpu for gpu in json.loads((pool.folder / "batch.json").read_text())["gpus"] if gpu["node"] == "c"]
    pool.set_reachable("c", False)
    pool.write("workloads/batch.yml", {"version": 1, "tasks": [*TASKS, {"name": "late", "seconds": {"1g": 5}}]})

    run = pool.site(fails=True)
    assert [line["host"] for line in run.results if line["status"] != "ok"] == ["c"]
    assert "late" in [task["name"] for result in run.of("reconcile").values() for task in result["tasks"]]
    assert [gpu for gpu in json.loads((pool.folder / "batch.json").read_text())["gpus"] if gpu["node"] == "c"] == kept


def test_the_role_goes_on_around_a_sick_host_and_one_under_repair(pool):
    pool.declare("batch", farfleet_reconcile=DECLARATION, farfleet_on_fault="skip")
    pool.declare("b", farfleet_under_repair="new fans")
    pool.nodes["c"].configure(driver="not_loaded")

    run = pool.tasks([{"import_role": {"name": "farfleet.node.reconcile"}}], fails=True)

    results = run.of("reconcile")
    assert (sorted(results), list(pool.mutations())) == (["a", "c"], ["a"])
    assert (sorted(task["name"] for task in results["a"]["tasks"]), "driver" in results["c"]["msg"]) == (NAMES, True)


@pytest.mark.slow
def test_a_workload_takes_the_gpus_that_mig_leaves_and_gives_them_back(fleet):
    mig = {"gpus": [{"devices": [0], "profiles": {"4g.24gb": 1}}]}
    reconcile = {"workload": {"version": 1, "tasks": TASKS[1:]}, "effort": 0.05}
    node = fleet.add("a", ["A30", "A30"], variables={"farfleet_mig": mig, "farfleet_reconcile": reconcile})
    fleet.site()
    owners = records.owners(Host(node.root, read_only=True))
    assert [owners[node.gpu_uuid(gpu)] for gpu in range(2)] == ["mig", "workload:inline"]
    assert node.layout(0) == ["4g.24gb@0"]

    # A role that is given the variable knows nothing of the host's other roles.
    fleet.declare("a", farfleet_reconcile=None)
    del fleet.inventory["all"]["hosts"]["a"]["farfleet_mig"]
    both = {"gpus": [{"devices": [0, 1], "profiles": {"4g.24gb": 1}}]}
    assert "takeover" in fleet.tasks([], roles=[{"role": "farfleet.node.mig", "farfleet_mig": both}], fails=True).errors
    fleet.declare("a", farfleet_mig=both)
    fleet.site()
    assert node.layout(1) == ["4g.24gb@0"]


def test_every_hosts_fault_is_reported_and_no_host_changes(fleet):
    def workload(*tasks):
        return {"farfleet_reconcile": {"workload": {"version": 1, "tasks": list(tasks)}, "effort": 0.05}}

    def layout(**profiles):
        return {"farfleet_mig": {"gpus": [{"devices": [0], "profiles": profiles}]}}

    task = {"name": "t", "seconds": {"1g": 1}}
    twice = {**layout(**{"1g.10gb": 1}), "farfleet_reconcile": {**workload(task)["farfleet_reconcile"], "devices": [0]}}
    faults = {
        "unknown-profile": (layout(**{"2g.10gb": 1}), {}, "2g.20gb"),
        "too-many": (layout(**{"3g.40gb": 3}), {}, "cannot fit"),
        "claimed-twice": (twice, {}, "farfleet_reconcile.devices"),
        "fits-nowhere": (workload({**task, "memory_gb": 500}), {}, "tasks[0]"),
        "same-name": (workload(task, task), {}, "also the name"),
        "zero-time": (workload({"name": "t", "seconds": {"1g": 0}}), {}, "seconds.1g"),
        "no-manifest": ({"farfleet_reconcile": {"workload": "lost.yml"}}, {}, "lost.yml: there is no such file"),
        "no-driver": (workload(task), {"driver": "not_loaded"}, "driver"),
        "no-permission": (layout(**{"1g.10gb": 1}), {"privileged": False}, "root"),
        "misspelt": ({"farfleet_reconsile": {}}, {}, "Did you mean farfleet_reconcile?"),
    }
    fleet.add("sound", ["A100-80GB"], variables=layout(**{"1g.10gb": 1}))
    for host, (variables, options, _) in faults.items():
        fleet.add(host, ["A100-80GB"], variables=variables, **options)

    errors = {line["host"]: line["result"]["msg"] for line in fleet.site(fails=True).results if line["status"] != "ok"}
    assert errors.keys() == faults.keys()
    for host, (_, _, expected) in faults.items():
        assert expected in errors[host]
    assert fleet.mutations() == {}


@pytest.mark.slow
def test_the_command_makes_the_plan_that_reconcile_would(pool):
    pool.declare("batch", farfleet_reconcile={**DECLARATION, "plan": "batch.json"})
    pool.declare("c", farfleet_under_repair=True)
    done = pool.command("farfleet", "plan", "-i", "inventory.yml", "--out", "offline.json")
    assert done.returncode == 0, done.stderr
    assert pool.mutations() == {}
    pool.site("--limit", "a,b")
    assert list(json.loads((pool.folder / "batch.json").read_text())["hosts"]) == ["a", "b"]
    assert (pool.folder / "offline.json").read_text() == (pool.folder / "batch.json").read_text()


def test_an_inline_sweep_is_planned_and_its_slips_are_named(fleet):
    sweep = {"name": "t-{lr}", "matrix": {"lr": ["0.10", 0.5]}, "seconds": {"H100": {"7g": "1m"}, "A30": {"2g": "1h"}}}
    workload = {"version": 1, "defaults": {"memory_gb": "8GB"}, "tasks": [sweep]}
    fleet.add("a", ["H100-80GB", "A30"], variables={"farfleet_reconcile": {"workload": workload, "effort": 0.05}})

    run = fleet.site("--check")

    assert sorted(task["name"] for task in run.of("reconcile")["a"]["tasks"]) == ["t-0.10", "t-0.5"]
    [warning] = run.of("plan_pools")["a"]["notes"]
    assert warning.endswith("is called 'H100', so the figures under it are not used. Did you mean H100-80GB?")


def test_site_serves_a_demand_and_refuses_one_that_does_not_fit(pool):
    def demand(count):
        services = [{"name": HOSTILE_NAME, "replicas": count, "size": "1g"}]
        pool.write("workloads/batch.yml", {"version": 1, "services": services})

    pool.declare("batch", farfleet_reconcile={**DECLARATION, "plan": "plans/batch.json"})
    demand(9)
    results = pool.site().of("reconcile").values()
    replicas = [each for result in results for each in result["replicas"]]
    assert [each["service"] for each in replicas] == [HOSTILE_NAME] * 9
    assert all(pool.nodes[each["host"]].uuids(each["gpu"])[each["placement"]] == each["uuid"] for each in replicas)
    assert {result["services"]["gpus"] for result in results} == {2}
    pool.mutations()

    demand(19)
    assert "lacks 1 of its 19 replicas. It would take 1 more GPU" in " ".join(pool.site(fails=True).errors.split())
    assert pool.mutations() == {}
