from tests.docs.scenes.running_site import SMALL
from tests.support.operator_cluster import OperatorCluster


def prepare(stage):
    for name in ("gpu-01", "gpu-02", "gpu-03"):
        stage.add(name, [SMALL], cores=1)
    OperatorCluster(stage).add_replica("serving", "embed-0", "gpu-01", "nvidia.com/mig-1g.10gb")
