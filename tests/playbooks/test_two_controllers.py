"""Two runs of site.yml that overlap, through the real Ansible."""

import pytest

from tests.support.batches import Trace


@pytest.mark.slow
def test_a_run_stops_if_another_has_run_the_pool_since_its_survey(fleet):
    trace = Trace(fleet.folder)
    for host in "ab":
        fleet.add(host, ["A30"], ["pool"], systemd=False)
    for longest in "wz":
        tasks = [
            {"name": name, "seconds": {"4g": 100 if name == longest else 10}, "command": trace.command(name)}
            for name in "wxyz"
        ]
        fleet.write(f"{longest}.yml", {"version": 1, "name": "night", "tasks": tasks})
    declared = {"workload": "{{ longest }}.yml", "plan": "{{ longest }}.json", "pool": "pool", "mode": "run"}
    fleet.declare("pool", farfleet_reconcile={**declared, "algorithm": "far"})
    # Ansible reads this variable before each task. The other run happens when it first does so after the survey.
    other = f"cd {fleet.folder}; [ -e log ] || ansible-playbook site.yml -e longest=z > log"
    pause = f"{{{{ farfleet_rollout is defined and lookup('pipe', '{other}') == 'never' }}}}"
    fleet.write("slow.yml", {"longest": "w", "ansible_become": pause})

    slow = fleet.site("-e", "@slow.yml", fails=True)

    assert "a: workload night: another run has changed it" in slow.errors and not slow.changed
    assert sorted(trace.started) == list("wxyz")
    assert [path.name for path in fleet.folder.glob("*.json")] == ["z.json"]
