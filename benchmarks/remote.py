"""The taxi job on many small Parquet files, from servers that add 50 ms to each request."""

import os
import shutil
from contextlib import contextmanager
from unittest.mock import patch

from benchmarks.inputs import FOLDER, grown, made
from benchmarks.measure import peer
from benchmarks.servers import serving
from benchmarks.taxi import LIBRARIES, ours

THREADS = "--threads=16"
# By default Polars sizes these by the cores, and then mostly waits.
POLARS_REQUESTS = dict.fromkeys(
    [
        "POLARS_CONCURRENCY_BUDGET",
        "POLARS_MAX_CONCURRENT_SCANS",
        "POLARS_NUM_READERS_PRE_INIT",
        "POLARS_ROW_GROUP_PREFETCH_SIZE",
    ],
    "256",
)


def small_files(count):
    """A folder of `count` synthetic files, of 25,498 trips and 1 MB each. Past 500, they repeat."""

    def copy(folder):
        files = sorted(grown("small-files").iterdir())
        for number in range(count):
            shutil.copyfile(files[number % len(files)], folder / f"trips_{number:04}.parquet")

    return made(f"files-{count}", copy)


@contextmanager
def store():
    """A server on which each of the benchmarks' folders is a bucket, and which child processes use as S3."""
    with serving(FOLDER) as server, patch.dict(os.environ, server.environment):
        yield server


def hundred_files(board):
    folder = small_files(100)
    expected = ours(folder, 0).answer  # this also compiles the kernels
    with store() as server:
        for protocol, url in {"HTTP": f"{server.url}/{folder.name}/", "S3": f"s3://{folder.name}"}.items():
            case = f"100 files by {protocol}"
            runs = [ours(url, seed, THREADS) for seed in board.seeds]
            requests = server.take_counts()["requests"] / len(runs) / 100
            timing = board.row(f"{case} (requests a file)", "Flagfall", runs, requests)
            board.at_most(f"{case}: seconds", timing.seconds, 7)
            board.at_most(f"{case}: requests a file", requests, 6)
            board.at_least(f"{case}: the same centres as from a disk", runs[0].answer == expected, 1)


def thousand_files(board):
    """Both tools have as many threads as there are cores."""
    url = f"s3://{small_files(1000).name}/*.parquet"
    tool, library = list(LIBRARIES.items())[-1]
    commands = {
        "Flagfall": lambda seed: ours(url, seed),
        tool: lambda seed: peer("polars_kmeans", url, seed, library),
    }
    runs = {name: [] for name in commands}
    requests = {}
    ours(small_files(100), 0)  # compiles the kernels
    with store() as server, patch.dict(os.environ, POLARS_REQUESTS):
        for seed in board.seeds:
            for name, command in commands.items():
                runs[name].append(command(seed))
                requests[name] = server.take_counts()["requests"] / 1000
    case = "1,000 files on S3"
    rows = {name: board.row(f"{case} (requests a file)", name, runs[name], requests[name]) for name in runs}
    board.at_least(f"{case}: speed-up on {tool}", rows[tool].seconds / rows["Flagfall"].seconds, 1)


CASES = [hundred_files, thousand_files]
