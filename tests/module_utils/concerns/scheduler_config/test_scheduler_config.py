import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.scheduler_config.formats import FileOptions, render
from ansible_collections.farfleet.node.plugins.module_utils.concerns.scheduler_config.offer import Device, Offer
from ansible_collections.farfleet.node.plugins.module_utils.core.converge import converge
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle
from ansible_collections.farfleet.node.plugins.module_utils.transport.survey import SurveyRequest
from farfleet.simulator import GpuSpec, SimulatedNode

GRES, MESOS, NOMAD = "/etc/slurm/gres.conf", "/etc/default/mesos-gpus", "/etc/nomad.d/farfleet.hcl"
NEW_LAYOUT = [{"devices": [2], "profiles": {"2g.20gb": 3}}]
GPUS = [
    GpuSpec("H100-80GB", ["1g.10gb@0", "1g.10gb+me@1", "3g.40gb@4:2c,1c"], numa_node=0),
    GpuSpec("L4", numa_node=1),
    GpuSpec("A100-80GB", ["3g.40gb@4"], numa_node=1, spellings={"3g.40gb": "3g.39gb"}),
    GpuSpec("A30", []),
]


@pytest.fixture
def node(tmp_path):
    made = SimulatedNode.create(tmp_path / "node", GPUS, cores=4)
    # Compiling the agent would be most of a test's time.
    write(made, f"{bundle.INSTALLED_AGENT}/__main__.py", "")
    with made.activate():
        yield made


def write(node, path, text):
    Host(node.root, read_only=False).write(path, text)


def run(module="scheduler_config", *, check=False, allow=(), **options):
    return agent.handle(Request(module, options, Policy.from_json({"allow": allow})), check_mode=check)


def settle(module="scheduler_config", **options):
    result = run(module, **options)
    assert not result.get("failed"), result["msg"]
    again = run(module, **options)
    assert (again["steps"], again["warnings"]) == ([], [])
    return result


def repartition(**options):
    return run("mig", gpus=NEW_LAYOUT, **options)


def files_of(node, gpu):
    """Work the device files out from the simulator's own state."""
    minors = dict(map(str.split, node.path("/proc/driver/nvidia-caps/mig-minors").read_text().splitlines()))
    return {
        each.uuid: [
            f"/dev/nvidia{node.minor(gpu)}",
            "/dev/nvidia-caps/nvidia-cap" + minors[f"{instance}/access"],
            "/dev/nvidia-caps/nvidia-cap" + minors[f"{instance}/ci{each.compute_instance_id}/access"],
        ]
        for each in node.devices(gpu)
        for instance in [f"gpu{node.minor(gpu)}/gi{each.gpu_instance_id}"]
    }


def test_slurm_gets_mig_devices_in_place_of_their_gpu(node):
    result = settle(format="slurm")
    assert result["gres"] == (
        "Gres=gpu:a100_3g.40gb:1,gpu:h100_1c.3g.40gb:1,gpu:h100_1g.10gb:1,gpu:h100_1g.10gb_me:1,"
        "gpu:h100_2c.3g.40gb:1,gpu:l4:1"
    )
    whole = {node.gpu_uuid(1): [f"/dev/nvidia{node.minor(1)}"]}
    assert node.minor(0) != 0
    assert {each["uuid"]: each["files"] for each in result["devices"]} == files_of(node, 0) | whole | files_of(node, 2)
    lines = node.path(GRES).read_text().splitlines()
    assert f"# {result['gres']}" in lines and lines[-6].endswith(" Cores=0-3")
    assert lines[-2:] == [
        f"Name=gpu Type=l4 File=/dev/nvidia{node.minor(1)} Cores=4-7",
        f"Name=gpu Type=a100_3g.40gb MultipleFiles={','.join(*files_of(node, 2).values())} Cores=4-7",
    ]


def test_mesos_gets_flags_that_a_shell_can_read_and_is_said_to_need_a_patch(node):
    result = settle(format="mesos", devices=[1, 2], mesos_resources="cpus:8;ports:[1-9]")
    assert result["flags"] == ["--resources=cpus:8;ports:[1-9];gpus:2", "--nvidia_gpu_devices=4,5"]
    script = '. "$0"; echo $FARFLEET_MESOS_FLAGS'
    assert subprocess.check_output(["/bin/sh", "-c", script, node.path(MESOS)], text=True).split() == result["flags"]
    assert " ".join(*files_of(node, 2).values()) in node.path(MESOS).read_text()
    assert ["patched Mesos agent" in warning for warning in result["warnings"]] == [True]
    assert settle(format="mesos", devices=[3])["flags"] == ["--resources=gpus:0"]


def test_nomad_is_kept_from_partitions_as_they_come_and_go(node):
    assert settle(format="nomad", devices=[0, 3])["ignored_gpu_ids"] == [node.gpu_uuid(1), node.devices(2)[0].uuid]
    before = node.path(NOMAD).read_text()
    result = settle("cpusets", partitions=[{"name": "a", "cores": 1, "near_gpu": 1}])
    assert 'reserved {\n    cores = "7,15"' in node.path(NOMAD).read_text()
    assert "Nomad allocations" in result["warnings"][0]
    settle("cpusets", state="absent")
    assert node.path(NOMAD).read_text() == before and "cores" not in before


def test_check_mode_shows_the_file_and_writes_nothing(node):
    previewed = run(format="slurm", check=True)
    assert not node.path(GRES).exists()
    assert run(format="slurm") == previewed
    assert previewed["diff"]["after"]["scheduler_config"][GRES] == node.path(GRES).read_text().splitlines()


def test_the_counts_follow_a_repartition_with_a_warning_beforehand(node):
    settle(format="slurm", devices=[2])
    (warning,) = repartition(check=True)["warnings"]
    assert "Slurm aborts the jobs" in warning and "3g.40gb:1" in node.path(GRES).read_text()
    requests = [Request("mig", {"gpus": NEW_LAYOUT}), Request("scheduler_config", {"format": "slurm", "devices": [2]})]
    surveyed = agent.survey(SurveyRequest(requests)).previews["scheduler_config"]
    assert (surveyed.steps, surveyed.warnings) == ((), (warning,))
    assert repartition()["warnings"] == [warning]
    result = run(format="slurm", devices=[2])
    assert (result["changed"], result["gres"]) == (False, "Gres=gpu:a100_2g.20gb:3")


def test_mesos_is_warned_of_only_where_an_agent_has_state_and_its_resources_change(node):
    def warned(result):
        return any("cannot recover its tasks" in warning for warning in result["warnings"])

    options = {"format": "mesos", "mesos_work_dir": "/srv/mesos"}
    assert not warned(settle(**options))
    assert not warned(repartition(check=True))
    node.path("/srv/mesos/meta/slaves").mkdir(parents=True)
    node.path("/srv/mesos/meta/slaves/latest").symlink_to("/srv/mesos/meta/slaves/S1")
    assert warned(repartition(check=True))
    assert warned(run(**options, devices=[0], check=True))
    node.set_layout(2, ["7g.80gb@0"])
    assert not warned(settle(**options))


def test_a_card_that_has_left_does_not_stop_the_others_layouts(node):
    settle(format="slurm", devices=[node.gpu_uuid(1), 2])
    record = next(path for path in node.path("/var/lib/farfleet").glob("*.json") if "slurm" in path.read_text())
    record.write_text(record.read_text().replace(node.gpu_uuid(1), "GPU-replaced"))

    result = run("mig", gpus=[{"devices": [2], "profiles": {"7g.80gb": 1}}])

    assert (result.get("msg"), node.layout(2)) == (None, ["7g.80gb@0"])
    assert f"{GRES} is not kept current: this node has no GPU GPU-replaced" in result["warnings"][0]
    assert "has no GPU GPU-replaced" in run(format="slurm", devices=["GPU-replaced", 2])["msg"]
    assert "7g.80gb" in settle(format="slurm", devices=[node.gpu_uuid(1), 2])["gres"]


def test_boot_writes_the_new_uuids(node):
    repartition()
    settle(format="nomad", devices=[0])
    before = node.path(NOMAD).read_text()
    node.set_layout(2, [])
    host = Host.local(read_only=False)
    for resource in [*CONCERNS["mig"].boot_resources(host), *CONCERNS["scheduler_config"].boot_resources(host)]:
        converge([resource], Policy(), check_mode=False, host=host)
    listed = set(re.findall(r"MIG-[\w-]+", node.path(NOMAD).read_text()))
    assert listed == {each.uuid for each in node.devices(2)} and not any(uuid in before for uuid in listed)


def test_after_a_failed_repartition_the_file_lists_what_was_restored(node):
    (earlier,) = settle(format="mesos", devices=[2])["devices"]
    node.inject("UNKNOWN", call="CreateComputeInstance", nth=3)
    assert repartition()["restored"]
    assert node.devices(2)[0].uuid != earlier["uuid"]
    assert node.devices(2)[0].uuid in node.path(MESOS).read_text()


def test_a_sites_own_file_is_replaced_only_on_request_and_comes_back(node):
    own = "Name=shard Count=8\r\n"
    write(node, GRES, own)
    assert "add takeover" in run(format="slurm")["msg"]
    assert node.path(GRES).read_bytes() == own.encode()
    settle(format="slurm", allow=["takeover"])
    write(node, GRES, "edited\n")
    assert settle(format="slurm", devices=[1])["changed"]
    settle(format="slurm", path="/etc/slurm/gpus.conf")
    assert node.path(GRES).read_bytes() == own.encode()
    node.configure(driver="not_loaded")
    settle(state="absent")
    left = [path.name for folder in ("/etc", "/var/lib/farfleet") for path in node.path(folder).rglob("*.*")]
    assert sorted(left) == ["__main__.py", "gres.conf", "multi-user.target.wants"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda node: node.configure(driver="not_loaded"), "Load the NVIDIA driver"),
        (lambda node: node.lose(1), "GPU 1"),
        (lambda node: node.path("/proc/driver/nvidia-caps/mig-minors").unlink(), "lists no device files"),
    ],
)
def test_devices_that_cannot_be_read_are_never_written_down_as_gone(node, spoil, message):
    settle(format="slurm")
    before = node.path(GRES).read_text()
    spoil(node)
    assert message in run(format="slurm")["msg"]
    assert node.path(GRES).read_text() == before


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["a", "b"]))), st.frozensets(st.integers(0, 3)))
def test_every_format_counts_the_same_devices(kinds, gpus):
    devices = [Device(f"MIG-{n}", gpu, True, kind, ("/dev/x",), frozenset()) for n, (gpu, kind) in enumerate(kinds)]
    offer = Offer(tuple(devices), gpus, (), frozenset())
    slurm, mesos, nomad = (render(offer, FileOptions.parse({"format": name})) for name in ("slurm", "mesos", "nomad"))
    count = sum(gpu in gpus for gpu, _ in kinds)
    assert sum(map(int, re.findall(r":(\d+)", slurm.values["gres"]))) == slurm.text.count("\nName=gpu ") == count
    resources, *listing = mesos.values["flags"]
    assert resources == f"--resources=gpus:{count}" and bool(listing) == bool(count)
    assert len(set(re.findall(r"\d+", "".join(listing)))) == count
    assert len(nomad.values["ignored_gpu_ids"]) == len(kinds) - count
