"""The demo: on a copy of the example fleet it plans, converges, draws the GPUs, and converges again."""

import os
import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Plan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import plan_file

from ..drawing import console
from ..drawing.cards import SlicePicture
from ..drawing.report import plan_report
from ..inventory.ansible_runs import ansible_command, node_info
from ..inventory.options import AnsibleOptions
from ..inventory.pool_plan import plan_inventory
from .hardware import NODES

EXAMPLE = Path(__file__).parent / "fleet"
INVENTORY = AnsibleOptions(("inventory",))
CAVEAT = "The hardware is simulated, and the example's task times are illustrative. Ansible and farfleet are real."


def tour(folder: Path) -> None:
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns(".nodes", "plans"), dirs_exist_ok=True)
    for name, create in NODES.items():
        create(folder / ".nodes" / name)
    console.show(CAVEAT)
    _isolate_ansible(folder)
    with chdir(folder):
        console.show_heading("1. The plan", "farfleet plan -i inventory --out plans/nightly.json")
        plan = plan_inventory(INVENTORY, None, console.show)
        write_atomically(Path("plans/nightly.json"), plan_file.render(plan).encode())
        console.show(plan_report(Plan.from_json(plan.to_json())))

        console.show_heading("2. Converging", "ansible-playbook site.yml")
        changes = _run_site()

        console.show_heading("3. Each GPU's slices, read back", "ansible all -m farfleet.node.node_info")
        for host, outcome in sorted(node_info(INVENTORY).items()):
            if outcome.status != "ok":
                raise outcome.as_error()
            if outcome.result["gpus"]:
                console.show(SlicePicture(outcome.result["gpus"], title=host))

        console.show_heading("4. A second run", "ansible-playbook site.yml")
        if _run_site():
            raise FarfleetError("the second run changed something", remedy="That is a bug; please report it.")
    console.show(f"\nThe first run reported {changes} changes, and the second none.", style="bold")
    console.show(CAVEAT)


def _isolate_ansible(folder: Path) -> None:
    """Keep the user's settings out: they may name a real inventory, a log or another copy of the collection."""
    for name in [name for name in os.environ if name.startswith("ANSIBLE_")]:
        del os.environ[name]
    os.environ.update(
        ANSIBLE_CONFIG=str(folder / "ansible.cfg"),
        ANSIBLE_HOME=str(folder / ".nodes/ansible"),
        ANSIBLE_REMOTE_TMP=str(folder / ".nodes/ansible/remote"),
    )


def _run_site() -> int:
    """Show the playbook's output as it comes, and return the number of changes in its recap."""
    changes = 0
    with subprocess.Popen(
        [*ansible_command("playbook"), "site.yml"],
        env={**os.environ, "ANSIBLE_FORCE_COLOR": str(console.is_terminal())},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ) as playbook:
        for output in playbook.stdout or ():
            changes += sum(map(int, re.findall(r"\bchanged=(\d+)", console.relay(output))))
    if playbook.returncode:
        raise FarfleetError(f"ansible-playbook exited with {playbook.returncode}", remedy="Its output above says why.")
    return changes
