import pytest

from farfleet.simulator import cgroups, systemd

INFERENCE = {"name": "inference", "cpus": "6-7,14-15"}


@pytest.fixture
def busy(node):
    node.settle(INFERENCE)
    cgroups.run_process(node.root, 41, "serve", cgroup="farfleet_inference.slice/docker-1.scope")
    return node


@pytest.mark.parametrize(
    ("change", "harm"),
    [
        ({"cpus": "7,15"}, "pid 41 (serve) would lose CPUs 6,14"),
        ({"cpus": "1,9"}, "pid 41 (serve) would lose CPUs 6-7,14-15"),
        ({"isolation": "shared"}, "pid 41 (serve) would go from exclusive to shared CPUs"),
    ],
)
def test_taking_from_a_busy_partition_needs_a_drain(busy, change, harm):
    result = busy.refused({**INFERENCE, **change})
    assert harm in result["msg"] and "add drain" in result["msg"]
    busy.settle({**INFERENCE, **change}, allow=["drain"])
    assert busy.simulated.path("/proc/41").exists()


def test_a_busy_partition_grows_unasked_and_stays_exclusive_throughout(busy):
    earlier = len(systemd.calls(busy.root))
    busy.settle({**INFERENCE, "cpus": "5-7,13-15"})
    assert systemd.calls(busy.root)[earlier:] == ["set-property farfleet_inference.slice"]
    assert busy.state("inference") == ("root", {5, 6, 7, 13, 14, 15})


def test_work_in_a_removed_partition_is_widened_and_never_killed(busy):
    assert "still holds pid 41 (serve)" in busy.refused(state="absent")["msg"]
    (warning,) = busy.settle(state="absent", allow=["drain"])["warnings"]
    assert "The slice stays, on CPUs 0-15" in warning and "pid 41" in warning
    assert busy.state("inference") == ("member", set(range(16)))

    busy.settle({**INFERENCE, "name": "next"})
    assert busy.state("next") == ("root", {6, 7, 14, 15})
    assert busy.state("inference")[1] == busy.state()[1]

    cgroups.end_process(busy.root, 41)
    assert busy.settle(state="absent")["warnings"] == []
    assert busy.state("inference") is None


def test_work_that_starts_just_before_a_removal_is_not_killed(node, monkeypatch):
    def start_meanwhile(root, verb, unit, really=cgroups.on_systemctl):
        cgroups.run_process(root, 41, "serve", cgroup="farfleet_inference.slice")
        really(root, verb, unit)

    node.settle(INFERENCE)
    monkeypatch.setattr(cgroups, "on_systemctl", start_meanwhile)
    assert "a process has just started in this slice" in node.converge(state="absent")["msg"]
    assert node.simulated.path("/proc/41").exists()
    assert node.state("inference") == ("root", {6, 7, 14, 15})


def test_taking_cpus_from_pinned_work_needs_a_drain(node):
    cgroups.run_process(node.root, 50, "sshd")
    cgroups.run_process(node.root, 51, "elsewhere", pinned_to=[0, 1])
    cgroups.run_process(node.root, 52, "dpdk", pinned_to=[5, 6])
    node.write("/proc/53/status", "Name:\tksoftirqd/6\nCpus_allowed_list:\t6\n")
    assert "pinned work: pid 52 (dpdk) on CPUs 5-6. " in node.refused(INFERENCE)["msg"]
    node.settle({**INFERENCE, "isolation": "shared"})
    node.settle(INFERENCE, allow=["drain"])


def test_one_pinned_thread_counts_and_an_affinity_inherited_from_systemd_does_not(node):
    cgroups.run_process(node.root, 1, "systemd", cgroup="init.scope", pinned_to=range(8))
    cgroups.run_process(node.root, 60, "worker", pinned_to=range(8))
    assert not node.converge(INFERENCE, check=True).get("failed")
    for thread, cpus in ((60, "0-7"), (61, "7")):
        node.write(f"/proc/60/task/{thread}/status", f"VmSize:\t1 kB\nCpus_allowed_list:\t{cpus}\n")
    assert "pid 60 (worker) on CPUs 7" in node.refused(INFERENCE)["msg"]


def test_a_cgroup_that_stays_confined_after_a_removal_is_named(node):
    node.systemctl("set-property", "system.slice", "AllowedCPUs=0-5")
    node.settle(INFERENCE)
    (warning,) = node.settle(state="absent")["warnings"]
    assert warning.startswith("the cgroup system.slice has a CPU limit of its own") and "set it to 0-7,14-15" in warning


@pytest.mark.parametrize(("release", "harmed"), [("6.1.0-59-cloud-amd64", True), ("6.12.4", False)])
def test_an_old_kernel_unpins_work_far_from_a_partition_that_comes_or_goes(node, release, harmed):
    def previewed(*partitions):
        return node.converge(*partitions, check=True).get("msg", "")

    node.write("/proc/sys/kernel/osrelease", f"{release}\n")
    cgroups.run_process(node.root, 51, "taskset", pinned_to=[1])
    cgroups.run_process(node.root, 52, "container", cgroup="system.slice/docker-1.scope", pinned_to=[2])
    node.write("/sys/fs/cgroup/system.slice/docker-1.scope/cpuset.cpus.effective", "2\n")
    reset = "would reset the affinity of pid 51 (taskset) on CPUs 1. "
    assert (reset in previewed(INFERENCE)) == harmed
    assert previewed({**INFERENCE, "isolation": "shared"}) == ""
    node.settle(INFERENCE, allow=["drain"])
    assert (reset in previewed()) == harmed
    cgroups.end_process(node.root, 51)
    cgroups.run_process(node.root, 53, "member", cgroup="farfleet_inference.slice", pinned_to=[6])
    assert ("affinity of pid 53" in previewed({**INFERENCE, "cpus": "5-7,13-15"})) == harmed
