"""The taxi job, whole process, from Parquet to centres."""

import os
import tempfile
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
from scipy.cluster.vq import vq

from benchmarks.inputs import grown
from benchmarks.measure import fresh_run, peer
from benchmarks.peers import polars_trips

LIBRARIES = {"Polars + scikit-learn": "sklearn"} | (
    {"Polars + intelex": "sklearnex"} if find_spec("sklearnex") else {}
)


def objectives(folder, center_sets):
    """The inertia of each set of centres, in float64 and with none of the tools' own figures."""
    files = sorted(map(str, folder.iterdir()))
    parts = [
        (len(trips), trips.mean(0), trips.var(0))
        for trips in (polars_trips(file).to_numpy() for file in files)
    ]
    sizes, means, variances = map(np.array, zip(*parts, strict=True))
    mean = np.average(means, axis=0, weights=sizes)
    std = np.sqrt(sizes @ (variances + (means - mean) ** 2) / (sizes.sum() - 1))
    totals = np.zeros(len(center_sets))
    for file in files:
        scaled = (polars_trips(file).to_numpy(order="c") - mean) / std
        totals += [
            np.square(vq(scaled, (np.array(each) - mean) / std, False)[1]).sum() for each in center_sets
        ]
    return totals


def ours(folder, seed, *options, report=False):
    timing = fresh_run("run", "taxi", folder, f"--set=seed={seed}", *options, report=report)
    timing.answer = timing.answer["model"]["centers"]
    return timing


def race(board, case, folder, peers, suffix="parquet"):
    """Each seed runs every tool in turn, so that a busy spell of the machine is shared between them."""
    ours(folder, 0)  # compiles the kernels
    runs = {tool: [] for tool in ["Flagfall", *peers]}
    for seed in board.seeds:
        runs["Flagfall"].append(ours(folder, seed))
        for tool, (name, *extra) in peers.items():
            runs[tool].append(peer(name, folder / f"*.{suffix}", seed, *extra))
    scores = objectives(folder, [each.answer for timings in runs.values() for each in timings]).reshape(
        len(runs), -1
    )
    rows = {
        tool: board.row(case, tool, runs[tool], np.median(score))
        for tool, score in zip(runs, scores, strict=True)
    }
    flagfall = rows.pop("Flagfall")
    board.at_most(
        f"{case}: inertia over the best peer's",
        flagfall.answer / min(each.answer for each in rows.values()),
        1,
    )
    return flagfall, {tool: each.seconds / flagfall.seconds for tool, each in rows.items()}


def month(board):
    peers = {tool: ("polars_kmeans", library) for tool, library in LIBRARIES.items()}
    peers |= {"dask-ml": ("dask_ml_kmeans",)} | ({"Spark": ("spark_kmeans",)} if board.spark else {})
    _, speedups = race(board, "month", grown("month"), peers)
    board.at_least("month: speed-up on the fastest peer", min(speedups.values()), 2)
    board.at_least("month: speed-up on dask-ml", speedups["dask-ml"], 30)


def year(board):
    tool, library = list(LIBRARIES.items())[-1]  # the fastest on the month
    flagfall, speedups = race(board, "year", grown("year"), {tool: ("polars_kmeans", library)})
    board.at_least("year: speed-up on the fastest peer", speedups[tool], 5)
    board.at_most("year: peak MB", flagfall.megabytes, 1500)


def small_workers(board):
    timing = ours(grown("year"), 0, "--workers=2", "--memory-limit=700MB")
    board.row("year, 2 workers of 700 MB", "Flagfall", [timing])
    trouble = sum(word in timing.log.lower() for word in ("paus", "restart"))
    board.at_most("year, 2 workers of 700 MB: pauses and restarts", trouble, 0)


def shapes(board):
    cases = {
        "month": "month",
        "one row group": "one-group",
        "500 files": "small-files",
        "with the report": "month",
    }
    folders, runs = {case: grown(name) for case, name in cases.items()}, {case: [] for case in cases}
    ours(folders["month"], 0, report=True)
    for seed in board.seeds:
        for case, folder in folders.items():
            runs[case].append(ours(folder, seed, report="report" in case))
    usual, one_group, small_files, reported = (
        board.row(case, "Flagfall", runs[case]).seconds for case in cases
    )
    board.at_most("one row group: time over the month's", one_group / usual, 1.5)
    board.at_most("500 files: time over the month's", small_files / usual, 1.5)
    board.at_most("report: seconds added", reported - usual, 1.5)


def seeds(board):
    folder = grown("month")
    scores = objectives(folder, [ours(folder, seed).answer for seed in range(20)])
    board.at_most("month: worst of 20 seeds over the best", scores.max() / scores.min(), 1.005)


def first_run(board):
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        board.row("month, nothing compiled", "Flagfall", [ours(grown("month"), 0)])


CASES = [month, year, small_workers, shapes, seeds, first_run]
