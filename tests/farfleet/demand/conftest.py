import pytest

from tests.support.demand import scripted_cluster


@pytest.fixture
def cluster(tmp_path):
    with scripted_cluster(tmp_path) as scripted:
        yield scripted
