"""site.yml rolls a change through nodes that are drained by the operator's own commands."""

import pytest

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


@pytest.mark.slow
def test_with_skip_a_drain_that_times_out_stops_no_other_node_but_a_failed_change_does(fleet):
    for name in ("working", "stuck", "idle", "faulty", "last"):
        node = fleet.add(name, [GpuSpec("A30", layout=WHOLE), "A30"], systemd=False)
        if name != "stuck" and name != "idle":
            node.occupy(1, name="train")
    fleet.nodes["faulty"].inject("UNKNOWN", call="CreateGpuInstance", nth=2)
    log = fleet.folder / "log"
    drain = 'echo drain "$1" >> "$0"; test "$1" != stuck || exec sleep 60'
    commands = {
        f"{verb}_command": ["sh", "-c", script, str(log), "{{ inventory_hostname }}"]
        for verb, script in (("drain", drain), ("resume", 'echo resume "$1" >> "$0"'))
    }
    fleet.declare("stuck", seconds=1)
    fleet.declare(
        "all",
        farfleet_scheduler={"name": "other", "drain_timeout": "{{ seconds | default(60) }}", **commands},
        farfleet_allow=["drain"],
        farfleet_on_fault="skip",
        farfleet_mig={"gpus": [{"devices": [0], "profiles": {"2g.12gb": 2}}]},
    )
    fleet.write(
        "own.yml",
        [{"import_playbook": "site.yml"}, {"hosts": "all", "gather_facts": False, "tasks": [{"debug": None}]}],
    )

    run = fleet.playbook("own.yml", fails=True)

    turns = [f"{verb} {name}" for name in ("stuck", "idle", "working", "faulty") for verb in ("drain", "resume")]
    assert log.read_text().splitlines() == turns
    assert [node.layout(0) for node in fleet.nodes.values()] == [HALVES, WHOLE, HALVES, WHOLE, WHOLE]
    report = run.summaries[-1]
    assert "2 changed, 1 skipped, 1 failed, 1 left as it was" in report and "stuck: skipped" in report
    assert "did not finish in 1 s" in run.errors and not run.of("debug")

    fleet.declare("last", farfleet_under_repair=True)
    run = fleet.playbook("own.yml", fails=True)

    assert fleet.nodes["faulty"].layout(0) == HALVES and "last" not in log.read_text()
    assert sorted(run.of("debug")) == ["faulty", "idle", "last", "working"]
