"""site.yml's warnings reach the operator, also where Ansible hides the tasks that change nothing, as `init` has it."""

import pytest

from farfleet.simulator import daemons


def printed(fleet, display_ok_hosts):
    done = fleet.command("ansible-playbook", "site.yml", "--check", ANSIBLE_DISPLAY_OK_HOSTS=display_ok_hosts)
    assert done.returncode == 0, done.stdout + done.stderr
    return " ".join(done.stderr.split())


@pytest.mark.slow
@pytest.mark.parametrize("display_ok_hosts", ["false", "true"])
def test_a_warning_about_a_node_is_shown_once(fleet, display_ok_hosts):
    layout = {"gpus": [{"devices": "all", "enabled": True}]}
    daemons.start(fleet.add("n1", ["A30"], variables={"farfleet_mig": layout}, cores=1), "kubelet")

    assert printed(fleet, display_ok_hosts).count("[WARNING]: n1: kubernetes ") == 1


def test_a_run_that_finds_no_variables_says_so(fleet):
    fleet.add("n1", cores=1, systemd=False)

    assert "No host has a farfleet variable" in printed(fleet, "false")
