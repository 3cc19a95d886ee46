"""Paused services, exposed containers, the boot unit's text and a reboot for a mode, against real systemd."""

import json
import shlex

from ansible_collections.farfleet.node.plugins.module_utils.system.boot_unit import unit_text
from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle
from tests.support.guest import NODE_PYTHON

EXPORTER = "[Service]\nExecStart=sleep infinity\n"


def test_real_systemd_resumes_a_service_after_the_run_is_killed(guest):
    guest.write("/run/systemd/system/exporter.service", EXPORTER)
    earlier = guest.run("systemctl start exporter; systemctl show --value --property MainPID exporter").stdout
    guest.simulated("node.inject('KILL', call='CreateGpuInstance')")
    try:
        layout = [{"devices": [0], "profiles": {"3g.40gb": 2}}]
        assert guest.module("mig", gpus=layout, pause_services=["exporter"])["failed"]
        assert guest.simulated("node.calls()[-1].result") == "KILLED"

        guest.run("timeout 120 sh -c 'while test -e /run/farfleet/paused.json; do sleep 1; done'")
        assert guest.run("systemctl show --value --property MainPID exporter").stdout not in (earlier, "0\n")
    finally:
        assert not guest.module("mig", state="absent")["failed"]
        guest.run("systemctl stop exporter; rm /run/systemd/system/exporter.service")


def test_a_container_is_exposed_unless_systemd_knows_of_its_gpu(guest):
    guest.module("cpuset", state="absent")  # For the agent.
    guest.run("mknod /dev/nvidiactl c 195 255 && ln -s ../nvidiactl /dev/char/195:255")
    try:
        run = "docker run --detach --stop-signal KILL --name {0} {1} busybox sleep 86400"
        hooked = guest.run(run.format("hooked", "")).stdout[:12]
        guest.run("mknod /proc/$(docker inspect --format '{{.State.Pid}}' hooked)/root/dev/nvidiactl c 195 255")
        guest.run(f"{run.format('declared', '--device /dev/nvidiactl')}; {run.format('all', '--privileged')}")
        code = f"""if True:
            import json, sys; sys.path.insert(0, {bundle.INSTALLED_AGENT!r})
            from farfleet_agent.core import host
            from farfleet_agent.system import systemd
            print(json.dumps(systemd.Systemd(host.Host.local(read_only=True)).exposed_containers()))"""

        exposed = json.loads(guest.run(shlex.join([NODE_PYTHON, "-c", code])).stdout)

        assert guest.run("docker ps --quiet | wc -l").stdout == "3\n"
        assert [name.split()[1] for name in exposed] == [hooked]
    finally:
        guest.run("docker rm --force hooked declared all; rm /dev/nvidiactl /dev/char/195:255")


def test_real_systemd_reads_the_boot_units_command_as_it_was_given(guest):
    program, argument = "/opt/odd/50%h $HOME é;/python", "a\"b\\c %h ${HOME} 'd"
    guest.write(program, '#!/bin/sh\nprintf %s "$1" > /opt/odd/given\n', mode=0o755)
    guest.write("/run/systemd/system/odd.service", unit_text([program, argument]))
    try:
        assert guest.run("systemctl start odd && cat /opt/odd/given").stdout == argument
    finally:
        guest.run("systemctl stop odd; rm -r /opt/odd /run/systemd/system/odd.service")


def test_a_passed_through_card_gets_its_mode_by_one_real_reboot(guest):
    boots = guest.simulated("node.boots")
    guest.simulated("node.configure(virtualization='passthrough')")
    try:
        result = guest.module("mig", gpus=[{"devices": [1], "profiles": {"3g.20gb": 2}}], allow=["reboot"])

        assert not result["failed"] and result["rebooted"], result
        assert guest.simulated("[node.layout(1), node.boots]") == [["3g.20gb@0", "3g.20gb@4"], boots + 1]
    finally:
        guest.simulated("node.configure(virtualization='none')")
        assert not guest.module("mig", state="absent")["failed"]
        guest.run("systemctl is-system-running --wait", check=False)
