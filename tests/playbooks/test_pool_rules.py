"""`validate`, site.yml and a plain `reconcile` task refuse the same pools, in the same words."""

import pytest

WORKLOAD = {"version": 1, "tasks": [{"name": "a", "seconds": {"4g": 10}}]}
TASK = {"farfleet.node.reconcile": {"declaration": "{{ farfleet_reconcile }}"}, "check_mode": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"plan": "p.json"}, {"plan": "./p.json"}, "two pools keep their plans in this file"),
        ({"pool": "all"}, {"pool": "all", "effort": 0.5}, "farfleet_reconcile.effort: this differs from what"),
    ],
    ids=["one file under two names", "hosts that disagree"],
)
def test_all_three_refuse(fleet, first, second, cause):
    fleet.write("work.yml", WORKLOAD)
    for name, own in (("a", first), ("b", second)):
        fleet.add(name, ["A30"], systemd=False, variables={"farfleet_reconcile": {"workload": "work.yml", **own}})
    validated = fleet.command("farfleet", "validate", ".")
    assert validated.returncode == 1 and cause in " ".join((validated.stdout + validated.stderr).split())
    assert cause in fleet.site(fails=True).errors
    assert cause in fleet.tasks([TASK], fails=True).errors
    assert not fleet.mutations() and not (fleet.folder / "p.json").exists()
