"""site.yml gets past what goes wrong after the survey, or outside farfleet, and tells it as it was."""

import pytest

from farfleet.simulator import GpuSpec

WHOLE, HALVES = ["4g.24gb@0"], ["2g.12gb@0", "2g.12gb@2"]
# The slow node is still draining when the quick one is done. Meanwhile a file on the late one breaks.
DRAIN = """
echo drain "$1" >> "$0"
echo '{' > "$2"
test "$1" != slow || until grep -q 'resume quick' "$0"; do sleep 0.1; done
"""


@pytest.mark.slow
def test_hosts_that_are_out_of_step_oddly_named_shut_or_newly_sick_cost_no_other_its_change(fleet):
    for name in ("shut", "quick", "slow", "late", "odd"):
        fleet.add(name, [GpuSpec("A30", layout=WHOLE)], systemd=False)
    hosts = fleet.inventory["all"]["hosts"]
    hosts["rack:odd"] = hosts.pop("odd")
    fleet.declare("shut", ansible_become=True, ansible_become_method="no_such_way")
    log, record = fleet.folder / "log", fleet.nodes["late"].path("/var/lib/farfleet/gpus.json")
    record.parent.mkdir(parents=True, exist_ok=True)
    commands = {
        f"{verb}_command": ["sh", "-c", script, str(log), "{{ inventory_hostname }}", str(record)]
        for verb, script in (("drain", DRAIN), ("resume", 'echo resume "$1" >> "$0"'))
    }
    fleet.declare(
        "all",
        farfleet_scheduler={"name": "other", "max_unavailable": 2, **commands},
        farfleet_allow=["drain"],
        farfleet_on_fault="skip",
        farfleet_mig={"gpus": [{"devices": [0], "profiles": {"2g.12gb": 2}}]},
    )
    fleet.environment["ANSIBLE_STRATEGY"] = "free"

    run = fleet.site(fails=True)

    turns = [f"{verb} {name}" for verb in ("drain", "resume") for name in ("quick", "rack:odd", "slow")]
    assert sorted(log.read_text().splitlines()) == turns
    assert [node.layout(0) for node in fleet.nodes.values()] == [WHOLE, HALVES, HALVES, WHOLE, HALVES]
    plan, report = run.summaries
    assert "shut: failed" in plan and "no_such_way" in plan
    assert "Result for 5 hosts: 3 changed, 1 skipped, 1 failed." in report and "gpus.json" in run.errors
