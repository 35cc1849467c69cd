import pytest

from tests.cluster.processes import Processes


@pytest.fixture
def processes(tmp_path_factory, own_folder):
    with Processes(tmp_path_factory.mktemp("logs")) as started:
        yield started
