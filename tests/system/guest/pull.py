"""The pull timer under the real systemd. The guest has no Git or Ansible, so two scripts take their places."""

import time

_GIT = "#!/bin/sh\nprintf 'abc123\\tHEAD\\n'\n"
_ANSIBLE_PULL = '#!/bin/sh\necho "$HOME $*" >> /run/pulls\n'


def _count_pulls(guest, at_least):
    deadline = time.monotonic() + 300
    while len(pulls := guest.run("cat /run/pulls", check=False).stdout.splitlines()) < at_least:
        assert time.monotonic() < deadline, guest.run("journalctl -u farfleet-pull").stdout
        time.sleep(2)
    return pulls


def test_the_pull_timer_fires_again_and_again_and_takes_new_timing(guest):
    guest.write("/usr/bin/git", _GIT, mode=0o755)
    guest.write("/usr/bin/ansible-pull", _ANSIBLE_PULL, mode=0o755)
    try:
        installed = guest.module("pull", repository="/srv/fleet", interval=10, jitter=1)
        assert "daemon_reload" not in [step["action"] for step in installed["steps"]]
        assert _count_pulls(guest, 2)[1].startswith("/root --url=/srv/fleet --checkout=abc123 ")

        slowed = guest.module("pull", repository="/srv/fleet", interval=7200, jitter=600)
        assert slowed["last_pull"]["applied"] == "abc123"
        shown = guest.run("systemctl show -p TimersMonotonic -p RandomizedDelayUSec farfleet-pull.timer").stdout
        assert ("OnUnitInactiveUSec=2h" in shown, "RandomizedDelayUSec=10min" in shown) == (True, True)
    finally:
        removed = guest.module("pull", state="absent")
        guest.run("rm -f /usr/bin/git /usr/bin/ansible-pull /run/pulls")
    assert not removed["failed"]
    assert "farfleet-pull" not in guest.run("systemctl list-timers").stdout
