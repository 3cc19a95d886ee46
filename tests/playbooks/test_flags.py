import json
import subprocess

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from farfleet.simulator import GpuSpec

HALVES = ["3g.40gb@0", "3g.40gb@4"]


@pytest.mark.slow
def test_a_typed_vault_password_and_an_opt_in_reach_the_audit_and_the_run(fleet):
    scheduler = {"name": "other", "drain_command": ["true"], "resume_command": ["true"]}
    node = fleet.add("a", [GpuSpec("H100-80GB", layout=HALVES)], variables={"farfleet_scheduler": scheduler}, cores=1)
    declared = "farfleet_mig: {persist: false, gpus: [{devices: [0], placements: [7g.80gb@0]}]}"
    fleet.write("host_vars/a.yml", VaultLib().encrypt(declared, VaultSecret(b"word")).decode())
    fleet.write("inventory.yml", fleet.inventory)

    # Without a terminal, a prompt reads standard input.
    done = subprocess.run(
        ["farfleet", "audit", "--json", "-K", "-e", "farfleet_allow=drain"],
        cwd=fleet.folder,
        env={**fleet.environment, "ANSIBLE_VAULT_IDENTITY_LIST": "prod@prompt"},
        input="sudo\nword\n",
        capture_output=True,
        text=True,
        start_new_session=True,
    )

    assert done.returncode == 3, done.stderr
    audited = json.loads(done.stdout)["hosts"]["a"]
    assert (audited["needs_drain"], audited["obstacles"]) == (True, [])
    fleet.site("-e", "farfleet_allow=drain", "--vault-password-file", fleet.write("password", "word"))
    assert node.layout() == ["7g.80gb@0"]
