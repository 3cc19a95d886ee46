"""Runs the demo fleet's site.yml as a user would, and picks farfleet's summaries out of Ansible's output."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ..inventory.ansible_runs import ansible_command


@dataclass(frozen=True)
class SiteRun:
    status: int
    output: str
    warnings: str

    @property
    def plan(self) -> str:
        return self._section("Plan for ")

    @property
    def result(self) -> str:
        return self._section("Result for ")

    @property
    def changed(self) -> set[str]:
        return self._hosts_with("changed")

    @property
    def failed(self) -> set[str]:
        return self._hosts_with("(?:failed|unreachable)")

    def _section(self, title: str) -> str:
        sections = re.split(r"(?m)^(?:PLAY|TASK) .*\n", self.output)
        return next((each.strip("\n") for each in sections if f"\n{title}" in each), "")

    def _hosts_with(self, count: str) -> set[str]:
        """Return the hosts for which Ansible's recap has a count above 0."""
        return set(re.findall(rf"(?m)^(\S+) +: ok=.*\b{count}=[1-9]", self.output))


def run_site(folder: Path) -> SiteRun:
    # The user's settings are kept out: they may name a real inventory, a log or another copy of the collection.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    environment |= {
        "ANSIBLE_CONFIG": str(folder / "ansible.cfg"),
        "ANSIBLE_HOME": str(folder / ".nodes/ansible"),
        "ANSIBLE_REMOTE_TMP": str(folder / ".nodes/ansible/remote"),
        "ANSIBLE_NOCOWS": "true",
        # Ansible does not start in a locale that is not UTF-8, or not installed.
        "LC_ALL": "C.UTF-8",
    }
    done = subprocess.run(
        [*ansible_command("playbook"), "site.yml"],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    return SiteRun(done.returncode, done.stdout, done.stderr)
