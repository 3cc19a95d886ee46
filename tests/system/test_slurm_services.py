"""Services are planned around a real Slurm's jobs, which need not have a process on any slice."""

import json

from farfleet.simulator import GpuSpec
from tests.support.slurm_cluster import running_slurm


def test_the_node_without_a_job_is_changed_although_more_instances_go(tmp_path_factory, fleet):
    halves, quarters = ["2g.12gb@0", "2g.12gb@2"], [f"1g.6gb@{start}" for start in range(4)]
    layouts = {"n1": halves, "n2": halves, "n3": quarters}
    # site.yml plans on the first host, which has no Slurm to ask.
    fleet.add("first", systemd=False)
    with running_slurm(tmp_path_factory.mktemp("slurm"), list(layouts), 4, "24.11") as slurm:
        for name, layout in layouts.items():
            slurm.attach(fleet.add(name, [GpuSpec("A30", layout=layout)], groups=["pool"], systemd=False))
        slurm.run("salloc", "--no-shell", "--nodelist=n[1-2]", "--nodes=2", "--gres=gpu:1", "--immediate=60")
        workload = {"version": 1, "services": [{"name": "big", "replicas": 1, "size": "4g"}]}
        declaration = {"workload": workload, "pool": "pool", "allow": ["drain"]}
        fleet.declare("pool", farfleet_scheduler={"name": "slurm"}, farfleet_reconcile=declaration)

        planned = fleet.command("farfleet", "plan", "-i", "inventory.yml", "--json")
        task = {"farfleet.node.reconcile": {"declaration": "{{ farfleet_reconcile }}"}}
        previewed = fleet.tasks([task], "--check", hosts="pool").of("reconcile")

    assert planned.returncode == 0, planned.stderr
    gpus = json.loads(planned.stdout)["gpus"]
    assert [gpu["node"] for gpu in gpus if any(each.get("service") for each in gpu["instances"])] == ["n3"]
    steps = ((host, step["action"]) for host, result in previewed.items() for step in result["steps"])
    assert {host for host, action in steps if action == "destroy_instance"} == {"n3"}
