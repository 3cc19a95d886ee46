from tests.docs.scenes._ssh import provide_ssh


def prepare(stage):
    stage.add("gpu-01", ["H100-80GB"], numa_nodes=2, cores=8, threads=2)
    provide_ssh(stage)
