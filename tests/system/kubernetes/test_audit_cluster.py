"""`farfleet audit` against a real API server."""

import json

LABELS = {"labels": {"example.com/pool": "a"}, "derive": False}


def test_one_hosts_fault_does_not_hide_the_others_labels(cluster, fleet):
    scheduler = {"name": "kubernetes", "kubeconfig": str(cluster.kubeconfig)}
    for name in ("absent", "forbidden", "unlabelled"):
        fleet.add(name, variables={"farfleet_scheduler": scheduler, "farfleet_labels": LABELS}, systemd=False, cores=1)
    fleet.declare(
        "forbidden", farfleet_scheduler={**scheduler, "kubeconfig": str(cluster.folder / "nobody.kubeconfig")}
    )
    cluster.add_node("unlabelled", {})
    before = cluster.node("unlabelled")["metadata"]["labels"]

    hosts = json.loads(fleet.command("farfleet", "audit", "--json").stdout)["hosts"]

    assert [host["state"] for host in hosts.values()] == ["failed", "failed", "drifted"]
    assert len(hosts["absent"]["errors"]) == 1
    assert "example.com/pool" in json.dumps(hosts["unlabelled"]["steps"])
    assert cluster.node("unlabelled")["metadata"]["labels"] == before
