"""What the survey finds reaches those who need it."""

import pytest

HALVES = {"gpus": [{"devices": "all", "profiles": {"2g.12gb": 2}}]}


@pytest.mark.slow
def test_a_refusal_stops_the_run_though_its_pool_has_yet_to_be_profiled(fleet):
    declared = {"workload": "work.yml", "profile": True, "effort": 0.05}
    node = fleet.add("a", ["A30"], variables={"farfleet_reconcile": declared}, systemd=False)
    timed = [{"name": name, "seconds": {"2g": 10}} for name in "xy"]
    fleet.write("work.yml", {"version": 1, "tasks": timed})
    fleet.site()
    node.set_layout(0, ["4g.24gb@0"])
    node.occupy(0, "4g.24gb@0", name="train")
    fleet.write("work.yml", {"version": 1, "tasks": [*timed, {"name": "new", "command": ["true"]}]})
    fleet.add("b", ["A30"], variables={"farfleet_mig": HALVES}, systemd=False)
    fleet.mutations()

    assert "(train)" in fleet.site(fails=True).errors
    assert "(train)" in fleet.playbook("farfleet.node.survey", fails=True).errors
    assert not fleet.mutations()


def test_a_crash_on_the_node_is_named_by_the_survey_and_by_a_module(fleet):
    node = fleet.add("a", ["A30"], variables={"farfleet_mig": HALVES}, systemd=False)
    node.inject("KILL", call="DeviceGetCount", times=None)

    assert "farfleet's agent on the node was killed by SIGKILL" in fleet.site(fails=True).errors
    (result,) = fleet.tasks([{"farfleet.node.mig": HALVES}], fails=True).of("mig").values()
    assert "farfleet's agent on the node was killed by SIGKILL" in result["msg"]


def test_a_later_play_previews_the_labels_that_site_yml_would_lead_to(fleet):
    fleet.add("a", ["A30"], variables={"farfleet_mig": HALVES}, systemd=False)
    own = {"hosts": "all", "gather_facts": False, "tasks": [{"farfleet.node.node_labels": {"via": "feature_file"}}]}
    fleet.write("both.yml", [{"import_playbook": "site.yml"}, own])

    labels = fleet.playbook("both.yml", "--check").of("node_labels")["a"]["labels"]

    assert labels["farfleet.node/mig-2g.12gb"] == "2"
