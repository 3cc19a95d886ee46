def test_etc_is_as_it_was(host):
    # systemd makes a stamp and an empty folder by itself.
    differences = host.run("diff --recursive --no-dereference --exclude .updated /root/evidence/etc /etc").stdout

    assert differences.replace("Only in /etc/systemd: system.control\n", "") == ""
    assert host.check_output("find /etc /run/systemd -name '*farfleet*'") == ""


def test_docker_is_back_to_runc(docker_info):
    assert docker_info["DefaultRuntime"] == "runc"
    assert "nvidia" not in docker_info["Runtimes"]


def test_every_cpu_is_open_to_everyone_again(host):
    assert host.check_output("find /sys/fs/cgroup -name 'farfleet_*'") == ""
    assert host.check_output("grep Cpus_allowed_list /proc/1/status").split()[1] == "0-7"
    assert host.check_output("docker run --rm busybox grep Cpus_allowed_list /proc/self/status").split()[1] == "0-7"


def test_the_gpus_are_whole_and_no_record_is_left(host, devices):
    assert "GPU 1" in devices and "MIG" not in devices
    assert not host.file("/var/run/cdi/nvidia.yaml").exists
    assert host.check_output("find /var/lib/farfleet -maxdepth 1 -name '*.json'") == ""


def test_the_listed_service_that_was_not_running_was_not_started(host):
    assert not host.service("monitor").is_running
