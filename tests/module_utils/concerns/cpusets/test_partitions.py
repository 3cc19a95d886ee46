import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.hardware.cpu import cpulist, facts
from farfleet.simulator import cgroups, systemd
from tests.support.cpusets import CpusetNode

EVERY_CPU = set(range(16))
INFERENCE = {"name": "inference", "cpus": "6-7,14-15"}
TRAINING = {"name": "training", "cores": 2, "near_gpu": 0}


def cpus_by_name(result):
    return {partition["name"]: partition["cpus"] for partition in result["partitions"]}


def test_each_isolation_is_what_the_kernel_grants(node):
    result = node.settle(
        INFERENCE, {**TRAINING, "isolation": "isolated"}, {"name": "odd-jobs", "cpus": "0,4", "isolation": "shared"}
    )
    assert node.state("inference") == ("root", {6, 7, 14, 15})
    assert node.state("training") == ("isolated", {2, 3, 10, 11})
    assert node.state("odd_jobs") == ("member", {0, 4})
    assert node.state() == ("member", {0, 1, 4, 5, 8, 9, 12, 13})
    assert [partition["memory_nodes"] for partition in result["partitions"]] == ["1", "0", "0-1"]
    assert result["partitions"][2]["usage"]["docker"] == "--cgroup-parent=farfleet_odd_jobs.slice"
    assert (result["system_cpus"], result["persistent"], result["kubelet"]) == ("0-1,4-5,8-9,12-13", True, None)


def test_check_mode_predicts_the_run_and_changes_nothing(node):
    before = node.snapshot()
    previewed = node.converge(INFERENCE, TRAINING, check=True)
    assert node.snapshot() == before and systemd.calls(node.root) == []
    assert previewed["diff"]["after"]["partitions"]["farfleet_inference.slice"]["cpus"] == "6-7,14-15"
    assert node.converge(INFERENCE, TRAINING) == previewed


def test_systemd_is_never_reloaded_and_an_unchanged_run_calls_nothing(node):
    systemd.add_gpu_container(node.root, 900)
    node.settle(INFERENCE)
    calls = systemd.calls(node.root, queries=True)
    node.settle({**INFERENCE, "cpus": "15, 14, 6-7"})
    assert systemd.calls(node.root, queries=True) == calls
    node.settle({**INFERENCE, "cpus": "5-6", "isolation": "isolated"})
    node.settle(state="absent")
    assert "daemon-reload" not in systemd.calls(node.root)


def test_a_partition_outlasts_reload_restart_and_reboot(node):
    node.settle(INFERENCE, TRAINING)
    for upset in (["daemon-reload"], ["restart", "farfleet_inference.slice"]):
        node.systemctl(*upset)
        assert node.state("inference") == ("root", {6, 7, 14, 15})
    node.simulated.configure(driver="not_loaded")
    assert node.reboot() == []
    assert (node.state("inference"), node.state("training")) == (("root", {6, 7, 14, 15}), ("root", {2, 3, 10, 11}))


def test_an_offline_cpu_costs_only_its_own_partition_at_boot(node):
    node.settle(INFERENCE, TRAINING)
    node.write("/sys/devices/system/cpu/online", "0-14\n")
    (error,) = node.reboot()
    assert "partition inference: CPUs 15 are offline" in error
    assert (node.state("inference"), node.state("training")) == (None, ("root", {2, 3, 10, 11}))


def test_absent_leaves_the_node_as_it_was(node):
    before = node.snapshot()
    node.settle(INFERENCE, TRAINING)
    assert cpus_by_name(node.settle({"name": "inference"}, state="absent")) == {"training": "2-3,10-11"}
    assert node.state("inference") is None
    assert not node.settle(state="absent")["persistent"]
    assert node.snapshot() == before


def test_counted_cores_stay_while_others_come_and_go(node):
    first = cpus_by_name(node.settle(INFERENCE, {"name": "a", "cores": 3}, {"name": "b", "cores": 1}))
    second = cpus_by_name(node.settle({"name": "c", "cores": 2}, {"name": "b", "cores": 1}))
    assert second["b"] == first["b"] == "5,13"
    node.simulated.path("/var/lib/farfleet/cpusets.json").unlink()
    assert cpus_by_name(node.settle({"name": "b", "cores": 1})) == {"b": "5,13"}


def test_near_gpu_names_a_lost_card(node):
    node.simulated.lose(0)
    message = node.refused(TRAINING)["msg"]
    assert message.startswith("partition training: near_gpu: GPU 0: ") and "`cpus` and no `near_gpu`" in message


def test_near_gpu_takes_any_name_of_a_card(node):
    for name in (1, "1", node.simulated.gpu_uuid(1), node.simulated.pci_address(1).upper()):
        assert cpus_by_name(node.converge({**TRAINING, "near_gpu": name}, check=True)) == {"training": "6-7,14-15"}


def test_a_gpus_own_memory_stays_in_reach_before_and_after_it_comes_online(node):
    node.write("/sys/devices/system/node/node2/cpulist", "\n")
    assert node.settle(INFERENCE)["partitions"][0]["memory_nodes"] == "1-2"
    node.write("/sys/devices/system/node/has_memory", "0-2\n")
    node.systemctl("daemon-reload")
    assert node.simulated.path("/sys/fs/cgroup/farfleet_inference.slice/cpuset.mems.effective").read_text() == "1-2\n"
    assert not node.converge(INFERENCE)["changed"]


def test_unknown_locality_and_split_cores_are_warned_of(node):
    node.write(f"/sys/bus/pci/devices/{node.simulated.pci_address(0)}/numa_node", "-1\n")
    split, unknown = node.settle({"name": "half", "cpus": "7"}, TRAINING)["warnings"]
    assert "shares physical cores with CPUs 15" in split
    assert "`near_gpu` is ignored" in unknown


@pytest.mark.parametrize(
    ("partitions", "message"),
    [
        ([{"name": "a", "cpus": "14-17"}], "partition a: CPUs 16-17 are offline or do not exist"),
        ([{"name": "a", "cpus": "2-5"}, {"name": "b", "cpus": "5"}], "partition b: it overlaps partition a on CPUs 5"),
        ([{"name": "a", "cores": 9}], "asks for 9 whole cores, and only 8 are available"),
        ([{"name": "a", "cores": 5, "near_gpu": 1}], "5 whole cores near GPU 1, and only 4 are available"),
        ([{"name": "a", "cores": 8}], "leaves the system no CPU"),
        ([{"name": "a", "cpus": "0-7"}, {"name": "b", "cpus": "8-15"}], "leaves the system no CPU"),
        ([{"name": "a", "cores": 1, "near_gpu": 5}], "partition a: near_gpu: this node has no GPU 5"),
        ([{"name": "a", "cpus": "3-4", "near_gpu": 0}], "CPUs 4 are not near GPU 0"),
        ([TRAINING, {"name": "a", "cpus": "3"}], "overlaps partition training, which already has CPUs 2-3,10-11"),
    ],
)
def test_bad_input_changes_nothing(node, partitions, message):
    node.settle(TRAINING)
    result = node.refused(*partitions)
    assert message in result["msg"]
    assert result["error"]["kind"] == "invalid_input" and result["error"]["remedy"]


def test_cpus_isolated_at_boot_fit_only_an_isolated_partition(node):
    node.write("/sys/devices/system/cpu/isolated", "6-7,14-15\n")
    assert "isolcpus=" in node.refused(INFERENCE)["msg"]
    assert cpus_by_name(node.settle({"name": "a", "cores": 2, "near_gpu": 1})) == {"a": "4-5,12-13"}
    node.settle({**INFERENCE, "isolation": "isolated"})


def test_cgroup_v1_is_refused_and_absent_has_nothing_to_do_there(node):
    shutil.rmtree(node.simulated.path("/sys/fs/cgroup"))
    node.write("/sys/fs/cgroup/cpuset/cpuset.cpus", "0-15\n")
    result = node.refused(INFERENCE)
    assert "cgroup v1" in result["msg"] and result["error"]["kind"] == "unsupported"
    assert node.settle(state="absent")["changed"] is False


def test_a_node_without_the_controller_or_systemd_is_refused(node):
    shutil.rmtree(node.simulated.path("/run/systemd"))
    node.simulated.remove_program("systemctl")
    assert "this node does not run systemd. Boot it" in node.refused(INFERENCE)["msg"]
    assert "CPUs 900 are offline" in node.refused({"name": "far", "cpus": "900-900"})["msg"]
    node.simulated.path("/sys/devices/system/cpu/online").unlink()
    assert "the kernel lists no CPU here. Mount sysfs" in node.refused(INFERENCE)["msg"]
    node.write("/sys/fs/cgroup/cgroup.controllers", "cpu memory\n")
    assert "no cpuset controller" in node.refused(INFERENCE)["msg"]


def test_an_overlapping_sibling_is_named_and_the_partition_heals_once_it_is_gone(node):
    node.settle(INFERENCE)
    node.systemctl("set-property", "system.slice", "AllowedCPUs=0-6")
    assert "invalid" in node.state("inference")[0]
    assert "`systemctl set-property system.slice AllowedCPUs=0-5`" in node.refused(INFERENCE)["msg"]
    node.systemctl("set-property", "system.slice", "AllowedCPUs=0-5")
    assert not facts.describe(Host.local(read_only=True))["partitions"][0]["in_effect"]
    assert "root invalid" in node.settle(INFERENCE)["steps"][0]["summary"]
    assert node.state("inference") == ("root", {6, 7, 14, 15})


def test_counted_cores_avoid_what_another_cgroup_claims(node):
    node.systemctl("set-property", "system.slice", "AllowedCPUs=3-7")
    assert cpus_by_name(node.settle(TRAINING)) == {"training": "1-2,9-10"}


@pytest.mark.parametrize(
    "lost",
    [
        "/etc/systemd/system/farfleet_inference.slice",
        "/etc/systemd/system/farfleet_inference.service",
        "/etc/systemd/system.control/farfleet_inference.slice.d/50-AllowedCPUs.conf",
        "/etc/farfleet/cpusets/farfleet_inference.env",
        "/etc/systemd/system/farfleet-boot.service",
        "/var/lib/farfleet/cpusets.json",
    ],
)
def test_missing_persistence_is_drift_that_is_mended_under_running_work(node, lost):
    node.settle(INFERENCE)
    cgroups.run_process(node.root, 41, "serve", cgroup="farfleet_inference.slice")
    before = node.snapshot()
    node.simulated.path(lost).unlink()
    assert node.settle(INFERENCE)["changed"]
    assert node.snapshot() == before


@pytest.mark.parametrize(
    ("verb", "unit"), [("set-property", "b.slice"), ("start", "c.slice"), ("restart", "a.service"), ("stop", "d.slice")]
)
def test_a_failure_restores_the_partitions_and_what_boot_would_restore(node, verb, unit):
    node.settle({"name": "a", "cpus": "1"}, {"name": "b", "cpus": "2"}, {"name": "d", "cpus": "4"})
    before = node.snapshot()
    systemd.fail(node.root, verb, f"farfleet_{unit}", times=1)
    result = node.converge({"name": "a", "cpus": "2"}, {"name": "b", "cpus": "1"}, {"name": "c", "cpus": "3-4"})
    assert result["failed"] and result["restored"]
    assert node.snapshot() == before


def test_a_partition_that_the_kernel_takes_and_then_rejects_is_a_failure(node, monkeypatch):
    def claim_meanwhile(root, unit, assignments, really=cgroups.set_property):
        really(root, "system.slice", ["AllowedCPUs=0-15"])
        really(root, unit, assignments)

    monkeypatch.setattr(cgroups, "set_property", claim_meanwhile)
    result = node.converge(INFERENCE)
    assert "`root invalid (Cpu list in cpuset.cpus not exclusive)`" in result["msg"]
    assert result["restored"] and node.state("inference") is None


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_after_a_kill_at_any_point_the_next_run_converges_and_boot_restores_a_verified_layout(node, monkeypatch):
    earlier = [{"name": "a", "cpus": "1"}, {"name": "b", "cpus": "2"}, {"name": "d", "cpus": "4"}]
    later = [{"name": "a", "cpus": "2"}, {"name": "b", "cpus": "1"}, {"name": "c", "cpus": "4"}]
    one, two, four = (("root", {cpu}) for cpu in (1, 2, 4))
    changes_left = [-1]

    def die_in_time(host):
        changes_left[0] -= 1
        if changes_left[0] == 0:
            raise Killed

    monkeypatch.setattr(Host, "require_writable", die_in_time)
    for changes in range(2, 100):
        node.settle(*earlier)
        changes_left[0] = changes
        try:
            node.converge(*later)
        except Killed:
            if changes % 2:
                verified = node.state("c") == ("root", {4})
                assert node.reboot() == []
                booted = [node.state(name) for name in "abcd"]
                assert booted == [one, two, None, four] or (verified and booted == [two, one, four, None])
        else:
            break
        node.settle(*later)
        assert [node.state(name) for name in "abcd"] == [two, one, four, None]
    assert 20 < changes < 99


@st.composite
def declarations(draw):
    owners = draw(st.lists(st.sampled_from("abc-"), min_size=5, max_size=5))
    return [
        {
            "name": name,
            "cpus": ",".join(str(cpu) for cpu, owner in enumerate(owners, 1) if owner == name),
            "isolation": draw(st.sampled_from(["shared", "exclusive", "isolated"])),
        }
        for name in sorted(set(owners) - {"-"})
    ]


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(declarations(), min_size=2, max_size=3), st.booleans())
def test_any_declaration_can_follow_any_other(tmp_path_factory, history, busy):
    modes = {"shared": "member", "exclusive": "root", "isolated": "isolated"}
    with pytest.MonkeyPatch.context() as patch, CpusetNode.running(tmp_path_factory.mktemp("node"), patch) as node:
        for partitions in history:
            node.settle(*partitions, allow=["drain"])
            for each in partitions:
                assert node.state(each["name"]) == (modes[each["isolation"]], cpulist.parse(each["cpus"]))
            taken = ",".join(each["cpus"] for each in partitions if each["isolation"] != "shared")
            assert node.state()[1] == EVERY_CPU - cpulist.parse(taken)
            if busy and node.state("a"):
                cgroups.run_process(node.root, 41, "serve", cgroup="farfleet_a.slice")


def test_facts_describe_the_cpus_and_find_a_partition_for_work(node):
    node.settle(INFERENCE)
    host = Host.local(read_only=True)
    described = facts.describe(host)
    assert described["numa_nodes"] == [{"id": 0, "cpus": "0-3,8-11"}, {"id": 1, "cpus": "4-7,12-15"}]
    assert (described["cores"], described["threads_per_core"], described["system_cpus"]) == (8, 2, "0-5,8-13")
    assert facts.partition_named(host, "inference").cpus == {6, 7, 14, 15}
    with pytest.raises(InvalidInput, match="recorded partitions: inference"):
        facts.partition_named(host, "training")


def test_a_damaged_record_is_named(node):
    node.write("/var/lib/farfleet/cpusets.json", json.dumps({"version": 1, "partitions": [{"name": "a"}]}))
    assert node.refused(INFERENCE)["error"]["where"] == "/var/lib/farfleet/cpusets.json"
