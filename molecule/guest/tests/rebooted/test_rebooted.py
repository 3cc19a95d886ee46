import re


def moment(host, unit, event):
    return int(host.check_output("systemctl show --value --property %s %s", f"{event}TimestampMonotonic", unit))


def test_the_boot_unit_succeeded_and_so_did_every_other(host):
    assert host.service("farfleet-boot").is_running, host.check_output("journalctl --boot --unit farfleet-boot")
    assert host.check_output("systemctl list-units --failed --no-legend") == ""


def test_the_engines_waited_for_it_and_ssh_did_not(host):
    restored = moment(host, "farfleet-boot", "ActiveEnter")

    assert moment(host, "containerd", "InactiveExit") >= restored
    assert moment(host, "docker", "InactiveExit") >= restored
    assert 0 < moment(host, "ssh", "InactiveExit") < restored


def test_kubelet_found_partitions_devices_and_specification_in_place(host, devices):
    found = host.file("/root/evidence/kubelet").content_string

    assert found.splitlines()[:2] == ["root", "isolated"]
    assert devices in found
    assert set(re.findall(r"MIG-[0-9a-f-]+", found.replace(devices, ""))) == set(re.findall(r"MIG-[0-9a-f-]+", devices))
