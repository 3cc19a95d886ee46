import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, Refused
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host, ReadOnlyViolation
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy, Step
from ansible_collections.farfleet.node.plugins.module_utils.system.systemd import Systemd, daemon_reload_step, unit_of
from farfleet.simulator import systemd


def test_only_containers_whose_gpus_systemd_does_not_know_of_are_exposed(start):
    node = start()
    hooked = systemd.add_gpu_container(node.root, 100)
    systemd.add_gpu_container(node.root, 200, exposed=False)
    systemd.add_gpu_container(node.root, 300)
    node.path("/proc/300/root/dev/nvidiactl").unlink()
    systemd.add_gpu_container(node.root, 400)
    privileged = {"DevicePolicy": "auto", "DeviceAllow": ""}
    systemd.set_properties(node.root, unit_of(node.host, 400), privileged)
    # A service of the host's, and a container under the cgroupfs driver.
    for pid, cgroup in ((500, "system.slice/trainer.service"), (600, f"docker/{'a' * 64}")):
        node.host.write(f"/proc/{pid}/cgroup", f"0::/{cgroup}\n")
        node.host.write(f"/proc/{pid}/root/dev/nvidiactl", "")

    assert Systemd(node.host).exposed_containers() == (f"container {hooked} (pid 100)",)


def test_a_reload_needs_an_opt_in_only_beside_exposed_containers():
    harmless, harmful = (daemon_reload_step(exposed, Step) for exposed in ([], ["container 0123 (pid 100)"]))

    Policy().require([harmless])
    Policy.from_json({"allow": ["daemon_reload"]}).require([harmful])
    with pytest.raises(Refused, match=r"GPUs away from container 0123 \(pid 100\).*add daemon_reload"):
        Policy().require([harmful])
    assert harmless.to_json()["disruption"] == "daemon_reload"


@pytest.mark.parametrize(
    ("cgroups", "expected"),
    [
        ("0::/system.slice/nvidia-dcgm.service\n", "nvidia-dcgm.service"),
        ("0::/user.slice/user@1000.service/app.slice/libpod-ab.scope/container\n", "libpod-ab.scope"),
        ("5:cpuset:/\n1:name=systemd:/system.slice/slurmd.service\n", "slurmd.service"),
        ("0::/\n", None),
    ],
)
def test_a_process_belongs_to_its_innermost_unit(tmp_path, cgroups, expected):
    host = Host(tmp_path, read_only=False)
    host.write("/proc/7/cgroup", cgroups)

    assert (unit_of(host, 7), unit_of(host, 8)) == (expected, None)


def test_a_failed_job_names_its_unit_and_a_preview_starts_none(start):
    node = start()

    with pytest.raises(FarfleetError, match=r"Unit nvsm\.service not found"):
        Systemd(node.host).start("nvsm")
    with pytest.raises(ReadOnlyViolation):
        Systemd(Host(node.root, read_only=True)).daemon_reload()
    assert systemd.calls(node.root) == ["start nvsm.service"]
