import pytest

from farfleet.simulator import GpuSpec, SimulatedNode
from tests.support.batches import Trace, kill_batches
from tests.support.commands import FOUND


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SUDO_USER", raising=False)
    made = SimulatedNode.create("node", gpus=["A30", GpuSpec("A30", layout=FOUND), "L4"], systemd=False)
    yield made
    kill_batches(made)


@pytest.fixture
def trace(tmp_path):
    return Trace(tmp_path)
