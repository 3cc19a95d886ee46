"""`farfleet demand` on an inventory, through the real Ansible."""

import json

from farfleet.simulator import GpuSpec
from tests.support.demand import GPU, HALF, SMALL


def test_it_reads_a_pool_with_sick_hosts_before_its_manifest_exists(cluster, fleet):
    for name in ("split", "silent", "marked"):
        fleet.add(name, [GpuSpec("A30", layout=["2g.12gb@0"]), "A30"], groups=["pool"], systemd=False)
        cluster.add_host(name)
    fleet.add("login", variables={"farfleet_scheduler": {"name": "slurm"}})
    scheduler = {"name": "kubernetes", "kubeconfig": cluster.cluster.kubeconfig}
    fleet.declare("pool", farfleet_scheduler=scheduler, farfleet_reconcile={"workload": "new.yml", "pool": "pool"})
    fleet.declare("split", farfleet_mig={"gpus": [{"devices": [0], "profiles": {"2g.12gb": 1}}]})
    fleet.declare("marked", farfleet_under_repair="a fan")
    fleet.set_reachable("silent", False)
    cluster.add_pods("fixed", {HALF: 1}, node="split")
    cluster.add_pods("stranded", {SMALL: 1}, node="silent")
    cluster.add_pods("pair", {GPU: 2})

    done = fleet.command("farfleet", "demand", "--json")

    assert done.returncode == 0, done.stderr
    demand = json.loads(done.stdout)
    assert [each["name"] for each in demand["services"]] == ["ml/statefulset/stranded/1g.6gb"]
    assert {each["name"]: each["reason"] for each in demand["left_out"]} == {
        "fixed": "it is served by a GPU that is not the pool's",
        "pair": "it asks for more devices than the node could hold",
    }
    marked, silent = demand["notes"]
    assert "marked, as it is under repair (a fan)" in marked and "silent, as it does not answer" in silent
    assert fleet.mutations() == {}


def test_hosts_need_no_workload_but_a_wrong_declaration_stops_it(cluster, fleet):
    scheduler = {"name": "kubernetes", "kubeconfig": cluster.cluster.kubeconfig}
    for name in ("new", "wrong"):
        fleet.add(name, ["A30"], variables={"farfleet_scheduler": scheduler}, systemd=False)
        cluster.add_host(name)
    fleet.declare("wrong", farfleet_reconcile={"workload": "new.yml", "pol": "x"})
    cluster.add_pods("web", {SMALL: 1})

    assert "web/1g.6gb" in fleet.command("farfleet", "demand", "--limit", "new").stdout
    refused = fleet.command("farfleet", "demand", "--pool", "wrong", "--out", "new.yml")
    assert refused.returncode == 1 and "error: wrong: farfleet_reconcile.pol" in refused.stderr
    assert not (fleet.folder / "new.yml").exists()
