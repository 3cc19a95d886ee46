"""What holds after the first run, after a reload of systemd and after a reboot."""

import re

import pytest

INFERENCE = {6, 7}
# The guest's whole cores, other than that of inference.
CORES = [{0, 1}, {2, 3}, {4, 5}]


def cpus(text):
    ranges = (part.partition("-") for part in text.strip().split(","))
    return {cpu for first, _, last in ranges for cpu in range(int(first), int(last or first) + 1)}


def cpuset(host, partition, name):
    return host.check_output("cat %s", f"/sys/fs/cgroup/farfleet_{partition}.slice/cpuset.{name}")


@pytest.fixture(scope="module")
def training(host):
    return cpus(cpuset(host, "training", "cpus.effective"))


def test_the_kernel_has_both_partitions(host, training):
    assert cpuset(host, "inference", "cpus.partition") == "root"
    assert cpuset(host, "training", "cpus.partition") == "isolated"
    assert training in CORES
    assert cpuset(host, "training", "mems.effective") == str(min(training) // 4)


def test_a_container_in_a_partition_has_just_its_cpus_and_their_memory(host):
    script = "grep _allowed_list /proc/self/status; taskset -c 0 true || echo refused"
    inside = host.check_output("docker run --rm --cgroup-parent farfleet_inference.slice busybox sh -c %s", script)

    assert inside.split() == ["Cpus_allowed_list:", "6-7", "Mems_allowed_list:", "1", "refused"]


def test_no_process_outside_has_those_cpus(host, training):
    # Kernel threads, which have no program, stay bound to their CPUs.
    script = "for p in /proc/[0-9]*; do [ -e $p/exe ] && echo $p/status; done | xargs grep -hs Cpus_allowed_list; true"
    allowed = [cpus(line.split()[1]) for line in host.check_output(script).splitlines()]

    assert len(allowed) > 5
    assert set().union(*allowed) == set(range(8)) - INFERENCE - training


def test_a_process_outside_cannot_get_them(host, training):
    assert host.run("taskset -c 0 true").succeeded
    assert host.run("taskset -c 6,7 true").failed
    assert host.run(f"taskset -c {min(training)} true").failed
    asking = "systemd-run --quiet --pipe --property AllowedCPUs=6-7 grep Cpus_allowed_list /proc/self/status"
    assert not cpus(host.check_output(asking).split()[1]) & INFERENCE


def test_docker_defaults_to_nvidia_and_keeps_the_sites_settings(host, docker_info):
    assert docker_info["DefaultRuntime"] == "nvidia"
    assert docker_info["Runtimes"]["nvidia"]["path"].endswith("nvidia-container-runtime")
    assert host.file("/etc/docker/daemon.json").contains('"bridge": "none"')


def test_the_gpus_are_partitioned_and_cdi_lists_their_devices(host, devices):
    assert sorted(re.findall(r"MIG (\S+)", devices)) == ["1g.10gb", *["1g.5gb"] * 7, "2g.20gb", "3g.40gb"]
    specification = host.file("/var/run/cdi/nvidia.yaml").content_string
    assert set(re.findall(r"MIG-[0-9a-f-]+", specification)) == set(re.findall(r"MIG-[0-9a-f-]+", devices))


def test_the_boot_unit_is_enabled(host):
    assert host.service("farfleet-boot").is_enabled
