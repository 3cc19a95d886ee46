"""Tags select concerns."""

import pytest
import yaml

from farfleet.simulator import GpuSpec
from tests.support.fleet import CHECKOUT

FEATURE_FILE = "/etc/kubernetes/node-feature-discovery/features.d/farfleet"
MIG = {"gpus": [{"devices": [0], "profiles": {"2g.12gb": 2}}]}
WORKLOAD = {"version": 1, "name": "night", "tasks": [{"name": "t", "seconds": {"4g": 5}}]}


@pytest.mark.slow
def test_each_tag_selects_its_concern_and_no_other(fleet):
    node = fleet.add("a", [GpuSpec("A30", layout=["4g.24gb@0"]), "A30"], systemd=False)
    reconcile = {"workload": WORKLOAD, "effort": 0.05}
    fleet.declare("a", farfleet_mig=MIG, farfleet_reconcile=reconcile, farfleet_labels={"via": "feature_file"})

    run = fleet.site("--skip-tags", "mig")
    assert {call.gpu for call in fleet.mutations()["a"]} == {1}, "the workload took the GPU that mig declares"
    labels = node.path(FEATURE_FILE).read_text()
    assert "2g.12gb" not in labels and "Left out by the tags: mig." in str(run.results)

    shown = {"hosts": "all", "gather_facts": False, "tags": "always"}
    shown["tasks"] = [{"debug": {"msg": "{{ farfleet_mig_result.gpus[0].instances | length }}"}}]
    fleet.write("own.yml", [{"import_playbook": "site.yml"}, shown])
    assert int(fleet.playbook("own.yml", "--tags", "mig").of("debug")["a"]["msg"]) == 2
    assert node.layout(0) == ["2g.12gb@0", "2g.12gb@2"] and node.path(FEATURE_FILE).read_text() == labels


def test_a_playbook_that_imports_ours_runs_nothing_of_it_under_other_tags(fleet):
    node = fleet.add("a", ["A30"], variables={"farfleet_mig": MIG}, systemd=False, driver="not_loaded")
    own = {"hosts": "all", "gather_facts": False, "tasks": [{"debug": None, "tags": "ntp"}]}
    fleet.write("own.yml", [{"import_playbook": "farfleet.node.site", "tags": "gpus"}, own])

    assert [line["module"] for line in fleet.playbook("own.yml", "--tags", "ntp").results] == ["debug"]

    node.configure(driver="loaded")
    assert fleet.playbook("own.yml", "--tags", "gpus", "--check").changed == ["a"]


def test_every_task_has_the_tags_and_no_play_has_them_since_the_oldest_ansible_cannot_expand_those():
    plays = [play for path in (CHECKOUT / "playbooks").glob("*.yml") for play in yaml.safe_load(path.read_text())]

    assert not [play["name"] for play in plays if "tags" in play]
    assert {len(task.get("tags", ())) for play in plays for task in play.get("tasks", ())} == {1}
