from tests.docs.scenes.running_site import SMALL
from tests.support.repositories import PROVENANCE, commit

VARYING = PROVENANCE


def prepare(stage):
    for name in ("gpu-01", "gpu-02"):
        stage.add(name, [SMALL] * 2, cores=1)
    stage.write(
        "inventory/group_vars/gpu_nodes.yml", "farfleet_mig: {gpus: [{devices: all, profiles: {3g.40gb: 2}}]}\n"
    )
    commit(stage, "Ask for larger instances")
    stage.run("ansible-playbook site.yml")
    stage.nodes["gpu-02"].reboot()
