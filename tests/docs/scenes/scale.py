from tests.docs.scenes import gitops
from tests.support.repositories import COMPARED_REVISION, commit

VARYING = (COMPARED_REVISION,)
RACKS, NODES_IN_RACK = 5, 40


def prepare(stage):
    firsts = range(1, RACKS * NODES_IN_RACK, NODES_IN_RACK)
    racks = (f"[rack{rack}]\ngpu-[{first:03}:{first + NODES_IN_RACK - 1:03}]\n" for rack, first in enumerate(firsts, 1))
    stage.write("inventory/hosts", "".join(racks))
    stage.write("inventory/group_vars/all.yml", gitops.BEFORE)
    commit(stage, "Declare the fleet")
    for rack in ("rack1", "rack2"):
        stage.write(
            f"inventory/group_vars/{rack}.yml", "farfleet_mig: {gpus: [{devices: all, profiles: {3g.40gb: 2}}]}\n"
        )
