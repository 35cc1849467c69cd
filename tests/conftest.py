import os
import signal
from pathlib import Path

import dask
import pytest
from hypothesis import HealthCheck, settings

from flagfall.cli.main import main
from flagfall.engine.gpu.devices import installed_gpus
from tests.support.processes import Processes
from tests.support.trips import make_trips

pytest_plugins = ["tests.support.gpu_fixtures"]

# Tests run side by side, and spinning threads would starve them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Started in the background, this process ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets. Without it, the test is skipped."""
    if "FLAGFALL_DATA" not in os.environ:
        pytest.skip("FLAGFALL_DATA is not set")
    return Path(os.environ["FLAGFALL_DATA"]).resolve()


@pytest.fixture(scope="session")
def real_trips(data):
    """A Parquet file of 50,000 real taxi trips."""
    return data / "taxi/yellow_2015_2016h1/yellow_2016-01_random50k.parquet"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Run each test in an empty folder, away from the user's cache and cluster and from the network."""
    if "FLAGFALL_DATA" in os.environ:
        monkeypatch.setenv("FLAGFALL_DATA", str(Path(os.environ["FLAGFALL_DATA"]).resolve()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLAGFALL_CLUSTER", str(tmp_path / "persistent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("FLAGFALL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FLAGFALL_MIRROR", "http://127.0.0.1:9")  # no test may download from elsewhere
    monkeypatch.setattr("flagfall.store.downloads.RETRY_DELAYS", (0, 0, 0))


@pytest.fixture(autouse=True)
def no_default_scheduler():
    """A default client that an earlier test left would send this test's Dask frames to a closed cluster."""
    with dask.config.set(scheduler=None):
        yield


@pytest.fixture
def every_pass_on_the_cluster(monkeypatch):
    """Send even the shortest pass through the scheduler, so that its function and items are pickled.

    By default such a pass runs in the calling thread, as it does for users. This does not reach commands that
    run in their own process, nor a single training rank, which still runs in the calling process.
    """
    monkeypatch.setattr("flagfall.engine.cluster.dask_engine.ROUND_TRIP_SECONDS", 0)


@pytest.fixture
def trips(tmp_path):
    """A Parquet file of 3,000 synthetic trips, in five row groups."""
    path = tmp_path / "trips.parquet"
    make_trips(3000).to_parquet(path, row_group_size=700)
    return path


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small input span many partitions and blocks."""
    monkeypatch.setattr("flagfall.io.table.PARTITION_ROWS", 1000)
    monkeypatch.setattr("flagfall.ingest.stage.MAX_SLOTS", 256)


@pytest.fixture
def processes(tmp_path_factory, own_folder):
    """Starts processes, and kills them when the test ends."""
    with Processes(tmp_path_factory.mktemp("logs")) as started:
        yield started


@pytest.fixture
def cli(capsys):
    """Run a command that must succeed. Returns its standard output."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert status == 0, err
        return out

    return run


@pytest.fixture
def refusal(capsys):
    """Run a command that must be refused with one short message. Returns the message."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert (status, out) == (2, ""), err
        assert "Traceback" not in err
        message = err.splitlines()[-1]
        assert message.startswith("flagfall: ")
        return message

    return run


def pytest_runtest_setup(item):
    """Skip an `item` that needs a GPU where there is none."""
    if item.get_closest_marker("card") and not installed_gpus():
        pytest.skip("there is no GPU")
