from farfleet.simulator import GpuSpec
from tests.support.operator_cluster import OperatorCluster


def prepare(stage):
    stage.add("gpu-01", [GpuSpec("H100-80GB", ["3g.40gb@0", "3g.40gb@4"])], cores=1)
    OperatorCluster(stage)
