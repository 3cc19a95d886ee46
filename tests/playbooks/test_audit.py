import json

import pytest

from farfleet.simulator import GpuSpec

HALVES = ["3g.40gb@0", "3g.40gb@4"]
WHOLE = {"gpus": [{"devices": [0], "placements": ["7g.80gb@0"]}], "persist": False}


def files_of(fleet):
    return {
        path: path.read_bytes()
        for node in fleet.nodes.values()
        for path in node.path("/etc").rglob("*")
        if path.is_file()
    }


@pytest.mark.new_nodes
def test_each_host_is_sorted_whatever_is_wrong_with_the_others(fleet):
    def add(name, gpu, declaration, **options):
        return fleet.add(name, [gpu], variables={"farfleet_mig": declaration}, systemd=False, cores=1, **options)

    add("a-invalid", "H100-80GB", {"gpus": [{"devices": [0], "profils": {}}]})
    add("busy", GpuSpec("H100-80GB", layout=HALVES), WHOLE).occupy(0, HALVES[0], name="[red]train")
    fleet.declare("busy", farfleet_labels={"via": "feature_file"})
    add("clean", GpuSpec("H100-80GB", layout=["7g.80gb@0"]), WHOLE)
    add("gone", "H100-80GB", WHOLE)
    fleet.set_reachable("gone", False)
    add("staged", "A100-40GB", {"gpus": [{"devices": [0], "enabled": True}]}).set_mode(0, False, True)
    before = files_of(fleet)

    done = fleet.command("farfleet", "audit", "-i", "inventory.yml", "--json")

    hosts = json.loads(done.stdout)["hosts"]
    assert {name: host["state"] for name, host in hosts.items()} == {
        "a-invalid": "failed",
        "busy": "drifted",
        "clean": "clean",
        "gone": "unreachable",
        "staged": "pending_reboot",
    }
    assert done.returncode == 1
    assert "Did you mean profiles?" in hosts["a-invalid"]["errors"][0]
    busy = hosts["busy"]
    assert (busy["disruption"], busy["needs"], busy["needs_drain"]) == ("instance_loss", ["drain"], True)
    assert "[red]train" in busy["obstacles"][0]
    assert {step["concern"] for step in busy["steps"]} == {"mig", "labels"}
    assert (busy["gpus"][0]["layout"], busy["gpus"][0]["declared_layout"]) == (HALVES, ["7g.80gb@0"])
    assert (fleet.mutations(), files_of(fleet)) == ({}, before)
    assert not any(node.path("/var/lib/farfleet").exists() for node in fleet.nodes.values())

    limited = fleet.command("farfleet", "audit", "--limit", "clean", "--format", "prometheus", "--out", "a.prom")
    assert (limited.returncode, limited.stdout) == (0, "")
    assert 'farfleet_host_state{host="clean",state="clean"} 1\n' in (fleet.folder / "a.prom").read_text()
