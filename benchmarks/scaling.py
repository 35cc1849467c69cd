"""What limits a job on a large cluster: the driver's share, the store, and a frozen worker."""

import os
import shutil
import signal
import time
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory
from threading import Timer
from unittest.mock import patch

import fsspec
import psutil
import s3fs
from distributed import Client, LocalCluster
from tests.support.processes import Processes

import flagfall
from benchmarks.inputs import FOLDER, grown
from benchmarks.measure import Timing
from flagfall.engine.cluster.local import local_cluster
from flagfall.engine.options import ClusterOptions

RUN = FOLDER / "run"
PARTS = FOLDER / "parts"
MAX_SHARE = 0.03
FREEZE_AFTER_SECONDS = 0.15

_fetched_sizes = []  # in a worker


@contextmanager
def two_workers(stock=False):
    """The cluster of `--workers 2 --threads 1`, or one with Dask's own settings. Yields the workers' processes."""
    if stock:
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        started = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    else:
        started = local_cluster(ClusterOptions(workers=2, threads=1))
    with started as cluster, Client(cluster):
        yield [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]


def taxi(files, **options):
    shutil.rmtree(RUN, ignore_errors=True)
    return lambda: flagfall.run("taxi", files, out=RUN, report=False, **options)


def driver_share(board):
    """This process holds the driver, the scheduler and the workers' nannies. The cluster is warm."""
    year = grown("year")
    months = sorted(year.iterdir())[:3]

    def predict():
        shutil.rmtree(PARTS, ignore_errors=True)
        return lambda: flagfall.open_run(RUN).predict(months, out=PARTS)

    # Each prepares a command, which is then timed.
    commands = {
        "taxi year": lambda: taxi(year),
        "describe three months": lambda: lambda: flagfall.describe(months),
        "predict three months": predict,
    }
    for stock in (False, True):
        with two_workers(stock) as workers:
            for name, prepare in commands.items():
                prepare()()
                runs = [_with_cpu_share(prepare(), workers) for _ in board.seeds]
                share = median(run.answer for run in runs)
                settings = "Dask's settings" if stock else "`--workers 2`"
                board.row(
                    f"{name} (driver and scheduler CPU, % of the workers')", settings, runs, 100 * share
                )
                if not stock:
                    board.at_most(f"{name}: driver and scheduler CPU over the workers'", share, MAX_SHARE)
    shutil.rmtree(PARTS)


def _with_cpu_share(command, workers):
    def workers_cpu():
        return sum(sum(worker.cpu_times()[:2]) for worker in workers)

    workers_before = workers_cpu()
    own_before = time.process_time()
    start = time.perf_counter()
    command()
    seconds = time.perf_counter() - start
    own_cpu = time.process_time() - own_before
    return Timing(seconds, answer=own_cpu / (workers_cpu() - workers_before))


def store_traffic(board):
    """The taxi month with its run folder on a mock S3 server. Each of two workers has its own disk."""
    with TemporaryDirectory() as logs, Processes(logs) as processes:
        _, environment = processes.s3()
        environment["AWS_EC2_METADATA_DISABLED"] = "true"
        with patch.dict(os.environ, environment), two_workers():
            fsspec.filesystem("s3", skip_instance_cache=True).mkdir("bucket")
            client = Client.current()
            client.run(_count_fetched_bytes)
            fetched = {}
            for steps in (1, 20):
                settings = {"model.k": 100, "model.max_iter": steps, "model.tol": 0}
                start = time.perf_counter()
                run = flagfall.run("taxi", grown("month"), out=f"s3://bucket/{steps}", set=settings)
                timing = Timing(time.perf_counter() - start)
                assert run.result["model"]["iterations"] == steps
                fetched[steps] = sum(client.run(_take_fetched_bytes).values())
                board.row(
                    "taxi month on S3, k = 100 (MB fetched)", f"{steps} steps", [timing], fetched[steps] / 1e6
                )
    board.at_most("bytes fetched by 20 steps over those of one", fetched[20] / fetched[1], 1.2)


def _count_fetched_bytes():
    real_call = s3fs.S3FileSystem._call_s3

    async def counting_call(store, method, *arguments, **options):
        reply = await real_call(store, method, *arguments, **options)
        if method == "get_object":
            _fetched_sizes.append(reply["ContentLength"])
        return reply

    s3fs.S3FileSystem._call_s3 = counting_call


def _take_fetched_bytes():
    total = sum(_fetched_sizes)
    _fetched_sizes.clear()
    return total


def frozen_worker(board):
    """One of two workers gets SIGSTOP during the taxi month."""
    with two_workers() as workers:
        taxi(grown("month"))()
        timings = {}
        for name in ("undisturbed", "frozen"):
            command = taxi(grown("month"))
            if name == "frozen":
                Timer(FREEZE_AFTER_SECONDS, workers[0].send_signal, [signal.SIGSTOP]).start()
            start = time.perf_counter()
            model = command().result["model"]
            timings[name] = Timing(time.perf_counter() - start, answer=model)
            board.row("taxi month, two workers", name, [timings[name]])
        workers[0].send_signal(signal.SIGCONT)
    undisturbed, frozen = timings.values()
    board.at_most("a frozen worker: seconds lost", frozen.seconds - undisturbed.seconds, 60)
    board.at_least("a frozen worker: the same result", frozen.answer == undisturbed.answer, 1)


CASES = [driver_share, store_traffic, frozen_worker]
