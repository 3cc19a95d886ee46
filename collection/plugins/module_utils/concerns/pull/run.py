"""`agent pull`, which the timer starts: runs ansible-pull on the branch's newest commit, and records how it went."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...core.errors import FarfleetError
from ...core.host import PROGRAM_UMASK, Host, make_folders
from ...core.origin import PULL, PULL_ORIGIN, Origin
from ...core.store import STATE_DIR, StateFile
from ...history.entries import Ending
from ...history.recording import Recorder

HOME = f"{STATE_DIR}/pull"
CHECKOUT = f"{HOME}/checkout"
SIGNERS = f"{HOME}/allowed_signers"
# Options are stored here, so that none is written into a unit file.
SETTINGS = StateFile("pull", mode=0o600)
LAST_PULL = StateFile("pull/last")
# Override how the inventory reaches this host: the service already runs on it, as root.
LOCAL_VARIABLES = {"ansible_connection": "local", "ansible_become": False}
LISTING_TIMEOUT = 120.0
SEE_JOURNAL = "`journalctl -u farfleet-pull` on the node has the details"


def main(arguments: Sequence[str]) -> int:
    host = Host.local(read_only=False)
    settings = SETTINGS.load(host)
    if not settings:
        raise FarfleetError("pull mode is not set up on this node", remedy="Declare `farfleet_pull` and run site.yml.")
    make_folders(host.path(HOME), 0o700)
    with host.lock(0, f"{HOME}/lock"):
        last, origin = LAST_PULL.load(host), Origin.unattended(PULL)
        if last.get("finished") is False:
            killed = replace(Origin.unattended(PULL), commit=last.get("commit"))
            Recorder.on_node(host, killed, PULL).note(Ending.CUT_OFF, "the pull did not finish", at=last.get("time"))
        record = {"commit": None, "applied": last.get("applied"), "time": int(time.time())}
        # This record remains if the service is killed, as when it times out.
        LAST_PULL.save(host, {**record, "error": None, "finished": False})
        os.environ.update(_environment(host, settings))
        try:
            record["commit"] = commit = _newest_commit(host, settings)
            LAST_PULL.save(host, {**record, "error": None, "finished": False})
            origin = replace(origin, commit=commit)
            os.environ[PULL_ORIGIN] = json.dumps(origin.to_json())
            _pull(host, settings, commit)
        except FarfleetError as error:
            Recorder.on_node(host, origin, PULL).note(Ending.FAILED, error.cause)
            LAST_PULL.save(host, {**record, "error": error.cause, "finished": True})
            raise
        LAST_PULL.save(host, {**record, "applied": commit, "error": None, "finished": True})
    return 0


def _environment(host: Host, settings: Mapping[str, Any]) -> dict[str, str]:
    host.write(SIGNERS, "".join(f'* namespaces="git" {key.strip()}\n' for key in settings["signers"]))
    environment = {
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "gpg.ssh.allowedSignersFile",
        "GIT_CONFIG_VALUE_0": str(host.path(SIGNERS)),
        # Ansible refuses to start in the C locale, which a service may have.
        "LC_ALL": "C.UTF-8",
    }
    if "key_file" in settings:
        key = str(host.path(settings["key_file"]))
        environment["GIT_SSH_COMMAND"] = shlex.join(["ssh", "-i", key, "-o", "IdentitiesOnly=yes"])
    return environment


def _newest_commit(host: Host, settings: Mapping[str, Any]) -> str:
    """Resolve the branch here: given its name, ansible-pull could verify a tag of that name instead."""
    reference = f"refs/heads/{settings['branch']}" if "branch" in settings else "HEAD"
    listing = host.query(["git", "ls-remote", "--", settings["repository"], reference], timeout=LISTING_TIMEOUT)
    for commit, _, name in (line.partition("\t") for line in listing.stdout.splitlines()):
        if name == reference:
            return commit
    raise FarfleetError(f"{settings['repository']} has no {reference}", remedy="Correct `branch`.")


def _pull(host: Host, settings: Mapping[str, Any], commit: str) -> None:
    checkout = str(host.path(CHECKOUT))
    command = [settings["program"], f"--url={settings['repository']}"]
    command += [f"--checkout={commit}", f"--directory={checkout}"]
    command += ["--full", "--clean", "--diff", f"--limit={settings['host']}", "-e", json.dumps(LOCAL_VARIABLES)]
    command += ["--verify-commit"] if settings["require_signed"] else []
    command += [f"--inventory={settings['inventory']}"] if "inventory" in settings else []
    if "vault_password_file" in settings:
        command.append(f"--vault-password-file={host.path(settings['vault_password_file'])}")
    try:
        # Not in the checkout, whose ansible.cfg may be that of a commit that was rejected.
        done = subprocess.run(
            [*command, settings["playbook"]],
            cwd=host.path(HOME),
            stdin=subprocess.DEVNULL,
            umask=PROGRAM_UMASK,
            check=False,
        )
    except OSError as error:
        remedy = "Install farfleet on the node, name its ansible-pull in `farfleet_pull.program`, and run site.yml."
        raise FarfleetError(f"{settings['program']} cannot be run: {error.strerror}", remedy=remedy) from error
    if done.returncode == 0:
        return

    def git(*words: str) -> bool:
        return not host.query(["git", "-C", checkout, *words, commit], check=False).returncode

    if not git("cat-file", "-e"):
        remedy = "Check that the node can clone `farfleet_pull.repository`, and that its disk has room."
        raise FarfleetError(f"commit {commit:.12} could not be fetched; {SEE_JOURNAL}", remedy=remedy)
    if settings["require_signed"] and not git("verify-commit"):
        remedy = "Push a signed commit, or add the signer's key to `farfleet_pull.signers` and run site.yml."
        raise FarfleetError(f"commit {commit:.12} is not signed with a key that this node accepts", remedy=remedy)
    remedy = "Follow the playbook's own error there. The next pull tries again."
    raise FarfleetError(f"the playbook failed at commit {commit:.12}; {SEE_JOURNAL}", remedy=remedy)
