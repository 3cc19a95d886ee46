import json
import os
from pathlib import Path

NODES = Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"], "nodes")
ONCE = [["half"], ["small"], ["gpu-a100"], ["gpu-a30"], ["gpu-h100"]]


def test_only_the_changed_task_ran_twice_and_each_on_a_mig_device(host):
    lines = [line.split() for line in host.file(str(NODES / "trace")).content_string.splitlines()]
    assert sorted(line[:-1] for line in lines) == sorted([*ONCE, ["seeded", "first"], ["seeded", "second"]])
    assert all(line[-1].startswith("MIG-") for line in lines)


def test_the_node_ran_its_share_and_has_no_instance_and_no_hold_left(host):
    node = NODES / host.backend.host
    assert host.file(str(node / f"root/var/log/farfleet/nightly/{node.name}.log")).is_file
    assert "MIG-" not in host.check_output("%s -L", str(node / "bin/nvidia-smi"))
    [record] = json.loads(host.file(str(node / "root/var/lib/farfleet/gpus.json")).content_string)["gpus"].values()
    assert (record["owner"], record["held"]) == ("workload:nightly", False)
