from contextlib import ExitStack

import pytest

from farfleet.simulator import SimulatedNode
from tests.support.batches import NodeBatch, kill_batches


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Return a function that makes an active node with a batch. It has no systemd unless asked, which is quicker."""
    monkeypatch.delenv("SUDO_USER", raising=False)
    with ExitStack() as stack:

        def make(gpus=("A30",), folder=tmp_path, **options):
            node = SimulatedNode.create(folder / "node", gpus=gpus, **{"systemd": False, **options})
            stack.enter_context(node.activate())
            stack.callback(kill_batches, node)
            return NodeBatch(node, folder)

        yield make


@pytest.fixture
def night(make):
    return make()
