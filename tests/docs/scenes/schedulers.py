from farfleet.simulator import GpuSpec
from tests.docs.scenes._ssh import provide_ssh


def prepare(stage):
    stage.add("gpu-01", [GpuSpec("H100-80GB", ["4g.40gb@0", "3g.40gb@4"]), "H100-80GB"])
    provide_ssh(stage)
