"""A project folder with simulated nodes, on which the real Ansible runs."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from farfleet.simulator import SimulatedNode

CHECKOUT = Path(__file__).parents[2]


def user_environment(home):
    """Return the environment with farfleet on the PATH, and without the developer's own cluster and Ansible."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("ANSIBLE_", "KUBECONFIG"))}
    return {**kept, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "HOME": str(home)}


@dataclass
class Run:
    """`results` holds a dict of host, module, status and result for each task on each host."""

    returncode: int
    results: list
    stderr: str

    def of(self, module):
        """Return each host's last result from a module, or from its concern in site.yml."""
        concern = next((each.name for each in CONCERNS.values() if each.module == module), None)
        results = (
            (
                line["host"],
                line["result"] if line["module"] == module else line["result"].get("concerns", {}).get(concern),
            )
            for line in self.results
        )
        return {host: result for host, result in results if result is not None}

    @property
    def changed(self):
        return sorted({line["host"] for line in self.results if line["result"].get("changed")})

    @property
    def summaries(self):
        """The plan that site.yml printed, and its report."""
        return [line["result"]["summary"] for line in self.results if "summary" in line["result"]]

    @property
    def errors(self):
        failed = (line for line in self.results if line["status"] != "ok")
        return "\n".join(f"{line['host']}: {line['result'].get('msg')}" for line in failed) or self.stderr


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.nodes = {}
        self.inventory = {"all": {"hosts": {}, "children": {}, "vars": {}}}
        self.environment = user_environment(folder)
        self.write("site.yml", (CHECKOUT / "site.yml").read_text())
        self.write(
            "ansible.cfg",
            f"[defaults]\ninventory = inventory.yml\ncollections_path = {CHECKOUT / 'src'}\nremote_tmp = {folder}/tmp\n"
            "internal_poll_interval = 0.01\n[connection]\npipelining = true\n",
        )

    def add(self, name, gpus=(), groups=(), variables=None, **options):
        """Add a simulated node; `options` are those of SimulatedNode.create."""
        node = self.nodes[name] = SimulatedNode.create(self.folder / "nodes" / name, gpus=gpus, **options)
        connection = {"ansible_connection": "local", "ansible_become": False}
        self.inventory["all"]["hosts"][name] = {**connection, "ansible_python_interpreter": str(node.python)}
        self.declare(name, **variables or {})
        for group in groups:
            self.inventory["all"]["children"].setdefault(group, {"hosts": {}, "vars": {}})["hosts"][name] = None
        return node

    def declare(self, target, **variables):
        """Set variables of a host, a group or `all`."""
        everything = self.inventory["all"]
        if target in everything["hosts"]:
            everything["hosts"][target].update(variables)
        else:
            (everything if target == "all" else everything["children"][target])["vars"].update(variables)

    def set_reachable(self, name, reachable):
        # ssh starts its proxy in place of opening a socket, and this one fails at once.
        connection = "local" if reachable else "ssh"
        self.declare(name, ansible_connection=connection, ansible_ssh_common_args="-o ProxyCommand=false")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
        return path

    def command(self, *argv, **environment):
        """Run a program, such as `farfleet`, in the project's folder."""
        self.write("inventory.yml", self.inventory)
        return subprocess.run(
            list(map(str, argv)),
            cwd=self.folder,
            env={**self.environment, **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def site(self, *arguments, fails=False):
        return self.playbook("site.yml", *arguments, fails=fails)

    def tasks(self, tasks, *arguments, fails=False, **keywords):
        """Run tasks in a play of the user's own."""
        self.write("own.yml", [{"hosts": "all", "gather_facts": False, **keywords, "tasks": tasks}])
        return self.playbook("own.yml", *arguments, fails=fails)

    def playbook(self, name, *arguments, fails=False):
        done = self.command("ansible-playbook", name, *arguments, ANSIBLE_STDOUT_CALLBACK="farfleet.node.results")
        results = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"host": ')]
        run = Run(done.returncode, results, done.stderr)
        assert bool(run.returncode) == fails, run.errors
        return run

    def mutations(self):
        """Return, and forget, the attempts to change a card since the last call, by host."""
        calls = {name: node.calls() for name, node in self.nodes.items() if node.calls()}
        for node in self.nodes.values():
            node.clear_calls()
        return calls
