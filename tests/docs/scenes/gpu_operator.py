from tests.docs.scenes.running_site import SMALL
from tests.support.operator_cluster import OperatorCluster


def prepare(stage):
    stage.add("gpu-01", [SMALL] * 2, cores=1)
    OperatorCluster(stage, has_mig_manager=True)
