"""Nodes that a release converged: today's code leaves them alone, their units work, and all can be undone."""

import json
import subprocess

import pytest

from farfleet.simulator import mlu, systemd
from tests.promises import machines, scenes
from tests.promises.machines import MONITOR
from tests.support.fleet import Fleet

PARTITION = "/sys/fs/cgroup/farfleet_inference.slice"


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory, release):
    """The fleet, site.yml's run on it, the files before and after that, and the calls to the cards."""
    fleet = scenes.restore(Fleet(tmp_path_factory.mktemp("upgraded")), release / "converged")
    before = scenes.written_files(fleet)
    run = fleet.site()
    return fleet, run, before, scenes.written_files(fleet), fleet.mutations()


def test_site_yml_changes_nothing_but_the_agent(upgrade):
    fleet, run, before, after, calls = upgrade

    assert (run.changed, calls) == ([], {})
    assert after == before and "plans/serving.json" in before
    for node in fleet.nodes.values():
        assert node.path(f"{scenes.AGENTS}/current").resolve().name != scenes.EARLIER_AGENT
        assert [call for call in systemd.calls(node.root) if not call.startswith("start docker")] == []


def test_the_boot_unit_and_the_partition_service_bring_everything_back(upgrade):
    fleet = upgrade[0]
    node = fleet.nodes["docker"]

    def state():
        partition = [node.path(f"{PARTITION}/cpuset.{name}").read_text() for name in ("cpus", "mems", "cpus.partition")]
        return node.layout(0), node.layout(1), partition, mlu.modes(fleet.nodes["mlu"].root)

    before, uuids = state(), node.uuids(0)

    assert node.reboot() == fleet.nodes["mlu"].reboot() == []
    assert state() == before and before[2][2] == "isolated\n" and before[3] == ["SMLU"]
    specification = node.path("/var/run/cdi/nvidia.yaml").read_text()
    assert node.uuids(0) != uuids and all(uuid in specification for uuid in node.uuids(0).values())
    assert "scheduler_config: already as recorded" in systemd.journal(node.root)


def test_the_pull_service_pulls_with_the_stored_settings(upgrade):
    fleet = upgrade[0]
    node, commit = fleet.nodes["docker"], fleet.command("git", "-C", "git", "rev-parse", "main").stdout.strip()

    with node.activate():
        subprocess.run(["systemctl", "restart", "farfleet-pull.service"], check=True)

    (pull,) = (line.split() for line in systemd.journal(node.root).splitlines() if line.startswith("ansible-pull"))
    assert {f"--url={fleet.folder}/git", f"--checkout={commit}", "--limit=docker", "pull.yml"} <= set(pull)
    assert json.loads(node.path("/var/lib/farfleet/pull/last.json").read_text())["applied"] == commit


@pytest.mark.slow
def test_absent_puts_back_what_the_release_found(fleet, restore, tmp_path):
    restore("converged")
    untouched = Fleet(tmp_path / "untouched")
    for host in fleet.nodes:
        machines.add(untouched, host)
    last_pull = json.loads(fleet.nodes["docker"].path("/var/lib/farfleet/pull/last.json").read_text())
    absent = {"state": "absent", "allow": ["restart"]}
    undoing = {
        "docker": ["pull", "scheduler_config", "node_labels", "reconcile", "container_runtime", "mig", "cpuset"],
        "containerd": ["reconcile", "container_runtime"],
        "crio": ["container_runtime"],
        "mlu": ["mlu_cards"],
    }
    options = {"node_labels": {"via": "feature_file"}, "reconcile": {"name": "serving"}}
    tasks = [{"farfleet.node.pull": {"declaration": "{{ farfleet_pull }}"}, "when": "farfleet_pull is defined"}]
    for module in (*undoing["docker"], "mlu_cards"):
        hosts = [host for host, modules in undoing.items() if module in modules]
        tasks.append(
            {f"farfleet.node.{module}": absent | options.get(module, {}), "when": f"inventory_hostname in {hosts}"}
        )

    run = fleet.tasks(tasks)

    reported = next(line["result"]["last_pull"] for line in run.results if "last_pull" in line["result"])
    assert {**reported, "version": last_pull["version"]} == last_pull
    # Backups and the history are kept on purpose.
    left = {
        name: text for name, text in scenes.written_files(fleet).items() if ":/" in name and "/backups/" not in name
    }
    assert all(left.pop(f"{host}:/var/lib/farfleet/history.jsonl") for host in undoing)
    assert left == scenes.written_files(untouched)
    node = fleet.nodes["docker"]
    assert (node.layout(0), node.mode(1)) == (machines.FIRST_LAYOUT, (False, False))
    assert (fleet.nodes["containerd"].layout(0), mlu.modes(fleet.nodes["mlu"].root)) == ([], ["FULL"])


def test_site_yml_finishes_an_interrupted_change(fleet, restore):
    node = restore("interrupted")
    # resume_command removes this.
    machines.open_gate(node)

    fleet.site()

    assert systemd.is_active(node.root, MONITOR) and not (node.folder / "gates/all").exists()
    assert not node.path("/var/lib/farfleet/drain.json").exists()
    assert fleet.mutations() == {}


def test_a_drained_node_goes_back_into_service_if_it_is_as_the_release_found_it(fleet, restore):
    """The drain's record holds a digest of the steps that were due, which today's steps must match."""
    node = restore("interrupted")
    node.set_layout(0, ["4g.24gb@0"])
    node.inject("UNKNOWN", call="Destroy", times=None)
    machines.open_gate(node)

    fleet.site(fails=True)

    assert node.layout(0) == ["4g.24gb@0"] and not node.path("/var/lib/farfleet/drain.json").exists()


def test_the_resume_unit_starts_the_paused_services(fleet, release, restore):
    node = restore("interrupted")
    scenes.install_agent(fleet)
    assert not systemd.is_active(node.root, MONITOR)

    scenes.run_transient_unit(fleet, node, release, "resume")

    assert systemd.is_active(node.root, MONITOR) and not node.path("/run/farfleet/paused.json").exists()
