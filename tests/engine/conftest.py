import pytest


@pytest.fixture(autouse=True)
def on_the_cluster(every_pass_on_the_cluster):
    """These tests are about the cluster, so even their small passes go through the scheduler."""
