"""Draining and resuming nodes of a real Slurm cluster. The GPUs and systemd are simulated."""

import threading
from contextlib import nullcontext

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.scheduler.slurm import REASON
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.system.systemd import Systemd
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.declaration import Scheduler
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.drainers import NodeDrainer
from farfleet.simulator import GpuSpec, systemd
from tests.support.slurm_cluster import RELEASES, running_slurm

FOUR = [f"1g.6gb@{start}" for start in range(4)]
THREE = ["2g.12gb@0", "1g.6gb@2", "1g.6gb@3"]
IDLE, OURS = ("idle", "none"), ("drained", REASON)


@pytest.fixture
def release():
    return "24.11"


@pytest.fixture
def slurm(tmp_path_factory, fleet, release):
    with running_slurm(tmp_path_factory.mktemp("slurm"), ["n1", "n2"], 4, release) as cluster:
        for name in cluster.names:
            cluster.attach(fleet.add(name, [GpuSpec("A30", layout=FOUR)]))
        yield cluster


@pytest.fixture
def drainer(fleet):
    def make(host="n1", check_mode=False, **options):
        def ask(request):
            with fleet.nodes[host].activate():
                return agent.handle(request, check_mode=check_mode)

        scheduler = Scheduler.parse({"name": "slurm", "drain_timeout": 30, "resume_timeout": 30, **options}, host)
        return NodeDrainer(ask, scheduler, nullcontext)

    return make


@pytest.fixture
def restartable(slurm, fleet, monkeypatch):
    systemd.add_unit(fleet.nodes["n1"].root, "slurmd")
    monkeypatch.setattr(Systemd, "restart", lambda *_: slurm.restart_slurmd("n1"))


def comment(slurm, name):
    return slurm.run("sinfo", "--noheader", f"--nodes={name}", "--Format=Comment:80")


def test_a_drain_waits_for_jobs_and_cancels_none(slurm, drainer):
    job = slurm.start_job("n1")
    assert drainer(check_mode=True).drain()["steps"][-1]["summary"].startswith(f"wait for job {job} ")
    assert f"it still runs job {job} " in drainer(drain_timeout=0.5).drain()["msg"]
    assert not slurm.state("n1")[0].startswith("drain")

    threading.Timer(1, slurm.run, ["scancel", job]).start()
    assert drainer().drain()["drained"]
    assert slurm.state("n1") == OURS
    assert not drainer().drain()["changed"]
    assert "max_unavailable is 1 and farfleet has already drained n1" in drainer("n2").drain()["msg"]
    assert slurm.state("n2") == IDLE
    assert "n9: Slurm has no such node" in drainer(node_name="n9").drain()["msg"]

    assert drainer().resume()["changed"]
    slurm.wait_until(lambda: slurm.state("n1") == IDLE)
    assert not drainer().resume()["changed"]
    # A drain by Slurm itself keeps whatever reason the node has.
    assert REASON not in slurm.run("scontrol", "show", "node", "n1")
    assert drainer("n2").drain()["drained"]


def test_only_nodes_that_farfleet_drained_are_resumed(slurm, drainer):
    slurm.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=bad fan")
    assert drainer("n1").drain()["drained"] and drainer("n2").drain()["drained"]
    slurm.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=bad fan")
    for name in slurm.names:
        assert "someone else's reason: bad fan" in drainer(name).resume()["warnings"][0]
        assert slurm.state(name) == ("drained", "bad fan")
        assert comment(slurm, name) in ("", "(null)")


def test_someone_elses_drain_stays_after_slurm_has_replaced_its_reason(slurm, drainer):
    slurm.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=bad fan")
    drainer().drain()
    for count, state in ((3, "inval"), (4, "drained")):
        slurm.offered["n1"] = count
        slurm.restart_slurmd("n1")
        slurm.wait_until(lambda state=state: slurm.state("n1")[0] == state)
    assert "someone else's reason: gres/gpu count" in drainer().resume()["warnings"][0]
    assert slurm.state("n1")[0] == "drained"


@pytest.mark.parametrize("release", RELEASES)
def test_fewer_slices_than_the_controller_expects_keep_the_node_drained(slurm, drainer, fleet, restartable):
    slurm.run("scontrol", "update", "NodeName=n1", "Comment=rack 4")
    drainer().drain()
    fleet.nodes["n1"].set_layout(0, THREE)
    slurm.offered["n1"] = 3

    said = drainer(resume_timeout=5).resume()["msg"]
    assert "registration invalid and slurmctld expects Gres=gpu:4, but the node has 3 GPU devices" in said
    assert slurm.state("n1")[0] == "inval"
    assert "has already drained n1" in drainer("n2").drain()["msg"]

    slurm.expected["n1"] = 3
    slurm.restart_controller()
    result = drainer().resume()
    assert result["changed"], result
    slurm.wait_until(lambda: slurm.state("n1") == IDLE)
    assert slurm.start_job("n1") and comment(slurm, "n1") == "rack 4"


def test_more_slices_than_the_controller_expects_keep_the_node_drained(slurm, drainer, fleet, restartable):
    node = fleet.nodes["n1"]
    node.set_layout(0, THREE)
    slurm.expected["n1"] = 3
    slurm.restart_controller()
    slurm.restart_slurmd("n1")
    slurm.wait_until(lambda: slurm.run("sinfo", "--noheader", "--nodes=n1", "--format=%T %G") == "idle gpu:3")
    drainer().drain()
    node.set_layout(0, FOUR)

    assert "expects Gres=gpu:3, but the node has 4 GPU devices" in drainer(resume_timeout=1).resume()["msg"]
    assert slurm.state("n1") == OURS
    with node.activate():
        kept = agent.handle(Request("scheduler_config", {"format": "slurm", "slurm_node": "n1"}), check_mode=False)
    assert "Slurm has Gres=gpu:3 for n1, and the node has Gres=gpu:a30_1g.6gb:4" in kept["unverified"][0]


def test_site_stops_at_a_node_that_the_controller_would_reject_and_goes_on_once_it_is_told(slurm, fleet):
    fleet.declare(
        "all",
        farfleet_scheduler={"name": "slurm", "resume_timeout": 1},
        farfleet_allow=["drain"],
        farfleet_mig={"gpus": [{"devices": "all", "placements": THREE}]},
        farfleet_scheduler_config={"format": "slurm"},
    )
    assert "n1: after 1 s, slurmctld expects Gres=gpu:4, but the node has 3" in fleet.site(fails=True).errors
    assert [slurm.state(name) for name in slurm.names] == [OURS, IDLE]
    assert list(fleet.mutations()) == ["n1"]
    assert fleet.nodes["n1"].path("/etc/slurm/gres.conf").read_text().count("Name=gpu") == 3

    slurm.expected = dict.fromkeys(slurm.names, 3)
    slurm.restart_controller()
    slurm.wait_until(lambda: [slurm.state(name) for name in slurm.names] == [OURS, IDLE])
    fleet.declare("all", farfleet_scheduler={"name": "slurm"})
    fleet.site()
    assert list(fleet.mutations()) == ["n2"]
    slurm.wait_until(lambda: [slurm.state(name) for name in slurm.names] == [IDLE, IDLE])
