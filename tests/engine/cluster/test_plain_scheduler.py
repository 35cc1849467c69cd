"""A scheduler, or a worker, that cannot import Flagfall."""

from pathlib import Path

import pytest
from distributed import Client

import flagfall

# Its trees are grown by a gang.
BOOSTING = {
    "data": {"target": "fare_amount", "features": ["trip_distance"]},
    "model": {"kind": "xgboost", "rounds": 3},
}


@pytest.fixture(autouse=True)
def submit_returns_at_once(monkeypatch):
    monkeypatch.setattr("flagfall.engine.cluster.detached.START_SECONDS", 0)


@pytest.fixture
def without_flagfall():
    """The environment of a process in which importing Flagfall fails, as it does where it is not installed."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import sys\nsys.modules['flagfall'] = None\n")
    return {"PYTHONPATH": str(Path("site").absolute())}


def test_jobs_run_and_are_followed_with_no_traceback(processes, without_flagfall, trips, cli):
    scheduler = processes.scheduler(**without_flagfall)
    on_cluster = {"scheduler": scheduler.address}
    with Client(scheduler.address, set_as_default=False) as client:
        assert client.run_on_scheduler(eval, "__import__('sys').modules['flagfall']") is None

    # With no worker yet, they are queued.
    cancelled = flagfall.submit("taxi", trips, **on_cluster)
    assert flagfall.cancel(cancelled["id"], **on_cluster)["state"] == "cancelled"
    boosting = flagfall.submit(BOOSTING, trips, report=False, **on_cluster)
    [worker] = processes.workers(scheduler, ["127.0.0.1"])
    assert "ended as finished" in cli("logs", boosting["id"], "--follow", "--scheduler", scheduler.address)
    assert flagfall.run("taxi", trips, **on_cluster).result["rows"]["read"] == 3000

    assert flagfall.cluster_down(drain=True, **on_cluster) == []
    assert (worker.wait(30), scheduler.wait(30)) == (0, 0)
    assert "Traceback" not in scheduler.log() + worker.log()
    assert [job["state"] for job in flagfall.status()] == ["finished", "finished", "cancelled"]


def test_a_queued_job_fails_on_a_worker_without_flagfall(processes, without_flagfall, trips):
    scheduler = processes.scheduler(**without_flagfall)
    queued = flagfall.submit("taxi", trips, scheduler=scheduler.address)
    processes.workers(scheduler, ["127.0.0.1"], **without_flagfall)
    [job] = flagfall.status(queued["id"], follow=True, scheduler=scheduler.address)
    assert job["state"] == "failed" and "Install Flagfall" in job["error"]
