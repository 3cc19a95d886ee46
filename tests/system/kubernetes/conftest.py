import pytest

from tests.support.kubernetes_cluster import running_cluster


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


@pytest.fixture
def cluster(control_plane):
    control_plane.reset()
    return control_plane
