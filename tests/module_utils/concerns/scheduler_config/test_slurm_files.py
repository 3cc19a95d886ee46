"""Whose gres.conf it is, whether slurmd reads it, and what its types are called."""

import json

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.scheduler_config.record import HEADER, STATE
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle
from farfleet.simulator import GpuSpec, SimulatedNode, cgroups

GRES, OWN = "/etc/slurm/gres.conf", "/etc/slurm-node/gpus.conf"
BOARDS = [GpuSpec("H20", ["3g.48gb@4"]), "A800", GpuSpec("B300", ["1g.34gb@0"])]
BY_BOARD = "Gres=gpu:a800_80gb:1,gpu:b300_1g.34gb:1,gpu:h20_3g.48gb:1"
BY_MODEL = "Gres=gpu:a100_80gb:1,gpu:b300_sxm6_ac_1g.34gb:1,gpu:h100_3g.48gb:1"


@pytest.fixture
def make(tmp_path):
    def made(name="n1", gpus=("A30",)):
        node = SimulatedNode.create(tmp_path / name, gpus, cores=1, systemd=False)
        write(node, f"{bundle.INSTALLED_AGENT}/__main__.py", "")
        return node

    return made


def write(node, path, text):
    Host(node.root, read_only=False).write(path, text)


def run(node, module="scheduler_config", **options):
    options = {"format": "slurm", **options} if module == "scheduler_config" else options
    with node.activate():
        return agent.handle(Request(module, options, Policy.from_json({"allow": ["takeover"]})), check_mode=False)


def test_types_name_the_board_wherever_the_file_moves(make):
    node = make(gpus=BOARDS)
    assert [run(node, path=path)["gres"] for path in (GRES, GRES, OWN)] == [BY_BOARD] * 3


@pytest.mark.parametrize(
    "files",
    [
        {STATE.path: json.dumps({"version": 1, "options": {"format": "slurm", "path": GRES}, "replaced": None})},
        {GRES: f"{HEADER}\nAutoDetect=off\n"},
        {GRES: "Name=gpu Type=h100_1g.12gb File=/dev/nvidia0\n"},
    ],
)
def test_a_node_that_has_a_slurm_file_keeps_its_types(make, files):
    node = make(gpus=BOARDS)
    for path, text in files.items():
        write(node, path, text)
    assert [run(node, path=path)["gres"] for path in (GRES, GRES, OWN)] == [BY_MODEL] * 3


def test_a_file_that_another_node_wrote_is_neither_overwritten_nor_removed(make):
    first, second = make("n1"), make("n2", ["H200"])
    run(first)
    run(second)
    text = first.path(GRES).read_text()
    write(second, GRES, text)

    assert f"written for another node, which has {first.gpu_uuid(0)}" in run(second)["msg"]
    repartitioned = run(second, "mig", gpus=[{"devices": "all", "profiles": {"7g.141gb": 1}}])
    assert f"{GRES} is not kept current" in repartitioned["unverified"][0]
    assert run(second, path=OWN)["changed"]
    assert second.path(GRES).read_text() == text


def test_a_node_made_from_another_ones_image_keeps_its_file_current(make):
    first, second = make("n1"), make("n2", ["H200"])
    run(first)
    for path in (GRES, STATE.path):
        write(second, path, first.path(path).read_text())
    assert run(second)["gres"] == "Gres=gpu:h200:1"


@pytest.mark.parametrize(
    ("mounts", "path", "is_refused"),
    [
        ({"/etc/slurm": "nfs4"}, GRES, True),
        ({"/etc": "lustre", "/etc/slurm": "tmpfs"}, GRES, False),
        ({"/": "nfs", "/etc/slurm2": "nfs"}, GRES, False),
        ({"/etc/slurm": "nfs4"}, "/etc/slurm/gres-n1.conf", False),
    ],
)
def test_a_gres_conf_on_a_shared_filesystem_is_refused(make, mounts, path, is_refused):
    node = make()
    lines = (f"36 1 0:5 / {point} rw shared:1 - {kind} head:/x rw\n" for point, kind in mounts.items())
    write(node, "/proc/self/mountinfo", "".join(lines))
    assert ("shared filesystem" in run(node, path=path).get("msg", "")) == is_refused
    assert node.path(path).exists() != is_refused


@pytest.mark.parametrize(
    "files",
    [
        {"/etc/default/slurmd": 'SLURMD_OPTIONS="--conf-server head"\r\n', "/etc/slurm/slurm.conf": ""},
        {"/proc/70/cmdline": "slurmd\0-D\0--conf-server=head\0"},
        {"/run/slurm/conf/slurm.conf": "ClusterName=a\n"},
    ],
)
def test_a_configless_node_needs_a_file_that_the_controllers_includes(make, files):
    node = make()
    cgroups.run_process(node.root, 70, "slurmd")
    for path, text in files.items():
        write(node, path, text)
    assert "slurmd is configless" in run(node)["msg"] and not node.path(GRES).exists()
    assert f"Put `Include {OWN}` in the controller's gres.conf" in run(node, path=OWN)["unverified"][0]
    write(node, "/run/slurm/conf/gres.conf", f"\ufeffINCLUDE {OWN} # GPUs\r\n")
    assert not run(node, path=OWN).get("unverified")


def test_a_file_beside_the_wrong_slurm_conf_is_not_taken_to_be_in_effect(make):
    node = make()
    write(node, "/etc/sysconfig/slurmd", "# --conf-server head\nSLURM_CONF=/opt/slurm/etc/slurm.conf\n")
    assert "in /opt/slurm/etc/gres.conf" in run(node)["unverified"][0]
    assert not run(node, path="/opt/slurm/etc/gres.conf").get("unverified")


def test_slurm_expands_no_wildcard_and_its_files_need_not_be_utf_8(make):
    node = make()
    write(node, GRES, "Include /etc/slurm-node/*.conf\n")
    for path in ("/etc/slurm/slurm.conf", "/etc/slurm/site.conf"):
        node.path(path).write_bytes(f"# Zürich\nInclude gres.conf\nInclude {OWN}\n".encode("latin-1"))
    assert "slurmd does not read" in run(node, path=OWN)["unverified"][0]
    write(node, GRES, "Include site.conf\n")
    result = run(node, path=OWN)
    assert result["gres"] and not result.get("unverified")


def test_a_lost_card_never_shifts_what_slurm_or_mesos_gets(make):
    node = make(gpus=["A30"] * 3)
    node.lose(1)
    assert "GPU 1 is left out" in " ".join(run(node, devices=[2])["warnings"])
    assert "--nvidia_gpu_devices=2" in run(node, format="mesos", devices=[2])["flags"]

    sliced = make("n2", [GpuSpec("A30", ["4g.24gb@0"])] * 3)
    sliced.lose(1)
    assert "numbers for the later GPUs depend" in run(sliced, format="mesos", devices=[2])["msg"]
    assert run(sliced, format="mesos", devices=[0])["changed"]


def test_a_lost_card_stays_withheld_from_nomad_while_the_file_follows_the_others(make):
    node = make(gpus=["H200"] * 3)
    lost = run(node, format="nomad", devices=[0])["ignored_gpu_ids"][0]
    node.lose(1)
    assert run(node, format="nomad", devices=[0])["steps"] == []

    assert not run(node, "mig", gpus=[{"devices": [2], "profiles": {"7g.141gb": 1}}]).get("unverified")

    ignored = run(node, format="nomad", devices=[0])["ignored_gpu_ids"]
    assert lost in ignored and ignored[-1].startswith("MIG-")
