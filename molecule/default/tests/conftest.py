import json
import os
from pathlib import Path

import pytest

from farfleet.simulator import SimulatedNode

NODES = Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"], "nodes")


@pytest.fixture
def name(host):
    return host.backend.host


@pytest.fixture
def node(name):
    return SimulatedNode(NODES / name)


@pytest.fixture
def before_drift():
    return json.loads((NODES / "before-drift.json").read_text())


@pytest.fixture
def listed(host, node):
    """What the node's own nvidia-smi lists."""
    return host.check_output("%s -L", str(node.folder / "bin/nvidia-smi"))
