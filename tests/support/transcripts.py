"""Replays a page's `console` blocks in order, and compares what they print with what the page shows.

A page's scene, `tests/docs/scenes/PAGE.py`, may have `prepare(stage)`, which makes the nodes and files that the page
takes for granted, and `VARYING`, patterns of text that differs from run to run, such as a duration.

In a block, a line that is only `...` stands for any number of lines. A comment before a block says more:

    <!-- save: PATH -->   Write the next block, of any language, to this file.
    <!-- do: NAME -->     Call the scene's NAME(stage), for what happens between commands, such as a card failing.
    <!-- fails -->        The next block's last command exits with a status other than 0.
"""

import re
import subprocess
from contextlib import ExitStack
from typing import NamedTuple

from farfleet.simulator import SimulatedNode
from tests.support.fleet import user_environment

_PARTS = re.compile(r"^<!-- (save|do|fails)(?:: (\S+))? -->$|^```(\w+)\n(.*?)^```$", re.M | re.S)
_COMMANDS = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
_UUIDS = r"\b(?:GPU|MIG)-[0-9a-f]{8}(?:-[0-9a-f]+)*"
_GAP = "..."


class Command(NamedTuple):
    line: str
    shown: str
    fails: bool = False


class Save(NamedTuple):
    path: str
    text: str


class Event(NamedTuple):
    name: str


def steps(page):
    """Yield what a page's text asks for, in order."""
    path, fails = None, False
    for word, argument, language, text in _PARTS.findall(page):
        if word == "do":
            yield Event(argument)
        elif word == "save":
            path = argument
        elif word == "fails":
            fails = True
        elif path:
            yield Save(path, text)
            path = None
        elif language == "console":
            assert text.startswith("$ "), f"a console block starts with a command, not with: {text}"
            *first, last = (Command(*found) for found in _COMMANDS.findall(text))
            yield from (*first, last._replace(fails=fails))
            fails = False


def shows(shown, printed, varying=()):
    """True if the page's lines are the printed ones, but for gaps, blanks at the ends, and what varies."""

    def lines(text):
        steady = re.sub("|".join([_UUIDS, *varying]), "#", text, flags=re.M)
        return [line.rstrip() for line in steady.strip("\n").splitlines()]

    pattern = "".join(r"(?:.*\n)*?" if line.strip() == _GAP else re.escape(line) + "\n" for line in lines(shown))
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(printed))))


class Stage(ExitStack):
    """The folder in which a page's commands run. Servers that a scene enters into it end with the page."""

    def __init__(self, home):
        super().__init__()
        self.home, self.folder, self.nodes = home, home / "fleet", {}
        self.folder.mkdir()
        self.environment = {**user_environment(home), "COLUMNS": "110", "ANSIBLE_REMOTE_TMP": str(home / "tmp")}
        # Tasks would run as that user, who cannot write in this folder.
        self.environment.pop("SUDO_USER", None)

    def write(self, path, text):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def add(self, name, gpus=(), group="gpu_nodes", **options):
        """Add a simulated node to a fleet in the folder; `options` are those of SimulatedNode.create."""
        if not self.nodes:
            self.write("site.yml", "- ansible.builtin.import_playbook: farfleet.node.site\n")
            self.write(
                "ansible.cfg",
                "[defaults]\ninventory = inventory\ndisplay_ok_hosts = false\ndisplay_skipped_hosts = false\n"
                "internal_poll_interval = 0.01\n[connection]\npipelining = true\n",
            )
        node = self.nodes[name] = SimulatedNode.create(self.home / "nodes" / name, gpus=gpus, **options)
        hosts = self.folder / "inventory/hosts"
        entry = f"{name} ansible_connection=local ansible_become=false ansible_python_interpreter={node.python}"
        self.write(hosts, f"{hosts.read_text() if hosts.exists() else ''}[{group}]\n{entry}\n")
        return node

    def run(self, line, fails=False):
        """Return what a shell command prints, with the test's folder as ~. After `cd`, later commands start there."""
        if line.startswith("cd "):
            self.folder = self.folder / line.removeprefix("cd ").replace("~", str(self.home))
            assert self.folder.is_dir(), line
            return ""
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert bool(done.returncode) == fails, f"$ {line}\n{done.stdout}\nexited with {done.returncode}"
        return done.stdout.replace(str(self.home), "~")


def replay(page, scene, home):
    """Return each command whose output is not as the page shows it, with its real output."""
    wrong = []
    with Stage(home) as stage:
        if hasattr(scene, "prepare"):
            scene.prepare(stage)
        for step in steps(page):
            if isinstance(step, Event):
                getattr(scene, step.name)(stage)
            elif isinstance(step, Save):
                stage.write(*step)
            elif not shows(step.shown, printed := stage.run(step.line, step.fails), getattr(scene, "VARYING", ())):
                wrong.append(f"$ {step.line}\n{printed}")
    return wrong
