"""What `farfleet diff` says of each kind of change."""

import json

import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan

H100 = {"gpus": [{"model": "H100-80GB", "count": 2}]}
KUBERNETES = {"name": "kubernetes"}
VAULTED = "!vault |\n    $ANSIBLE_VAULT;1.1;AES256\n    {}\n"


def layout(profiles, devices="all"):
    return {"gpus": [{"devices": devices, "profiles": profiles}]}


SMALL, LARGE = layout({"1g.10gb": 7}), layout({"3g.40gb": 2})


def change(repository, before, after, **both):
    repository.declare(**both, **before)
    repository.commit()
    repository.declare(**both, **after)


def test_a_new_layout_is_told_once_for_like_nodes_with_its_cost(repository):
    change(repository, {"mig": SMALL}, {"mig": LARGE}, hardware=H100, scheduler=KUBERNETES, allow=["drain"])
    assert repository.invoke().stdout.startswith(
        "n1, n2, n3 (3 nodes): to change, with a drain\n"
        "  GPU 0-1  H100-80GB: 7 x 1g.10gb → 2 x 3g.40gb\n"
        "  destroy  14 instances on each node\n\n"
        "3 hosts: 3 to change.\n"
        "Destroyed  42 instances on 3 nodes\n"
        "Drained    3 nodes\n"
        "Capacity   1g.10gb 42 → 0\n"
        "           3g.40gb 0 → 12\n"
    )
    assert "cannot tell what is busy" in repository.text()
    assert "- **Capacity**: 1g.10gb 42 → 0" in repository.text("--format", "markdown")
    found = repository.json("--limit", "n2")
    assert (found["version"], found["capacity"]) == (1, {"before": {"1g.10gb": 14}, "after": {"3g.40gb": 4}})
    assert (list(found["hosts"]), found["hosts"]["n2"]["needs_drain"], found["uncounted"]) == (["n2"], True, [])
    repository.commit()
    assert repository.text().startswith("n1, n2, n3 (3 nodes): unchanged 3 hosts: 3 unchanged. Compared with HEAD")
    assert repository.json("HEAD~1")["destroyed"] == {"instances": 42, "devices": 0}


@pytest.mark.parametrize(
    ("hardware", "devices", "words", "state"),
    [
        ({"gpus": [{"model": "H100-80GB"}]}, [0], "2 x H100-80GB → 1 x H100-80GB", "to change"),
        (H100 | {"uuids": ["GPU-b", "GPU-a"]}, [0], "uuids: not set → [GPU-b, GPU-a]", "to change"),
        (H100 | {"uuids": ["GPU-b", "GPU-a"]}, "all", "uuids: not set →", "with new settings only"),
        (H100 | {"mlus": 2}, [0], "mlus: not set → 2", "with new settings only"),
    ],
)
def test_accepting_other_cards_may_move_a_layout_that_is_declared_by_index(repository, hardware, devices, words, state):
    change(repository, {"hardware": H100}, {"hardware": hardware}, mig=layout({"1g.10gb": 7}, devices))
    text = repository.text()
    assert f"(3 nodes): {state}" in text and words in text
    assert ("an index may now mean another card" in text) == (state == "to change")


def test_a_count_that_comes_as_text_is_read_as_a_run_reads_it(repository):
    change(repository, {"hardware": H100}, {"hardware": {"gpus": [{"model": "H100-80GB", "count": "2"}]}}, mig=SMALL)
    assert repository.json()["counts"] == {"unchanged": 3}


def test_a_missing_opt_in_or_drain_command_is_a_refusal(repository):
    change(repository, {"mig": SMALL}, {"mig": LARGE}, hardware=H100, scheduler=KUBERNETES)
    repository.declare("host_vars/n2", mig=LARGE | {"allow": "drain"})
    repository.declare("host_vars/n3", scheduler={"name": "nomad"}, allow=["drain"])
    hosts = repository.json()["hosts"]
    assert [(host["state"], host["missing_opt_ins"]) for host in hosts.values()] == [
        ("would be refused", ["drain"]),
        ("to change", []),
        ("would be refused", []),
    ]
    assert "no drain built in for nomad" in repository.text()
    assert repository.json("-e", "farfleet_allow=drain")["hosts"]["n1"]["state"] == "to change"


def test_hosts_that_come_go_or_are_under_repair_lose_nothing(repository):
    change(repository, {"mig": SMALL}, {"mig": LARGE}, hardware=H100)
    repository.write("inventory/hosts.yml", "gpus:\n  hosts:\n    n[3:4]:\n")
    repository.declare("host_vars/n3", under_repair="a fan")
    found = repository.json()
    assert found["counts"] == {"under repair": 1, "added": 1, "removed": 2}
    assert found["capacity"] == {"before": {"1g.10gb": 42}, "after": {"1g.10gb": 14, "3g.40gb": 4}}
    assert found["destroyed"]["instances"] == 0
    assert "n3: under repair repair a fan waits" in repository.text()
    repository.commit()
    repository.declare("host_vars/n3", under_repair=False)
    assert "it was under repair and left alone, so it may not match" in repository.text()


@pytest.mark.parametrize(
    ("before", "after", "words", "devices"),
    [
        ({"mig": SMALL}, {"mig": layout({"1g.10gb": 7}, [0])}, "GPU 1 is no longer declared, and stays as it is", 14),
        ({"mig": SMALL}, {}, "no longer declared; the node keeps what it has", 14),
        ({"mig": SMALL}, {"mig": SMALL | {"state": "absent"}}, "gets back the layout that farfleet found", 0),
        ({"mig": SMALL}, {"mig": {"state": "absent"}}, "7 x 1g.10gb → unknown", 0),
        ({"mig": SMALL}, {"reconcile": {"state": "absent", "name": "old"}}, "0-1 is no longer declared, and stays", 14),
        ({}, {"mig": SMALL}, "each of GPU 0-1 has no known layout at the revision", 14),
        ({"mig": SMALL}, {"mig": layout({"1g.10gb": 7}, ["0000:1b:00.0"])}, "named by UUID or PCI address", 0),
        ({"mig": SMALL}, {"mig": {"gpus": [{"devices": "all", "enabled": False}]}}, "7 x 1g.10gb → MIG off", 0),
        ({"mig": SMALL}, {"mig": {"gpus": [{"devices": "all", "enabled": True}]}}, "with new settings only", 14),
        ({"mig": layout({"1g.10gb": 2})}, {"mig": layout({"1g.10gb": 2, "4g.40gb": 1})}, "loses 0 to 2 instances", 4),
    ],
)
def test_what_is_left_put_back_or_unknown_is_said(repository, before, after, words, devices):
    change(repository, before, after, hardware=H100)
    assert words in repository.text()
    assert repository.json("-l", "n1")["capacity"]["after"].get("1g.10gb", 0) == devices


def test_without_hardware_only_gpus_named_by_index_are_counted(repository):
    change(repository, {"mig": SMALL}, {"mig": LARGE}, scheduler=KUBERNETES)
    found, text = repository.json(), repository.text()
    assert (found["capacity"], found["uncounted"]) == ({"before": {}, "after": {}}, ["n1", "n2", "n3"])
    assert "would be refused mig was all GPUs: 7 x 1g.10gb now all GPUs: 2 x 3g.40gb" in text
    assert "without farfleet_hardware" in text
    assert repository.json("--gpus", "H100-80GB:4")["capacity"]["after"] == {"3g.40gb": 24}
    repository.declare(mig=LARGE, hardware=H100)
    assert repository.json()["capacity"]["before"] == {"1g.10gb": 42}
    change(repository, {"mig": layout({"1g.10gb": 7}, [1])}, {"mig": layout({"3g.40gb": 2}, [1])})
    assert repository.json()["capacity"] == {"before": {"1g.10gb": 21}, "after": {"3g.40gb": 6}}
    assert "without farfleet_hardware" in repository.text()


def test_an_edit_of_a_mig_parted_file_is_seen(repository):
    def write(devices):
        entries = [
            {"devices": "all", "mig-enabled": False},
            {"devices": [1], "device-filter": ["0x233010DE"], "mig-enabled": True, "mig-devices": devices},
            {"devices": "all", "device-filter": ["0x20B010DE", "0x999910DE"], "mig-enabled": False},
        ]
        repository.write("parted.yml", {"version": "v1", "mig-configs": {"mine": entries}})

    write({"1g.10gb": 7})
    change(repository, {}, {}, hardware=H100, mig={"mig_parted": {"file": "parted.yml"}})
    write({"7g.80gb": 1})
    assert repository.json()["capacity"] == {"before": {"1g.10gb": 21}, "after": {"7g.80gb": 3}}
    assert "GPU 1 is assumed to match the device filter" in repository.text()


def test_a_workload_has_layouts_only_from_a_current_plan(repository):
    declared = {"workload": "tasks.yml", "pool": "gpus", "plan": "plan.json", "effort": 0.1}

    def write(size, count, *, planned):
        tasks = [{"name": f"t{at}", "seconds": {size: 60}} for at in range(count)]
        path = repository.write("tasks.yml", {"version": 1, "tasks": tasks})
        workload, hosts = Workload.load(declared, lambda _: path), ["n1", "n2", "n3"]
        if planned:
            plan = make_plan(workload.tasks, parse_gpu_list("H100-80GB:6"), workload.options).to_json()
            for position, gpu in enumerate(plan["gpus"]):
                gpu.update(node=hosts[position // 2], index=position % 2)
            stamps = {host: {"basis": workload.basis(hosts), "hardware": ""} for host in hosts}
            repository.write("plan.json", json.dumps({**plan, "workload": "tasks", "inputs": "", "hosts": stamps}))

    write("3g", 12, planned=False)
    change(repository, {"mig": SMALL}, {"reconcile": declared}, hardware=H100)
    assert "is planned by the run" in repository.text()
    write("3g", 12, planned=True)
    assert repository.json()["capacity"] == {"before": {"1g.10gb": 42}, "after": {"3g.40gb": 12}}
    assert "moves from mig to workload:tasks" in repository.text()
    repository.commit()
    assert repository.json()["counts"] == {"unchanged": 3}
    write("7g", 6, planned=False)
    assert "this plan is stale" in repository.invoke().stderr
    repository.commit()
    write("7g", 6, planned=True)
    assert repository.json()["capacity"] == {"before": {}, "after": {"7g.80gb": 6}}
    text = repository.text("HEAD~1")
    assert "2 x 3g.40gb → 1 x 7g.80gb" in text
    assert "6 tasks removed: t6, t7, t8, t9, t10 and 1 more 6 tasks edited (in seconds)" in text


def test_every_concern_is_worded_and_hosts_that_differ_only_by_name_are_grouped(repository):
    def declared(engine, cores, mode, **labels):
        return {
            "runtime": {"engine": engine},
            "cpusets": {"partitions": [{"name": "team", "cores": cores}]},
            "mlu": {"mode": mode, "plugin_version": "2.0.23", "scheduler": {"name": "other"}},
            "labels": {"labels": labels},
        }

    after = declared("containerd", 4, "dynamic-smlu", name="{{ inventory_hostname }}-x") | {"allow": ["drain"]}
    change(repository, declared("docker", 2, "default"), after, scheduler=KUBERNETES)
    text = repository.text()
    assert text.startswith("n1, n2, n3 (3 nodes): to change, with a drain")
    for words in (
        "engine: docker → containerd",
        "partitions.team: {cores: 2} → {cores: 4}",
        "mode: default → dynamic-smlu",
        "labels.name: not set → HOST-x",
        "allow not set → [drain]",
        "runtime needs the opt-in restart, which it lacks, if",
    ):
        assert words in text


def test_another_spelling_of_the_same_state_is_no_change(repository):
    before = {"runtime": {"engine": "docker"}, "allow": ["drain", "restart"], "mig": SMALL}
    after = {"runtime": {"engine": "docker", "cdi": "no"}, "allow": ["restart", "drain"], "mig": SMALL}
    change(repository, before, after, hardware=H100, pull={"repository": "{{ inventory_dir }}/.."})
    path = repository.folder / "inventory/group_vars/gpus.yml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert repository.json()["counts"] == {"unchanged": 3}


def test_no_secret_is_shown_from_either_side(repository):
    def declared(secret):
        task = {"name": "a", "command": ["x", secret], "env": {"TOKEN": secret}, "seconds": {"1g": 5}}
        commands = {"drain_command": ["drain", f"--token={secret}"], "resume_command": [f"KEY={secret} resume"]}
        return {
            "scheduler": {"name": "other", **commands},
            "reconcile": {"workload": {"version": 1, "tasks": [task]}},
            "runtime": {"engine": "docker", "toolkit": {"version": "1.17.8", "repository": "https://example.com/a"}},
        }

    repository.declare(scheduler={"name": "other", "drain_command": {"x": "hunter1"}})
    repository.commit()
    repository.declare()
    repository.commit()
    change(repository, declared("hunter2"), declared("hunter3"), hardware=H100)
    for revision in ("HEAD", "HEAD~1", "HEAD~2"):
        assert "hunter" not in repository.text(revision, "--json") + repository.text(revision, "-v")
    assert "drain_command: changed drain (arguments not shown)" in repository.text()
    assert "1 task edited (in command, env): a" in repository.text()
    repository.declare(scheduler={"name": "other", "drain_command": "drain --token hunter4", "resume_command": ["x"]})
    assert "drain_command: the value is not a list" in repository.invoke().stderr


def test_what_needs_a_vault_or_a_lookup_is_marked(repository):
    def write(cipher, variable):
        text = f"farfleet_scheduler:\n  name: kubernetes\n  context: {VAULTED.format(cipher)}"
        repository.write("inventory/group_vars/all.yml", text)
        repository.declare(mig=layout(f"{{{{ lookup('env', '{variable}') }}}}"), hardware=H100)

    write("6162", "A")
    repository.commit()
    assert repository.json()["counts"] == {"unchanged": 3}
    assert "farfleet_mig cannot be read in full here" in repository.text()
    write("6163", "B")
    text = repository.text()
    assert "it is refused, for lack of the opt-in drain, if an instance is destroyed" in text
    assert "Vaulted values have changed, and were not read: inventory/group_vars/all.yml." in text


def test_a_change_of_services_is_worded_and_no_secret_is_shown(repository):
    def declared(*services):
        return {"reconcile": {"workload": {"version": 1, "services": list(services)}, "pool": "gpus"}}

    embed = {"name": "embed", "replicas": 4, "size": "1g", "env": {"TOKEN": "hunter1"}}
    grown = {**embed, "replicas": 9, "env": {"TOKEN": "hunter2"}}
    change(repository, declared(embed), declared(grown, {"name": "chat", "replicas": 1, "size": "3g"}), hardware=H100)
    text = repository.text()
    assert "1 service added: chat 1 service edited (in replicas, env): embed embed: 4 replicas → 9 replicas" in text
    assert repository.json()["counts"] == {"to change": 3} and "hunter" not in text
