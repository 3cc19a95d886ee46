import shutil

from farfleet.simulator import SimulatedNode
from tests.support.repositories import COMPARED_REVISION, commit

VARYING = (COMPARED_REVISION,)
GROUP_VARIABLES = "inventory/group_vars/gpu_nodes.yml"
VARIABLES = """\
farfleet_hardware:
  gpus:
    - {model: H100-80GB, count: 2}
farfleet_mig:
  gpus:
    - devices: [0]
      profiles: {3g.40gb: 2}
farfleet_reconcile:
  workload: workloads/serving.yml
  pool: gpu_nodes
  plan: plans/serving.json
"""
MANIFEST = "version: 1\nservices: [{name: embed, replicas: 14, size: 1g}]\n"


def prepare(stage):
    for name in ("gpu-01", "gpu-02"):
        stage.add(name, ["H100-80GB"] * 2, cores=1)
    stage.write(GROUP_VARIABLES, VARIABLES)
    stage.write("workloads/serving.yml", MANIFEST)
    stage.run("ansible-playbook site.yml")
    commit_plan(stage)


def commit_plan(stage):
    commit(stage, "Keep the plan")


def replace_gpu(stage):
    node = stage.nodes["gpu-01"]
    node.plug_in("H100-80GB", node.pci_address(1))
    assert node.reboot() == ["farfleet-boot.service"]


def reimage(stage):
    """A node that is made in the same folder has the same cards, by UUID."""
    node = stage.nodes["gpu-02"]
    models = node.models
    shutil.rmtree(node.folder)
    SimulatedNode.create(node.folder, models, cores=1)


def change_layout(stage):
    commit(stage, "Rename a node")
    stage.write(GROUP_VARIABLES, VARIABLES.replace("3g.40gb: 2", "7g.80gb: 1"))
    commit(stage, "Make one large instance")
    stage.run("ansible-playbook site.yml --tags mig")
