import json
import stat

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from farfleet.simulator import SimulatedNode, systemd

TIMER, SERVICE = "farfleet-pull.timer", "farfleet-pull.service"
OPTIONS = {
    "repository": "/nonexistent/100%h",
    "host": "n1",
    "playbook": "pull.yml",
    "program": "true",
    "interval": 900,
    "jitter": 300,
    "require_signed": False,
    "signers": [],
}


@pytest.fixture
def node(tmp_path):
    return SimulatedNode.create(tmp_path / "node", cores=1)


def pull(node, check=False, allow=(), **options):
    with node.activate():
        return agent.handle(
            Request("pull", {**OPTIONS, **options}, Policy.from_json({"allow": allow})), check_mode=check
        )


def actions(result):
    assert not result.get("failed"), result["msg"]
    return [step["action"] for step in result["steps"]]


def test_the_timer_is_installed_without_a_reload_repaired_and_removed(node):
    systemd.add_gpu_container(node.root, 4242)
    assert actions(pull(node, check=True)) == ["store", "install_agent", "write_units", "start"]
    assert not node.path("/var/lib/farfleet").exists()
    pull(node)
    timing = systemd.settings(node.root, TIMER)
    assert (timing["OnUnitInactiveSec"], timing["RandomizedDelaySec"]) == (["900"], ["300"])
    assert "nonexistent" not in node.path(f"/etc/systemd/system/{SERVICE}").read_text()
    assert stat.S_IMODE(node.path("/var/lib/farfleet/pull.json").stat().st_mode) == 0o600
    assert actions(pull(node)) == []
    assert actions(pull(node, branch="next")) == ["store"]
    systemd.stop(node.root, TIMER)
    assert actions(pull(node, branch="next")) == ["start"]
    node.path("/var/lib/farfleet/pull/checkout").mkdir(parents=True)
    assert actions(pull(node, state="absent")) == ["stop", "write_units", "remove"]
    assert [*node.path("/etc/systemd").rglob("farfleet-pull*"), *node.path("/var/lib/farfleet").glob("pull*")] == []
    assert actions(pull(node, state="absent")) == []
    assert "daemon-reload" not in systemd.calls(node.root)


def test_new_timing_takes_a_reload_which_needs_an_opt_in_under_gpu_containers(node):
    pull(node)
    container = systemd.add_gpu_container(node.root, 4242)
    refusal = pull(node, interval=60)
    assert (refusal["error"]["kind"], container in refusal["msg"]) == ("refused", True)
    assert systemd.settings(node.root, TIMER)["OnUnitInactiveSec"] == ["900"]

    systemd.fail(node.root, "daemon-reload", times=1)
    assert pull(node, interval=60, allow=["daemon_reload"])["restored"]
    assert systemd.settings(node.root, TIMER)["OnUnitInactiveSec"] == ["900"]

    assert actions(pull(node, interval=60, allow=["daemon_reload"])) == ["write_units", "daemon_reload"]
    assert actions(pull(node, interval=60)) == []


def test_a_pull_that_fails_is_recorded_and_warned_of(node):
    pull(node)
    with node.activate(), pytest.raises(systemd.JobFailed):
        systemd.start(node.root, SERVICE)
    result = pull(node, check=True)
    assert (result["changed"], result["last_pull"]["applied"]) == (False, None)
    assert "does not appear to be a git repository" in result["warnings"][0]
    assert json.loads(node.path("/var/lib/farfleet/pull/last.json").read_text())["version"] == 1


def test_a_node_that_cannot_pull_is_refused(node, tmp_path):
    assert "`ansible-pull` is not on the node" in pull(node, program="ansible-pull")["msg"]
    assert "does not run systemd" in pull(SimulatedNode.create(tmp_path / "bare", cores=1, systemd=False))["msg"]
    assert not node.path("/var/lib/farfleet").exists()
