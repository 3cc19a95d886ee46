"""CPU partitions against a real kernel and systemd. The molecule scenario covers containers and a reboot."""

import json
import shlex

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle

HANDLE = f"""
import json, sys
sys.path.insert(0, {bundle.INSTALLED_AGENT!r})
from farfleet_agent import agent
from farfleet_agent.core.steps import Policy
options = json.load(sys.stdin)
print(json.dumps(agent.handle(agent.Request("cpusets", options, Policy.from_json(options)), check_mode=False)))
"""
# bpf(BPF_PROG_QUERY) for BPF_CGROUP_DEVICE: the ids of the programs that hold a cgroup's device rules.
DEVICE_RULES = """
import ctypes, os, struct
ids, cgroup = (ctypes.c_uint32 * 8)(), os.open("/sys/fs/cgroup/system.slice/pinned.service", os.O_RDONLY)
query = ctypes.create_string_buffer(struct.pack("IIIIQI", cgroup, 6, 0, 0, ctypes.addressof(ids), 8), 64)
assert ctypes.CDLL(None).syscall(321, 16, query, 32) == 0 and ids[0]
print(list(ids))
"""
A, B = {"name": "a", "cpus": "6-7"}, {"name": "b", "cpus": "2-3", "isolation": "isolated"}


@pytest.fixture
def cpuset(guest):
    """Call the agent that the module leaves behind: Ansible is slow on an emulated CPU."""
    assert not guest.module("cpuset", state="absent")["failed"]

    def converge(*partitions, **options):
        request = json.dumps({"partitions": partitions, **options}).encode()
        return json.loads(guest.run(shlex.join(["python3", "-IS", "-c", HANDLE]), stdin=request).stdout)

    yield converge
    guest.run("systemctl stop pinned member", check=False)
    converge(state="absent")
    assert guest.run("find /etc /sys/fs/cgroup -name 'farfleet_*'").stdout == ""


def _partition(guest, name):
    folder = f"/sys/fs/cgroup/farfleet_{name}.slice"
    return guest.run(f"cat {folder}/cpuset.cpus.partition {folder}/cpuset.cpus.effective").stdout.splitlines()


def _affinity(guest, unit):
    return guest.run(f"grep Cpus_allowed_list /proc/$(systemctl show -P MainPID {unit})/status").stdout.split()[1]


def test_partitions_on_a_real_kernel(guest, cpuset):
    def device_rules():
        return guest.run(shlex.join(["python3", "-S", "-c", DEVICE_RULES])).stdout

    guest.run("systemd-run --unit=pinned --service-type=exec -p CPUAffinity=5-6 -p DevicePolicy=closed sleep 1h")
    rules = device_rules()
    refusal = cpuset(A, B)["msg"]
    assert "from under pinned work" in refusal and "would reset the affinity of pid" in refusal
    assert cpuset(A, B, allow=["drain"])["system_cpus"] == "0-1,4-5"
    assert (_partition(guest, "a"), _partition(guest, "b")) == (["root", "6-7"], ["isolated", "2-3"])
    # The guest has Linux 6.1, so the pin is lost, as the refusal said.
    assert _affinity(guest, "pinned") == "0-1,4-5"
    # Applying a unit's device rules again is how a reload takes GPUs away. Making partitions does not.
    assert device_rules() == rules
    guest.run("systemctl daemon-reload")
    assert device_rules() != rules

    guest.run("systemctl stop pinned; systemctl restart farfleet_a.slice")
    guest.run("timeout 60 sh -c 'until systemctl is-active farfleet_a.service; do sleep 1; done'")
    assert (_partition(guest, "a"), _partition(guest, "b")) == (["root", "6-7"], ["isolated", "2-3"])

    guest.run("cd /sys/fs/cgroup; mkdir rival; echo 7 > rival/cpuset.cpus")
    refusal = cpuset(A, B)
    guest.run("rmdir /sys/fs/cgroup/rival")
    assert "the cgroup rival claims CPUs 7" in refusal["msg"]
    assert _partition(guest, "a")[0].startswith("root invalid")
    assert cpuset(A, B)["changed"] and _partition(guest, "a") == ["root", "6-7"]

    guest.run("systemd-run --unit=member --service-type=exec --slice=farfleet_a.slice sleep 1h")
    assert not cpuset({**A, "cpus": B["cpus"]}, {**B, "cpus": A["cpus"]}, allow=["drain"]).get("failed")
    assert (_partition(guest, "a"), _partition(guest, "b")) == (["root", "2-3"], ["isolated", "6-7"])
    assert _affinity(guest, "member") == "2-3"

    assert not cpuset(state="absent", allow=["drain"]).get("failed")
    assert _affinity(guest, "member") == _affinity(guest, "ssh") == "0-7"
