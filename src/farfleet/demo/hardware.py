"""The example fleet's nodes. `python -m farfleet.demo.hardware FOLDER` makes the one that FOLDER is named after."""

import sys
from collections.abc import Callable
from pathlib import Path

from ..simulator import SimulatedNode, engines, mlu


def _inference_node(folder: Path) -> SimulatedNode:
    node = SimulatedNode.create(folder, gpus=["H100-80GB", "H100-80GB"])
    node.path("/etc/docker").mkdir(parents=True)
    node.path("/etc/docker/daemon.json").write_text('{"data-root": "/srv/docker"}\n')
    engines.install(node, "docker")
    return node


def _mlu_node(folder: Path) -> SimulatedNode:
    node = SimulatedNode.create(folder, programs=["cnmon"])
    mlu.install(node.root)
    return node


NODES: dict[str, Callable[[Path], SimulatedNode]] = {
    "gpu-01": _inference_node,
    "gpu-02": lambda folder: SimulatedNode.create(folder, gpus=["A100-40GB", "L4"]),
    "gpu-03": lambda folder: SimulatedNode.create(folder, gpus=["A30"]),
    "mlu-01": _mlu_node,
}


if __name__ == "__main__":
    wanted = Path(sys.argv[1])
    if wanted.name not in NODES:
        sys.exit(f"The example has no simulated node {wanted.name}. Use one of: {', '.join(NODES)}.")
    print(NODES[wanted.name](wanted).python)
