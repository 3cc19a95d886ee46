from farfleet.simulator import GpuSpec

DECLARED = GpuSpec("H100-80GB", ["1g.10gb@0", "1g.10gb@1", "1g.10gb@2", "1g.10gb@3", "3g.40gb@4"])
VARIABLES = "farfleet_mig: {persist: false, gpus: [{devices: all, profiles: {3g.40gb: 1, 1g.10gb: 4}}]}\n"


def prepare(stage):
    for name in ("gpu-01", "gpu-02", "gpu-03"):
        stage.add(name, [DECLARED] * 2, cores=1)
    stage.write("inventory/group_vars/gpu_nodes.yml", VARIABLES)
    stage.nodes["gpu-02"].set_layout(0, ["4g.40gb@0", "3g.40gb@4"])
    stage.nodes["gpu-03"].lose(1)
