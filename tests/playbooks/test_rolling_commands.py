"""site.yml rolls a change through nodes that are drained by the operator's own commands."""

from farfleet.simulator import GpuSpec

WHOLE, HALVES = ["4g.24gb@0"], ["2g.12gb@0", "2g.12gb@2"]
FEATURE_FILE = "/etc/kubernetes/node-feature-discovery/features.d/farfleet"


def test_nodes_are_drained_one_at_a_time_until_one_fails(fleet):
    # The later plays find their hosts among the variables of localhost, which here is a node too.
    for name, layout in {"localhost": WHOLE, "empty": [], "faulty": WHOLE, "last": WHOLE}.items():
        fleet.add(name, [GpuSpec("A30", layout=layout)], systemd=False)
    fleet.nodes["faulty"].inject("UNKNOWN", call="CreateGpuInstance", nth=2)
    log = fleet.folder / "log"
    commands = {
        f"{verb}_command": [
            "sh",
            "-c",
            f'echo {verb} "$1" >> "$0"',
            str(log),
            "{{ inventory_hostname }}",
            "-token=hush",
        ]
        for verb in ("drain", "resume")
    }
    fleet.declare(
        "all",
        farfleet_scheduler={"name": "nomad", **commands},
        farfleet_allow=["drain"],
        farfleet_mig={"gpus": [{"devices": "all", "profiles": {"2g.12gb": 2}}]},
        farfleet_labels={},
    )

    run = fleet.site(fails=True)
    assert run.errors.startswith("faulty: GPU 0: NVML could not create")
    assert "hush" not in str(run)
    assert log.read_text().splitlines() == ["drain localhost", "resume localhost", "drain faulty", "resume faulty"]
    assert [node.layout(0) for node in fleet.nodes.values()] == [HALVES, HALVES, WHOLE, WHOLE]
    assert [name for name, node in fleet.nodes.items() if node.path(FEATURE_FILE).exists()] == ["localhost", "empty"]
    assert "farfleet.node/mig-2g.12gb=2\n" in fleet.nodes["empty"].path(FEATURE_FILE).read_text()
