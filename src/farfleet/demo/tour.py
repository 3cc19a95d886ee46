"""Plans, converges, pictures and converges again, on a copy of the example fleet."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Plan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import plan_file

from ..drawing.cards import SlicePicture
from ..drawing.report import plan_report
from ..inventory import ansible_command, node_info
from ..inventory_plan import plan_inventory
from .hardware import NODES

EXAMPLE = Path(__file__).parent / "fleet"
INVENTORY = ["inventory"]
CAVEAT = "The hardware is simulated, and the example's task times are illustrative. Ansible and farfleet are real."


def tour(folder: Path) -> None:
    console = Console(highlight=False)
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns(".nodes", "plans"), dirs_exist_ok=True)
    for name, create in NODES.items():
        create(folder / ".nodes" / name)
    console.print(CAVEAT)
    with chdir(folder), _own_ansible_settings(folder):
        _heading(console, "1. The plan", "farfleet plan -i inventory --out plans/nightly.json")
        plan = plan_inventory(INVENTORY, None)
        write_atomically(Path("plans/nightly.json"), plan_file.render(plan).encode())
        console.print(plan_report(Plan.from_json(plan.to_json())))

        _heading(console, "2. Converging", "ansible-playbook site.yml")
        changes = _run_site(console)

        _heading(console, "3. Each GPU's slices, read back", "ansible all -m farfleet.node.node_info")
        for host, outcome in sorted(node_info(INVENTORY).items()):
            if outcome.status != "ok":
                raise FarfleetError(outcome.message, where=host)
            if outcome.result["gpus"]:
                console.print(SlicePicture(outcome.result["gpus"], title=host))

        _heading(console, "4. A second run", "ansible-playbook site.yml")
        if _run_site(console):
            raise FarfleetError("the second run changed something", remedy="That is a bug; please report it.")
    console.print(f"\nThe first run reported {changes} changes, and the second none.", style="bold")
    console.print(CAVEAT)


def _heading(console: Console, title: str, command: str) -> None:
    console.print()
    console.rule(Text(title, style="bold"), align="left")
    console.print(f"$ {command}", style="dim")


@contextmanager
def _own_ansible_settings(folder: Path) -> Iterator[None]:
    """Keep the user's settings out: they may name a real inventory, a log or another copy of the collection."""
    before = dict(os.environ)
    for name in [name for name in before if name.startswith("ANSIBLE_")]:
        del os.environ[name]
    os.environ.update(
        ANSIBLE_CONFIG=str(folder / "ansible.cfg"),
        ANSIBLE_HOME=str(folder / ".nodes/ansible"),
        ANSIBLE_REMOTE_TMP=str(folder / ".nodes/ansible/remote"),
    )
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _run_site(console: Console) -> int:
    """Show the playbook's output as it comes, and return the number of changes in its recap."""
    changes = 0
    with subprocess.Popen(
        [*ansible_command("playbook"), "site.yml"],
        env={**os.environ, "ANSIBLE_FORCE_COLOR": str(console.is_terminal)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ) as playbook:
        for output in playbook.stdout or ():
            line = Text.from_ansi(output.rstrip())
            if line.plain:
                console.print(line, soft_wrap=True)
            changes += sum(map(int, re.findall(r"\bchanged=(\d+)", line.plain)))
    if playbook.returncode:
        raise FarfleetError(f"ansible-playbook exited with {playbook.returncode}", remedy="Its output above says why.")
    return changes
