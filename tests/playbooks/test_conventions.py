"""The modules take their options as any Ansible module does."""

import json

import pytest


@pytest.mark.slow
def test_options_are_converted_in_a_task_in_variables_and_ad_hoc(fleet):
    node = fleet.add("gpu-01", ["A30"], systemd=False)
    halves = {"devices": 0, "profiles": {"2g.12gb": "{{ 1 + 1 }}"}}
    fleet.tasks([{"farfleet.node.mig": {"gpus": halves, "persist": "no", "allow": "reboot", "lock_timeout": "5"}}])
    assert node.layout(0) == ["2g.12gb@0", "2g.12gb@2"]

    whole = {"gpus": {"devices": "0", "placements": "4g.24gb@0"}, "persist": "no"}
    fleet.declare("gpu-01", farfleet_mig=whole, farfleet_allow="reboot")
    fleet.site()
    assert node.layout(0) == ["4g.24gb@0"]

    arguments = f"gpus='{json.dumps([{'devices': 'all', 'enabled': False}])}' persist=no lock_timeout=5 allow=reboot"
    done = fleet.command("ansible", "all", "-m", "farfleet.node.mig", "-a", arguments)
    assert (done.returncode, node.mode(0)) == (0, (False, False)), done.stdout
