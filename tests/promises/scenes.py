"""A scene is a project and its nodes, as a release left them. This saves one, and puts it on new machines.

A scene's folder has `project/`, the controller's files; `nodes/NAME/`, the files that farfleet wrote on a node;
and `nodes/NAME.json`, the rest of that node: its cards, kernel files, links and file modes.
"""

import json
import os
import re
from pathlib import Path

from farfleet.simulator import systemd
from tests.promises import machines
from tests.promises.machines import write

RELEASES = sorted((Path(__file__).parent / "releases").glob("*"))
# Single files in the formats that no release has yet, laid out as in a release.
UNRELEASED = Path(__file__).parent / "unreleased"
# These stand for the project's folder, which holds the simulated nodes, and for the user who runs the tests.
PROJECT, LOGIN = "@PROJECT@", '"login": "0"'
AGENTS = "var/lib/farfleet/agent"
EARLIER_AGENT = "released"
SIMULATED = ("sys/", "proc/", "dev/", "run/simulator/", "var/lib/simulator/")
LEFT_OUT = (AGENTS, "var/lib/simulator/journal", "var/lib/simulator/systemctl.log")


def node_files(node):
    """Return each file's text by its path, and each link's target. Locks and the agent are left out."""
    texts, links = {}, {}
    for path in sorted(node.root.rglob("*")):
        name = str(path.relative_to(node.root))
        if name.startswith(LEFT_OUT) or name.endswith("lock"):
            continue
        if path.is_symlink():
            links[name] = os.readlink(path)
        elif path.is_file():
            texts[name] = path.read_text()
    return texts, links


def written_files(fleet):
    """Return the plan files, and each node's files other than the simulator's own."""
    found = {f"plans/{path.name}": path.read_text() for path in fleet.folder.glob("plans/*")}
    for host, node in fleet.nodes.items():
        texts, links = node_files(node)
        found |= {f"{host}:/{name}": text for name, text in (texts | links).items() if not name.startswith(SIMULATED)}
    return found


def portable(fleet, text):
    # A login is stored as a name or as a number, depending on how the user became root.
    return re.sub(r'"login": "[^"]+"', LOGIN, text.replace(str(fleet.folder), PROJECT))


def local(fleet, text):
    return text.replace(PROJECT, str(fleet.folder)).replace(LOGIN, f'"login": "{os.geteuid()}"')


def save(fleet, untouched, scene):
    """`untouched` has `node_files` of each node from before farfleet first ran. Only the differences are kept."""

    def put(name, text):
        write(scene / name, portable(fleet, text))

    put("project/inventory.json", json.dumps(fleet.inventory, indent=1) + "\n")
    for path in (*fleet.folder.glob("workloads/*"), *fleet.folder.glob("plans/*")):
        put(f"project/{path.relative_to(fleet.folder)}", path.read_text())
    for host, node in fleet.nodes.items():
        (texts, links), (first_texts, first_links) = node_files(node), untouched[host]
        changed = {name: text for name, text in texts.items() if first_texts.get(name) != text}
        written = [name for name in changed if not name.startswith(SIMULATED)]
        for name in written:
            put(f"nodes/{host}/{name}", changed.pop(name))
        machine = {
            "cards": (node.folder / "state.json").read_text(),
            "files": changed,
            "links": {name: target for name, target in links.items() if first_links.get(name) != target},
            "private": [name for name in written if not node.path(name).stat().st_mode & 0o077],
            "removed": sorted(first_texts.keys() - texts.keys()),
        }
        put(f"nodes/{host}.json", json.dumps(machine, indent=1) + "\n")


def restore(fleet, scene):
    for path in sorted(scene.glob("nodes/*.json")):
        _restore_node(fleet, machines.add(fleet, path.stem), path)
        _add_earlier_agent(fleet.nodes[path.stem], scene.parent)
    _copy(fleet, scene / "project", fleet.folder)
    fleet.inventory = json.loads((fleet.folder / "inventory.json").read_text())
    return fleet


def _restore_node(fleet, node, path):
    machine = json.loads(local(fleet, path.read_text()))
    _copy(fleet, path.with_suffix(""), node.root)
    # The simulator notices new state by its inode.
    write(node.folder / "state.restored", machine["cards"])
    (node.folder / "state.restored").replace(node.folder / "state.json")
    for name, text in machine["files"].items():
        write(node.path(name), text)
    for name, target in machine["links"].items():
        node.path(name).parent.mkdir(parents=True, exist_ok=True)
        node.path(name).symlink_to(target)
    for name in machine["private"]:
        node.path(name).chmod(0o600)
    for name in machine["removed"]:
        node.path(name).unlink()


def _add_earlier_agent(node, release):
    """It has the release's file names and none of its code, so whatever still runs it fails."""
    home = node.path(f"{AGENTS}/{EARLIER_AGENT}")
    for name in (release / "agent-files.txt").read_text().split():
        write(home / name, "raise SystemExit('the earlier agent was started')\n")
    home.with_name("current").symlink_to(home.name)


def _copy(fleet, source, target):
    for path in source.rglob("*"):
        if path.is_file():
            write(target / path.relative_to(source), local(fleet, path.read_text()))


def install_agent(fleet):
    """Make today's agent the current one, through a module that has nothing else to do."""
    assert not fleet.tasks([{"farfleet.node.pull": {"state": "absent"}}]).changed


def run_transient_unit(fleet, node, release, entry):
    """Run the command that the release gave to systemd-run, until it ends."""
    command = local(fleet, (release / f"transient-units/{entry}.txt").read_text()).partition(" -- ")[2].split()
    with node.activate():
        assert systemd.spawn(node.root, command).wait(timeout=120) == 0, systemd.journal(node.root)
