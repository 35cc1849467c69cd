"""Each fault gets one clear message, and the earlier result stays."""

import errno
import socket
from pathlib import Path

import pytest

import flagfall
from tests.support.trips import make_trips


@pytest.fixture
def refused(refusal, trips):
    before = flagfall.run("taxi", trips, out="run", report=False).result

    def run(*arguments):
        message = refusal("run", "taxi", *arguments, "--out", "run", "--overwrite")
        assert flagfall.open_run("run").result == before
        assert len(flagfall.open_run("run").to_dask()) == before["rows"]["kept"]
        return message

    return run


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["trip.parquet"], ["trip.parquet does not exist", "'trips.parquet'?"]),
        (["none/*.parquet"], ["none/*.parquet", "match"]),
        (["--set", "data.features=['fare_amont']"], ["'fare_amont'", "Did you mean 'fare_amount'?"]),
        (["--set", "model.restart=3"], ["unknown key 'model.restart'", "'model.restarts'?"]),
        (["--set", "model.k=0"], ["model.k", "cannot be 0"]),
        (["--set", "model.kind=kmaens"], ["'kmeans'?"]),
        (["--set", "model.init=[[1, 2]]"], ["init must list"]),
        (["--set", "model.k"], ["KEY=VALUE"]),
        (
            ["trips.parquet", "--set", "data.keep=['fare_amount > 5000']"],
            ["No rows are left", "fare_amount > 5000"],
        ),
        (["trips.parquet", "--set", "model.k=5000"], ["k is 5,000", "smaller k"]),
        (["trips.parquet", "--set", "data.features=['payment_type']"], ["k is 6", "distinct rows"]),
        (["--workers", "0"], ["--workers must be at least 1"]),
    ],
)
def test_a_faulty_command(refused, arguments, words):
    message = refused(*arguments)
    assert all(word in message for word in words), message


def test_a_truncated_file(refused, trips):
    Path("cut.parquet").write_bytes(trips.read_bytes()[:-100])
    assert "cut.parquet is not a whole Parquet file" in refused(trips, "cut.parquet")


@pytest.mark.usefixtures("every_pass_on_the_cluster")  # the error must come back from a worker
def test_a_file_damaged_inside(refused, trips):
    content = trips.read_bytes()
    Path("bad.parquet").write_bytes(content[:4] + bytes(len(content) // 2) + content[4 + len(content) // 2 :])
    assert "bad.parquet is corrupt" in refused("bad.parquet")


def test_an_unreachable_scheduler(refused, monkeypatch):
    monkeypatch.setattr("flagfall.engine.cluster.connect.CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        message = refused("--scheduler", address)
    assert f"Cannot reach a Dask scheduler at {address}" in message
    assert "after 0.3 s" in message


@pytest.mark.usefixtures("every_pass_on_the_cluster")  # the error must come back from a worker
def test_a_disk_that_fills_up(refused, monkeypatch):
    def write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    make_trips(500).to_parquet("other.parquet")
    monkeypatch.setattr("flagfall.store.chunked.write_whole", write)
    assert "No space left on device. Free some space" in refused("other.parquet")


def test_a_failed_run_leaves_no_default_folder(refusal, trips):
    refusal("run", "taxi", trips, "--set", "model.k=5000")
    assert not list(Path("runs").iterdir())
