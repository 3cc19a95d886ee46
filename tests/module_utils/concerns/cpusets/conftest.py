import pytest

from tests.support.cpusets import CpusetNode


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Two NUMA nodes of four cores: CPUs 0-3,8-11 beside GPU 0, and 4-7,12-15 beside GPU 1."""
    with CpusetNode.running(tmp_path / "node", monkeypatch) as made:
        yield made
