from pathlib import Path

import pytest

from farfleet.simulator import SimulatedNode
from tests.support.runtime import Site


@pytest.fixture(scope="session")
def built():
    folder = Path(__file__).parents[3] / "build/runtime"
    assert (folder / "recipe").exists(), "run tests/system/setup/runtime.sh"
    return folder


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(SimulatedNode.create(tmp_path / "node", ["A30"]))
    site.run_stand_ins_in_process(monkeypatch)
    return site
