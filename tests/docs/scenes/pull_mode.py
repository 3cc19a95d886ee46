import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from farfleet.starter.repository import TEMPLATE
from tests.support.repositories import PROVENANCE, commit

VARYING = PROVENANCE


def prepare(stage):
    node, key = stage.add("gpu-01", ["H100-80GB"], cores=1), stage.home / "signing-key"
    # Git checks signatures with it, and the node's PATH has only what is put there.
    node.python.with_name("ssh-keygen").symlink_to(shutil.which("ssh-keygen"))
    stage.run(f"ssh-keygen -qt ed25519 -N '' -f {key}")
    settings = {
        "repository": str(stage.folder),
        "program": str(Path(sys.executable).with_name("ansible-pull")),
        "require_signed": True,
        "signers": [key.with_suffix(".pub").read_text()],
    }
    stage.write("pull.yml", (TEMPLATE / "common/pull.yml").read_text())
    stage.write("inventory/group_vars/all.yml", yaml.safe_dump({"farfleet_pull": settings}))
    commit(stage, "Turn on pull mode")
    stage.run("git config gpg.format ssh && ansible-playbook site.yml")

    _declare_layout(stage, "{3g.40gb: 2}")
    commit(stage, "Declare a layout", f"--gpg-sign={key}")
    _pull(stage, node)

    _declare_layout(stage, "{7g.80gb: 1}")
    commit(stage, "Change it, with no signature")
    _pull(stage, node)


def _declare_layout(stage, profiles):
    variables = f"farfleet_mig: {{gpus: [{{devices: all, profiles: {profiles}}}]}}\n"
    stage.write("inventory/group_vars/gpu_nodes.yml", variables)


def _pull(stage, node):
    """Start the service, as its timer would."""
    command = [node.python.with_name("systemctl"), "restart", "farfleet-pull.service"]
    subprocess.run(command, env={**stage.environment, **node.environment}, capture_output=True)
