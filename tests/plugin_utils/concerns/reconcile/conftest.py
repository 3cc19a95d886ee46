import pytest

from tests.support.batch_pools import Pool
from tests.support.batches import fork_runners, kill_batches


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Return a function that makes a pool for a batch."""
    pools = []
    fork_runners(monkeypatch)
    yield lambda *arguments: pools.append(Pool(tmp_path, *arguments)) or pools[-1]
    for node in pools[-1].nodes.values():
        kill_batches(node)
