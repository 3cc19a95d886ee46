from tests.support.repositories import COMPARED_REVISION, commit

VARYING = (COMPARED_REVISION,)
BEFORE = """\
farfleet_hardware: {gpus: [{model: H100-80GB, count: 2}]}
farfleet_scheduler: {name: slurm}
farfleet_allow: [drain]
farfleet_mig: {gpus: [{devices: all, profiles: {1g.10gb: 7}}]}
"""


def prepare(stage):
    stage.write("inventory/hosts", "[gpu_nodes]\ngpu-[01:03]\n")
    stage.write("inventory/group_vars/gpu_nodes.yml", BEFORE)
    commit(stage, "Declare the fleet")
