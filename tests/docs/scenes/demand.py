from farfleet.simulator import GpuSpec
from tests.support.demand import scripted_cluster

SMALL, HALF = "nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb"


def prepare(stage):
    """Two pods are bound and five are pending, one of them for want of CPUs. A Job is suspended."""
    cluster = stage.enter_context(scripted_cluster(stage.home))
    stage.environment["KUBECONFIG"] = cluster.cluster.kubeconfig
    for name in ("gpu-01", "gpu-02"):
        stage.add(name, [GpuSpec("H100-80GB", ["3g.40gb@0", "3g.40gb@4"])], group="inference")
        cluster.add_host(name, offers={HALF: "2"})
    cluster.add_pods("chat", {HALF: 1}, count=2, node="gpu-01")
    cluster.add_pods("embed", {SMALL: 1}, count=4)
    cluster.add_pods("etl", {SMALL: 1, "cpu": 64})
    cluster.add_job("finetune", {"nvidia.com/mig-2g.20gb": 1})
