import json
import shutil

import pytest
import yaml

from farfleet.simulator import GpuSpec, daemons, engines
from farfleet.validation.findings import Level
from farfleet.validation.paths import validate
from tests.support.mig import converged, entry

LAYOUT = ["4g.40gb@0", "3g.40gb@4:2c,1c"]
NVIDIA_DEFAULT = (
    '{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime", "args": []}}}'
)


@pytest.mark.slow
@pytest.mark.new_nodes
def test_a_capture_says_what_it_found_and_its_clone_changes_nothing(fleet):
    split = fleet.add("split", [GpuSpec("H100-80GB", layout=LAYOUT), "H100-80GB", "L4"], cores=1)
    split.occupy(0, LAYOUT[0])
    split.path("/etc/docker").mkdir(parents=True)
    split.path("/etc/docker/daemon.json").write_text(NVIDIA_DEFAULT)
    engines.install(split, "docker")
    fleet.add("staged", ["A100-40GB", GpuSpec("A30", layout=[])], cores=1).set_mode(0, False, True)
    for name in ("pod1", "pod2"):
        node = fleet.add(name, ["A30"], cores=1)
        converged(node, entry(0, placements=["4g.24gb@0"]), persist=False)
        daemons.start(node, "kubelet", f"--hostname-override={name.replace('pod2', 'other')}")
    fleet.add("down", ["A30"], cores=1, driver="not_loaded")
    fleet.add("lost", ["A30", "A30"], cores=1).lose(1)
    fleet.add("gone", ["A30"], cores=1)
    fleet.set_reachable("gone", False)
    # Its interpreter is found from where the inventory is, and it declares what the node does not have.
    del fleet.inventory["all"]["hosts"]["staged"]["ansible_python_interpreter"]
    interpreter = "{{ inventory_dir }}/nodes/staged/bin/python"
    fleet.write("host_vars/staged.yml", {"ansible_python_interpreter": interpreter, "farfleet_labels": {}})
    settings = (fleet.folder / "ansible.cfg").read_text()
    fleet.write("ansible.cfg", settings.replace("]\n", "]\nstdout_callback = yaml\nroles_path = roles\n", 1))
    fleet.mutations()

    done = fleet.command("farfleet", "init", "new", "-i", "inventory.yml")

    assert done.returncode == 0, done.stderr
    adopted, left, to_decide, _ = done.stderr.split("\n\n")
    assert "pod1, pod2: 1 x A30, 1 MIG device (in inventory/group_vars/a30_x1/)" in adopted
    for said in ("gone: it could not be read", "down: its driver is down", "lost: it is degraded", "stdout_callback"):
        assert said in left
    assert "staged: the inventory's own farfleet_labels is switched off" in left
    assert "pod1, pod2: settle this before the first run" in to_decide
    assert not split.path("/var/lib/farfleet").exists()
    new = shutil.move(fleet.folder / "new", fleet.folder / "clone")
    text = (new / "inventory/host_vars/split/farfleet.yml").read_text()
    assert "Turn this on" in text
    assert yaml.safe_load(text) == {
        "farfleet_hardware": {
            "gpus": [{"model": "H100-80GB", "count": 2}, {"model": "NVIDIA L4", "count": 1, "mig": False}]
        },
        "farfleet_mig": {
            "persist": False,
            "gpus": [
                {"devices": [0], "placements": ["4g.40gb@0", "2c.3g.40gb@4", "1c.3g.40gb@4"]},
                {"devices": [1], "enabled": False},
            ],
        },
        "farfleet_runtime": {"engine": "docker", "default": True},
    }
    staged = yaml.safe_load((new / "inventory/host_vars/staged/farfleet.yml").read_text())
    assert staged["farfleet_mig"]["gpus"] == [{"devices": [1], "placements": []}]
    assert str(fleet.folder) not in (new / "ansible.cfg").read_text()
    findings = validate([new])
    assert findings.lines(Level.ERROR) + findings.lines(Level.WARNING) == []

    fleet.environment.update(ANSIBLE_CONFIG=str(new / "ansible.cfg"), ANSIBLE_REMOTE_TMP=str(fleet.folder / "tmp"))
    first = fleet.command("ansible-playbook", new / "site.yml", "--limit", "split,staged")
    assert (first.returncode, first.stdout.count("changed=0"), fleet.mutations()) == (0, 2, {}), first.stderr
    audited = json.loads(fleet.command("farfleet", "audit", "--json", "--limit", "down,lost").stdout)["hosts"]
    assert {name: host["state"] for name, host in audited.items()} == {"down": "unmanaged", "lost": "degraded"}
