"""How a job scales with workers and with rows."""

import shutil
import time

from distributed import Client, LocalCluster, Security

import flagfall
from benchmarks.inputs import FOLDER, grown, made
from benchmarks.measure import Timing, fresh_run
from benchmarks.scaling import taxi, two_workers

COPIES = 79  # of a month, for a billion rows


def workers(board):
    """On a cluster that is already up, so that starting its processes is not timed."""
    seconds = {}
    for count in (1, 2):
        options = {
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "protocol": "tls://",
            "security": Security.temporary(),
        }
        with LocalCluster(n_workers=count, threads_per_worker=1, **options) as cluster, Client(cluster):
            flagfall.run("taxi", grown("month"), out=FOLDER / "run", overwrite=True, report=False)
            runs = [_on_cluster(cluster, seed) for seed in board.seeds]
        seconds[count] = board.row(f"year, {count} one-thread", f"{runs[-1].answer} tasks", runs).seconds
    board.at_least("two workers: speed-up on one", seconds[1] / seconds[2], 1.7)


def _on_cluster(cluster, seed):
    folder = grown("year")
    shutil.rmtree(FOLDER / "run")
    tasks = cluster.scheduler.n_tasks
    start = time.perf_counter()
    flagfall.run("taxi", folder, set={"seed": seed}, out=FOLDER / "run", report=False)
    return Timing(time.perf_counter() - start, answer=cluster.scheduler.n_tasks - tasks)


def billion(board):
    def repeat(folder):
        # Copies, because links to one file are read once.
        files = sorted(grown("year").iterdir())
        for number in range(COPIES):
            shutil.copyfile(files[number % len(files)], folder / f"trips_{number:03}.parquet")

    for case, folder in (("year", grown("year")), ("a billion rows", made("billion", repeat))):
        timing = fresh_run("run", "taxi", folder)
        board.row(
            f"{case} (ns a row)", "Flagfall", [timing], 1e9 * timing.seconds / timing.answer["rows"]["read"]
        )
    board.at_most("a billion rows: peak MB", timing.megabytes, 2000)

    with two_workers():
        taxi(grown("month"))()
        for case, folder in (("year", grown("year")), ("a billion rows", FOLDER / "billion")):
            command = taxi(folder)
            cpu_before = time.thread_time()
            start = time.perf_counter()
            command()
            timing = Timing(time.perf_counter() - start)
            board.row(f"{case} (driver's CPU, s)", "two workers", [timing], time.thread_time() - cpu_before)


CASES = [workers, billion]
