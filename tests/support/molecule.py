import os
import subprocess

from tests.support.fleet import CHECKOUT


def run_scenario(name, folder, **environment):
    """Run `molecule test`, keeping its state in `folder`. Its output shows if it fails."""
    settings = {"MOLECULE_EPHEMERAL_DIRECTORY": str(folder), "NO_COLOR": "1", **environment}
    command = ["molecule", "test", "--scenario-name", name]
    subprocess.run(command, cwd=CHECKOUT, env={**os.environ, **settings}, stdin=subprocess.DEVNULL, check=True)
