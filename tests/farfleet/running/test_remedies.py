"""A remedy on the command line names flags and `sudo`, never a playbook's options."""

import re
import sys

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import loop
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import nvml_writer
from farfleet.cli import plan
from farfleet.cli.main import main
from tests.support.commands import farfleet, manifest

PLAYBOOKS_WORDS = r"become|`allow`|farfleet_\w+|pause_services|\w+_timeout|state: absent|`devices`"
TWO_HALVES = {"gpus": [{"devices": [0], "profiles": {"2g.12gb": 2}}]}


def declare(node):
    with node.activate():
        return agent.handle(Request("mig", TWO_HALVES), check_mode=False)


def held(node):
    node.hold(0)


def held_with_mig_on(node):
    node.set_layout(0, ["4g.24gb@0"])
    node.hold(0, channel=True)


@pytest.mark.parametrize(
    ("prepare", "remedy"),
    [
        (declare, "borrow it, because it belongs to mig. To opt in, add `--allow takeover` to the command."),
        (lambda node: node.configure(privileged=False), "run the command with `sudo`."),
        (lambda node: node.occupy(0), "Let that work finish, or name another GPU. Nothing was changed."),
        (lambda node: node.load_module("nvidia_drm"), "This command never reboots the node."),
        (lambda node: node.configure(driver="no_library"), "add `--simulate A30:1`."),
        (lambda node: node.lose(0), "To go on without it, name only the other GPUs."),
        (held, "With `--allow gpu_reset`"),
        (held_with_mig_on, "Stop monitoring services"),
    ],
    ids=["owned", "no-root", "busy", "needs-reboot", "no-driver", "lost", "mode-pending", "instance-held"],
)
def test_a_refused_run_says_what_to_do_on_the_command_line(node, monkeypatch, prepare, remedy):
    monkeypatch.setattr(nvml_writer.Writer, "attempts", lambda _: iter([None]))
    monkeypatch.setattr(loop, "IN_USE_PATIENCE", 0)
    monkeypatch.setattr(loop, "RETRY_PAUSE", 0)
    prepare(node)
    text = farfleet("run", 0, manifest({"name": "a", "seconds": 1, "command": "true"}), fails=True).text
    assert remedy in text and not re.search(PLAYBOOKS_WORDS, text), text


def test_a_locked_node_is_not_met_with_a_timeout_to_raise(node, monkeypatch):
    lock = Host.lock
    monkeypatch.setattr(Host, "lock", lambda host, _, *path: lock(host, 0, *path))
    with Host(node.root, read_only=False).lock(0):
        text = farfleet("run", 0, manifest({"name": "a", "seconds": 1, "command": "true"}), fails=True).text
    assert text.endswith("Let it finish, and give the command again.")


def test_a_playbook_keeps_its_own_remedy_after_a_command(node):
    node.configure(privileged=False)
    farfleet("run", 0, manifest({"name": "a", "seconds": 1, "command": "true"}), fails=True)
    assert "`become: true`" in declare(node)["msg"]


def test_a_file_that_may_not_be_used_is_not_met_with_become(monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(plan, "read_manifest", refuse)
    monkeypatch.setattr(sys, "argv", ["farfleet", "plan", "tasks.yml", "--gpus", "A30"])
    with pytest.raises(SystemExit, match=r"tasks.yml: Permission denied. .* with `sudo`"):
        main()
