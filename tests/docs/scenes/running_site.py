from farfleet.simulator import GpuSpec

SMALL = GpuSpec("H100-80GB", [f"1g.10gb@{start}" for start in range(7)])


def prepare(stage):
    for name, cards in {"gpu-01": 2, "gpu-02": 2, "gpu-03": 1, "gpu-04": 2}.items():
        stage.add(name, [SMALL] * cards, cores=1)
    stage.write("inventory/host_vars/gpu-04/repair.yml", "farfleet_under_repair: waiting for a fan\n")
