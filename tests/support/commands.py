"""The commands for batches, on the simulated node in the folder `node`."""

import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import yaml
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from farfleet.cli.main import cli
from farfleet.simulator import SimulatedNode

PYTHON = sys.executable
ON_NODE = """
import sys
from farfleet.cli.main import main
from farfleet.simulator import SimulatedNode
with SimulatedNode("node").activate():
    main()
"""
FOUND = ["1g.6gb@1", "2g.12gb@2:1c,1c"]


def farfleet(*arguments, fails=False, typed=None):
    """Return the result; its `text` is all that was printed, the error included."""
    with SimulatedNode("node").activate():
        result = CliRunner().invoke(cli, list(map(str, arguments)), input=typed)
    if result.exception and not isinstance(result.exception, FarfleetError | SystemExit):
        raise result.exception
    result.text = result.output + str(result.exception or "")
    assert bool(result.exit_code) == fails, result.text
    return result


def in_background(*arguments, stdout=subprocess.DEVNULL):
    return subprocess.Popen([PYTHON, "-c", ON_NODE, *arguments], stdout=stdout, stderr=subprocess.PIPE)


def scripts(**bodies):
    Path("jobs").mkdir(exist_ok=True)
    for name, body in bodies.items():
        Path("jobs", f"{name}.sh").write_text(body + "\n")
    Path("tasks.txt").write_text("".join(f"{name}\tjobs  {name}.sh\n" for name in bodies))
    return "tasks.txt"


def manifest(*tasks):
    Path("tasks.yml").write_text(yaml.safe_dump({"version": 1, "tasks": list(tasks)}))
    return "tasks.yml"


def log(name):
    return Path(f"logs-{date.today()}", f"{name}.log").read_text()


def untouched(node):
    owned = node.path("/var/lib/farfleet/gpus.json").exists()
    return (node.mode(0), node.layout(1), owned) == ((False, False), FOUND, False)


def owners(node):
    path = node.path("/var/lib/farfleet/gpus.json")
    return {uuid: each["owner"] for uuid, each in json.loads(path.read_text())["gpus"].items()} if path.exists() else {}
