from farfleet.simulator import GpuSpec
from tests.docs.scenes._ssh import provide_ssh
from tests.support.runtime import Site


def prepare(stage):
    site = Site(stage.add("gpu-01", [GpuSpec("H100-80GB", ["7g.80gb@0"])]))
    site.install("docker")
    assert not site.attempt(engine="docker", cdi=True).get("failed")
    provide_ssh(stage)
