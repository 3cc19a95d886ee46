import os
import re
import subprocess

from tests.support.fleet import CHECKOUT


def run_scenario(name, folder, **environment):
    """Run `molecule test`, keeping its state in `folder`. Its output shows if it fails."""
    settings = {"MOLECULE_EPHEMERAL_DIRECTORY": str(folder), "ANSIBLE_REMOTE_TMP": str(folder / "tmp"), "NO_COLOR": "1"}
    command = ["molecule", "test", "--scenario-name", name]
    done = subprocess.run(
        command,
        cwd=CHECKOUT,
        env={**os.environ, **settings, **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0
    # molecule passes a step that it could not find.
    assert not re.findall(r"side_effect.*Missing playbook|no tests found", done.stdout)
