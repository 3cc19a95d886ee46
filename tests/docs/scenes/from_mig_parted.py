from farfleet.simulator import GpuSpec


def prepare(stage):
    stage.add("gpu-01", [GpuSpec("H100-80GB", [f"1g.10gb@{start}" for start in range(7)])])
