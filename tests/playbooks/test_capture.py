import yaml

from farfleet.simulator import GpuSpec, engines
from farfleet.validation.findings import Level
from farfleet.validation.paths import validate
from tests.support.fleet import CHECKOUT

LAYOUT = ["4g.40gb@0", "3g.40gb@4:2c,1c"]
NVIDIA_DEFAULT = (
    '{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime", "args": []}}}'
)


def test_the_first_run_after_a_capture_changes_nothing(fleet):
    split = fleet.add("split", [GpuSpec("H100-80GB", layout=LAYOUT), "H100-80GB", "L4"], cores=1)
    split.occupy(0, LAYOUT[0])
    split.path("/etc/docker").mkdir(parents=True)
    split.path("/etc/docker/daemon.json").write_text(NVIDIA_DEFAULT)
    engines.install(split, "docker")
    fleet.add("staged", ["A100-40GB", GpuSpec("A30", layout=[])], cores=1).set_mode(0, False, True)
    fleet.add("gone", ["A30"], cores=1)
    fleet.set_reachable("gone", False)
    # Its interpreter is found from where the inventory is, and it declares what the node does not have.
    del fleet.inventory["all"]["hosts"]["staged"]["ansible_python_interpreter"]
    interpreter = "{{ inventory_dir }}/nodes/staged/bin/python"
    fleet.write("host_vars/staged.yml", {"ansible_python_interpreter": interpreter, "farfleet_labels": {}})
    settings = (fleet.folder / "ansible.cfg").read_text().replace(str(CHECKOUT / "src"), "collections")
    fleet.write("ansible.cfg", settings)
    (fleet.folder / "collections").symlink_to(CHECKOUT / "src")

    done = fleet.command("farfleet", "init", "new", "-i", "inventory.yml")

    assert done.returncode == 0, done.stderr
    assert "gone was not captured" in done.stderr
    new = fleet.folder / "new"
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
    assert f"collections_path = {fleet.folder}/collections\n" in (new / "ansible.cfg").read_text()
    assert not any(node.path("/var/lib/farfleet").exists() for node in fleet.nodes.values())
    assert validate([new]).lines(Level.ERROR) == []

    fleet.environment["ANSIBLE_CONFIG"] = str(new / "ansible.cfg")
    first = fleet.playbook("new/site.yml", "--limit", "!gone")

    assert {host: survey["declared"] for host, survey in first.of("survey").items()} == {
        "split": ["mig", "runtime"],
        "staged": ["mig", "labels"],
    }
    assert (first.changed, fleet.mutations()) == ([], {})
