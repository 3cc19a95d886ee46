"""Finding a driver that is not the host's own."""

import json

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import OptIn, Policy
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import driver, nvml
from ansible_collections.farfleet.node.plugins.module_utils.system import driver_root
from ansible_collections.farfleet.node.plugins.module_utils.system.driver_root import LIBRARY, OPERATOR_ROOT, RECORD
from farfleet.simulator import gpu_operator

HALVES = {"gpus": [{"devices": [0], "profiles": {"3g.40gb": 2}}]}
GKE = "/home/kubernetes/bin/nvidia"


@pytest.fixture
def node(start):
    return start("H100-80GB", systemd=False, cores=1)


def serve(concern, named=None, *, check=False, **options):
    request = Request(concern, options, Policy(allow=frozenset({OptIn.GPU_RESET})), driver_root=named)
    return agent.serve(request.to_json(), check_mode=check)


def put_library(host, path):
    host.write(f"{path}.580.65.06", "")
    host.path(f"{path}.1").symlink_to("libnvidia-ml.so.580.65.06")


def test_the_operators_driver_is_used_with_nothing_declared(node):
    gpu_operator.install(node)

    assert serve("mig", check=True, **HALVES)["changed"] and not node.path(RECORD.path).exists()
    assert node.converge("mig", **HALVES)["changed"]

    assert node.layout(0) == ["3g.40gb@0", "3g.40gb@4"]
    assert not node.converge("mig", **HALVES)["changed"]
    # The simulator refuses this while anything has the driver open.
    gpu_operator.stop_driver(node)


def test_new_instances_get_their_device_nodes_in_the_drivers_container(node):
    gpu_operator.install(node)
    node.converge("mig", **HALVES)

    [gpu] = node.converge("node_info")["gpus"]
    files = [node.path(OPERATOR_ROOT + file) for files in gpu["device_files"].values() for file in files]
    assert len(files) == 6 and all(file.exists() for file in files)

    files[-1].unlink()
    assert node.actions("mig", **HALVES) == ["make_device_nodes"] and files[-1].exists()


@pytest.mark.parametrize(
    "folder",
    ["/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/lib64", "/usr/lib", "/lib", ""],
)
def test_the_library_is_found_in_each_distributions_folder(tmp_path, folder):
    host = Host(tmp_path, read_only=False)
    put_library(host, f"{OPERATOR_ROOT}{folder}/libnvidia-ml.so")

    assert driver_root.library(host, driver.root(host)) == host.path(f"{OPERATOR_ROOT}{folder}/{LIBRARY}")


def test_red_hats_32_bit_library_is_passed_over(tmp_path):
    host = Host(tmp_path, read_only=False)
    for folder in ("lib", "lib64"):
        put_library(host, f"{GKE}/usr/{folder}/libnvidia-ml.so")

    assert driver_root.library(host, GKE).parent.name == "lib64"


def test_absolute_links_stay_beneath_the_root(tmp_path):
    host = Host(tmp_path, read_only=False)
    put_library(host, f"{GKE}/opt/current/libnvidia-ml.so")
    for link, target in [("/usr/lib64/" + LIBRARY, "/etc/alternatives/ml"), ("/etc/alternatives/ml", "/etc/circle")]:
        host.path(GKE + link).parent.mkdir(parents=True)
        host.path(GKE + link).symlink_to(target)
    last = host.path(f"{GKE}/etc/circle")
    last.symlink_to("/etc/alternatives/ml")
    assert driver_root.library(host, GKE) is None

    last.unlink()
    last.symlink_to(f"/opt/current/{LIBRARY}")
    assert driver_root.library(host, GKE) == host.path(f"{GKE}/opt/current/{LIBRARY}")


def test_the_hosts_own_driver_wins_while_it_works(node):
    put_library(node.host, f"{OPERATOR_ROOT}/usr/lib64/libnvidia-ml.so")
    assert driver.root(node.host) == "/"

    gpu_operator.install(node)
    node.add_program("nvidia-smi")
    assert driver.root(node.host) == OPERATOR_ROOT


def test_an_operator_that_uses_the_hosts_driver_is_not_blamed_for_it(node):
    node.path(OPERATOR_ROOT).mkdir(parents=True)
    node.configure(driver="not_loaded")

    assert "Load the NVIDIA driver" in node.attempt("mig", **HALVES)["msg"]


def test_before_the_operators_driver_arrives_the_error_says_so(node):
    gpu_operator.install(node, started=False)

    result = node.attempt("mig", **HALVES)

    assert result["msg"].startswith(f"{OPERATOR_ROOT}: the GPU Operator has not installed its driver yet. Wait until")
    assert node.converge("node_info")["gpu_error"] == result["msg"]


def test_a_mount_that_outlives_its_kernel_module_is_no_driver(node):
    gpu_operator.install(node)
    node.configure(driver="not_loaded")

    assert "nvidia-driver-daemonset" in node.attempt("mig", **HALVES)["msg"]
    assert driver_root.identity(node.host, OPERATOR_ROOT) is None


@pytest.mark.parametrize("check", [True, False])
def test_a_named_root_without_a_driver_is_an_error_even_beside_the_hosts_own(node, check):
    result = serve("mig", "/opt/drvier", check=check, **HALVES)

    assert (
        result["msg"].startswith("/opt/drvier: there is no NVIDIA driver") and "farfleet_driver_root" in result["msg"]
    )
    assert node.calls() == [] and not node.path(RECORD.path).exists()


def test_a_named_root_is_remembered_for_whatever_runs_without_the_inventory(node):
    gpu_operator.install(node, driver_root=GKE, library_dir="/lib64")
    assert serve("mig", GKE, check=True, persist=False, **HALVES)["changed"]
    assert driver.root(node.host) == "/"

    assert serve("mig", GKE, persist=False, **HALVES)["changed"]

    assert json.loads(node.path(RECORD.path).read_text()) == {"root": GKE, "version": 1}
    assert driver.root(Host.local(read_only=True)) == GKE and len(nvml.observe(node.host).gpus) == 1


def test_naming_the_hosts_own_root_forgets_the_other(node):
    driver_root.remember(node.host, GKE)

    assert not serve("mig", "/", persist=False, **HALVES).get("failed")

    assert driver_root.remembered(node.host) is None


@pytest.mark.parametrize("record", [{"root": 5}, {"root": "relative"}, {"place": GKE}])
def test_a_damaged_record_is_named(node, record):
    RECORD.save(node.host, record)

    assert node.attempt("mig", **HALVES)["msg"].startswith(
        f"{RECORD.path}: the record of the driver's folder is damaged"
    )


@pytest.mark.parametrize("is_container", [True, False])
def test_a_card_is_reset_with_the_nvidia_smi_beneath_the_root(start, is_container):
    node = start("A100-40GB", systemd=False, cores=1, reset="manual")
    gpu_operator.install(node, driver_root=GKE)
    if not is_container:
        node.path(f"{GKE}/dev").rename(node.path("/elsewhere"))

    result = serve("mig", GKE, gpus=[{"devices": [0], "profiles": {"7g.40gb": 1}}])

    assert node.layout(0) == ["7g.40gb@0"], result
    assert driver.dev_root(node.host) == (GKE if is_container else "/")


def test_the_operators_toolkit_serves_unless_the_host_has_one(node):
    assert not driver.has_program(node.host, "nvidia-ctk")
    gpu_operator.install_toolkit(node)

    assert driver.has_program(node.host, "nvidia-ctk")
    assert "Toolkit" in node.host.query(driver.command(node.host, "nvidia-ctk", "--version")).stdout

    node.add_program("nvidia-ctk")
    assert driver.command(node.host, "nvidia-ctk") == ["nvidia-ctk"]
