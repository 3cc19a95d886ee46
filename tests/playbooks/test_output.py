"""What an operator reads in the output of site.yml, with Ansible's default settings."""

import json
import re

import pytest

from farfleet.simulator import GpuSpec, daemons

SMALL = [f"1g.10gb@{start}" for start in range(7)]
HALVES = {"gpus": [{"devices": "all", "profiles": {"3g.40gb": 2}}]}


def plan_in(output):
    return re.search(r"(?s)when\] \*+\n(.*?)\nok: ", output)[1]


@pytest.mark.slow
def test_the_plan_is_in_words_and_the_same_in_check_mode_and_a_refusal_is_short(fleet):
    for name in "ab":
        node = fleet.add(name, [GpuSpec("H100-80GB", layout=SMALL)] * 4, systemd=False)
    fleet.add("spare", variables={"farfleet_under_repair": "waiting for a fan", "ansible_connection": "ssh"})
    fleet.set_reachable("spare", False)
    fleet.declare("all", farfleet_mig=HALVES)

    refused = fleet.command("ansible-playbook", "site.yml", "-e", json.dumps({"farfleet_scheduler": {"name": "other"}}))
    assert refused.returncode == 2 and not fleet.mutations()
    assert "(and 27 more like it)" in refused.stdout and "add drain to `allow`" in refused.stdout
    assert max(map(len, refused.stdout.splitlines())) < 600 and '"steps"' not in refused.stdout

    daemons.start(node, "kubelet")
    check, real = (fleet.command("ansible-playbook", "site.yml", "--diff", *flags) for flags in (["--check"], []))
    assert (check.returncode, real.returncode) == (0, 0)
    assert plan_in(check.stdout) == plan_in(real.stdout)
    assert plan_in(real.stdout).strip().splitlines() == [
        "a, b (2 nodes): to change",
        "  GPU 0-3  H100-80GB: 7 x 1g.10gb → 2 x 3g.40gb",
        "  destroy  28 instances on each node",
        "",
        "spare: under repair",
        "  reason  waiting for a fan",
        "",
        "Plan for 3 hosts: 2 to change, 1 under repair.",
        "Destroyed  56 instances on 2 nodes",
        "Capacity   1g.10gb 56 → 0",
        "           3g.40gb 0 → 16",
        "Order: 1 node at once, then 1 wave of up to 1 node, idle nodes first.",
    ]
    assert "{" not in check.stdout + real.stdout
    assert "nothing was changed on 3 hosts: 2 would change" in check.stdout
    assert "Result for 3 hosts: 2 changed, 1 under repair." in real.stdout
    assert "b: kubernetes starts work here, but `farfleet_scheduler` is not declared" in real.stderr
