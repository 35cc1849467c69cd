"""Passes on worker processes: merged there, and finished whatever happens to a worker."""

import os
import signal
import time
from contextlib import closing
from operator import add
from pathlib import Path
from threading import Timer

import pytest
from distributed import LocalCluster

import flagfall
from flagfall.engine.cluster.connect import open_client
from flagfall.engine.cluster.dask_engine import Cluster
from flagfall.engine.passes import Threads
from flagfall.events import Notice
from tests.support.processes import Processes, wait_until


@pytest.fixture(scope="module")
def three_workers(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("cluster")) as processes:
        scheduler = processes.scheduler()
        yield scheduler, processes.workers(scheduler, ["127.0.0.1"] * 3)


@pytest.fixture
def notices():
    return []


@pytest.fixture
def engine(three_workers, notices, monkeypatch):
    monkeypatch.setattr("flagfall.engine.membership.REFRESH_SECONDS", 0.1)
    scheduler, workers = three_workers
    with (
        open_client(scheduler.address) as client,
        closing(Cluster(client, listener=notices.append)) as cluster,
    ):
        yield cluster
        for worker in workers:
            worker.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    "options",
    [{"seconds": 0}, {"seconds": 40}, {"seconds": 9, "pinned": True}, {"seconds": 9, "result_bytes": 1e9}],
)
def test_workers_merge_in_the_order_that_one_thread_does(engine, options):
    def bracket(left, right):
        return (left[0], right[0]), left[1] | right[1] | {os.getpid()}

    def leaf(item):
        return item, set()

    done = []
    shape, merged_in = engine.reduce("test", leaf, bracket, range(101), advanced=done.extend, **options)
    assert shape == Threads(1).reduce("test", leaf, bracket, range(101), 0)[0]
    assert os.getpid() not in merged_in
    assert sorted(done) == list(range(101))


def test_a_pinned_item_goes_to_the_same_worker_however_long_the_pass(engine):
    first, second = (
        engine.gather("test", lambda _: os.getpid(), range(30), seconds, pinned=True) for seconds in (0, 20)
    )
    assert first == second
    assert sorted(map(first.count, set(first))) == [10, 10, 10]


def test_the_earliest_error_is_raised_quietly_and_the_pass_stops(engine, three_workers):
    folder = Path.cwd()

    def work(item):
        time.sleep(0.5 if item == 1 else 0.02)
        if item in (1, 20, 40):
            raise flagfall.UserError(f"row {item}")
        (folder / str(item)).touch()

    with pytest.raises(flagfall.UserError, match=r"^row 1$"):
        engine.gather("test", work, range(60), seconds=2)
    written = set(folder.iterdir())
    time.sleep(0.2)
    assert set(folder.iterdir()) == written
    assert not any("row 1" in worker.log() for worker in three_workers[1])


@pytest.mark.parametrize("kind", ["reduce", "pinned", "map", "large function"])
def test_the_others_finish_for_a_frozen_worker(engine, notices, kind, monkeypatch):
    monkeypatch.setattr("flagfall.engine.membership.SILENT_SECONDS", 1.5)
    has_frozen = Path("frozen").absolute()
    ballast = bytes(1 << 20 if kind == "large function" else 0)

    def work(item, _=ballast):
        time.sleep(0.01)
        if item == 17 and not has_frozen.exists():
            has_frozen.touch()
            os.kill(os.getpid(), signal.SIGSTOP)
        return item

    if kind == "map":
        results = list(engine.map("test", work, range(40), seconds=2))
    else:
        results = engine.gather("test", work, range(40), seconds=30, pinned=kind == "pinned")
    assert results == list(range(40))
    assert any("has not answered" in notice.text for notice in notices)
    # Later work avoids it.
    assert len(set(engine.gather("test", lambda _: os.getpid(), range(40), seconds=30))) <= 2
    assert len(engine.on_each_worker(os.getpid)) <= 2


def test_a_task_that_hangs_on_a_live_worker_runs_again_elsewhere(engine, notices, monkeypatch):
    monkeypatch.setattr("flagfall.engine.cluster.task_tree.OVERDUE_SECONDS", 0.5)
    monkeypatch.setattr("flagfall.engine.cluster.task_tree.OVERDUE_GAPS", 1)
    monkeypatch.setattr("flagfall.engine.cluster.submission.STOP_SECONDS", 0)
    hanging = Path("hanging").absolute()

    def work(item):
        if item == 4 and not hanging.exists():
            hanging.touch()
            while hanging.exists():
                time.sleep(0.01)
        return item

    try:
        assert engine.reduce("test", work, add, range(9), seconds=2) == 36
    finally:
        hanging.unlink()
    assert "overdue" in notices[0].text


def test_a_job_waits_for_queued_workers_and_outlives_a_pinned_one(processes, notices, monkeypatch):
    monkeypatch.setattr("flagfall.engine.membership.FIRST_NOTICE_SECONDS", 0)
    scheduler = processes.scheduler()
    has_died = Path("died").absolute()

    def work(item):
        if item == 3 and not has_died.exists():
            has_died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    with open_client(scheduler.address) as client:
        with pytest.raises(flagfall.UserError, match="no workers"):
            Cluster(client, wait_seconds=0)
        Timer(0.2, processes.workers, [scheduler]).start()
        engine = Cluster(client, listener=notices.append)
        assert notices == [Notice(f"Waiting for a worker to join the scheduler at {scheduler.address}.")]
        wait_until(lambda: len(engine.worker_slots()) == 2)
        assert engine.reduce("test", work, add, range(10), seconds=3, pinned=True) == 45


def test_an_adaptive_cluster_starts_from_nothing_and_grows_for_a_pass():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=0, **options) as cluster, open_client(cluster.scheduler_address) as client:
        cluster.adapt(minimum=0, maximum=3, interval="100ms")
        folder = Path.cwd()

        def work(_):
            (folder / f"worker-{os.getpid()}").touch()
            wait_until(lambda: len(list(folder.glob("worker-*"))) == 3)
            return os.getpid()

        with closing(Cluster(client)) as engine:
            assert engine.threads == 1
            assert len(set(engine.gather("test", work, range(40), seconds=30))) == 3


def test_a_merge_that_fails_ends_the_pass(engine):
    def merge(left, right):
        if left + right > 100:
            raise OverflowError("too many")
        return left + right

    with pytest.raises(OverflowError, match="too many"):
        engine.reduce("test", int, merge, [5] * 40, seconds=40)
