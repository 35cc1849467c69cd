"""Every command and model kind through each interface, on synthetic inputs of many shapes.

docs/benchmarks.md says what each column holds.
"""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import polars as pl

import flagfall
from benchmarks import measure
from benchmarks.inputs import FOLDER, grown, made
from benchmarks.measure import Timing, fresh_run, peer
from benchmarks.peers import FEATURES
from flagfall.models.kinds import settings_type

HUGE, LARGE, MEDIUM, SMALL = 20_000_000, 2_000_000, 50_000, 2000
COLUMNS = [
    "Command, s",
    "Imports, s",
    "MB",
    "Python, s",
    "Cluster, s",
    "Quality",
    "Peer, s",
    "MB",
    "Quality",
    "Ratio",
]
HEADER = f"\n| Case | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}"
RUN, TEST_ROWS = FOLDER / "run", FOLDER / "test-rows.npy"
BOX = ["-74.1 < pickup_longitude < -73.7", "40.6 < pickup_latitude < 40.9"]
KINDS = {
    **dict.fromkeys(
        ["kmeans", "linear", "ridge", "lasso", "elasticnet", "logistic", "xgboost", "network"], LARGE
    ),
    **dict.fromkeys(["tree", "forest", "knn", "svm"], MEDIUM),
    **dict.fromkeys(["kmedoids", "hierarchical", "dbscan"], 10_000),
}
SETTINGS = {"xgboost": {"model.rounds": 30}, "network": {"model.hidden": [64]}}


def table(rows, width=8, levels=6):
    def make(folder):
        rng = np.random.default_rng([7, rows, width])
        values = 3 * rng.normal(size=(6, width))[rng.integers(6, size=rows)] + rng.normal(size=(rows, width))
        level = rng.zipf(1.3, rows) % levels
        y = (
            values[:, :8] @ rng.normal(size=8)
            + np.sin(values[:, 0])
            + rng.normal(size=levels)[level]
            + rng.normal(size=rows)
        )
        frame = pl.from_numpy(values).with_columns(
            y=y, high=y > np.median(y), level=pl.Series(level).cast(str)
        )
        frame.write_parquet(folder / "table.parquet", row_group_size=250_000)

    return made(f"table-{rows}-{width}-{levels}", make) / "table.parquet"


def trips(name):
    def make(folder):
        frame = pl.read_parquet(grown("other-sample") / "*.parquet")
        if name == "sorted":
            frame = frame.sort("fare_amount")
        if name == "outliers":
            frame = frame.with_columns(
                pl.col("fare_amount") * np.random.default_rng(1).pareto(1.5, len(frame))
            )
        if name == "duplicates":
            frame = frame[:300].sample(len(frame), with_replacement=True, seed=1)
        frame.write_parquet(
            folder / "trips.parquet",
            compression=name if name in ("zstd", "gzip") else "snappy",
            row_group_size=500_000,
        )

    return made(f"trips-{name}", make) / "trips.parquet"


@contextmanager
def persistent_cluster():
    command = [
        sys.executable,
        "-m",
        "flagfall",
        "cluster",
        "up",
        "--workers=2",
        "--folder",
        FOLDER / "cluster",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        print(HEADER)
        try:
            yield f"--scheduler-file={FOLDER}/cluster/scheduler.json"
        finally:
            process.terminate()


def afresh(work, *arguments):
    shutil.rmtree(RUN, ignore_errors=True)
    return work(*arguments)


def in_python(call):
    start = time.perf_counter()
    call()
    return Timing(time.perf_counter() - start)


def race(board, on_cluster, case, words, call, *peer_arguments):
    """One row. A command that fits a model leaves it in RUN, and the peer is given the same test rows."""
    imports = [afresh(measure.import_seconds, *words) for _ in range(2)][-1]
    python = [afresh(in_python, call) for _ in range(2)][-1]
    cluster = [afresh(measure.flagfall, *words, on_cluster) for _ in range(2 * bool(on_cluster))]
    quality = fitted_quality() if RUN.exists() else None
    turns = [(afresh(measure.flagfall, *words), peer(*peer_arguments)) for _ in board.seeds]
    ours, theirs = (
        sorted(each, key=lambda one: one.seconds)[len(each) // 2] for each in zip(*turns, strict=True)
    )
    cells = [
        *(f"{ours.seconds:.2f}", f"{imports:.2f}", f"{ours.megabytes:,.0f}", f"{python.seconds:.2f}"),
        f"{cluster[-1].seconds:.2f}" if cluster else "",
        f"{quality:.4g}" if quality else "",
        *(f"{theirs.seconds:.2f}", f"{theirs.megabytes:,.0f}", f"{theirs.answer:.4g}" if quality else ""),
        f"{ours.seconds / theirs.seconds:.2f}",
    ]
    print(f"| {case} | {' | '.join(cells)} |", flush=True)
    board.at_most(f"{case}: time over the peer's", ours.seconds / theirs.seconds, 1)


def fitted_quality():
    run = flagfall.open_run(RUN)
    if not (test := run.result["metrics"]["test"]):
        return run.result["model"]["inertia"] / run.result["rows"]["kept"]
    np.save(TEST_ROWS, (run.to_dask().split == "test").compute().to_numpy())
    return test.get("rmse") or test["log_loss"]


def fit(board, on_cluster, case, path, kind, features, settings=()):
    target = ("high" if kind == "logistic" else "y") if settings_type(kind).supervised else None
    settings = SETTINGS.get(kind, {}) | dict(settings)
    words = ["fit", path, f"--model={kind}", f"--features={','.join(features)}", "--out", RUN, "--no-report"]
    words += [f"--target={target}"] * bool(target) + [
        f"--set={key}={value}" for key, value in settings.items()
    ]
    call = partial(
        flagfall.fit, path, target=target, features=features, model=kind, set=settings, out=RUN, report=False
    )
    race(board, on_cluster, case, words, call, "general", path, kind, features, target, TEST_ROWS)


def columns(width):
    return [f"column_{each}" for each in range(width)]


def kinds(board):
    with persistent_cluster() as on_cluster:
        for kind, large in KINDS.items():
            for rows in (SMALL, large):
                epochs = {"model.epochs": 2 if rows == LARGE else 50} if kind == "network" else {}
                fit(board, on_cluster, f"{kind}, {rows:,} rows", table(rows), kind, columns(8), epochs)


def inputs(board):
    with persistent_cluster() as on_cluster:
        for name in ("zstd", "gzip", "sorted", "outliers", "duplicates"):
            fit(
                board,
                on_cluster,
                f"kmeans, 4M trips, {name}",
                trips(name),
                "kmeans",
                FEATURES,
                {"data.keep": BOX},
            )
        for kind in ("kmeans", "linear"):
            fit(board, on_cluster, f"{kind}, 300,000 × 200", table(300_000, 200), kind, columns(200))
        for kind in ("ridge", "logistic", "xgboost"):
            fit(
                board,
                on_cluster,
                f"{kind}, 5,000 categories",
                table(500_000, 8, 5000),
                kind,
                [*columns(8), "level"],
            )


def commands(board):
    saved, out = FOLDER / "saved", FOLDER / "out.parquet"
    with persistent_cluster() as on_cluster:
        for rows in (SMALL, LARGE, HUGE):
            path = table(rows)
            run = flagfall.fit(
                path, target="y", features=columns(8), model="linear", out=saved, overwrite=True
            )
            writing, options = ["--out", out, "--overwrite"], {"out": out, "overwrite": True}
            for name, words, call in [
                ("describe", [path], partial(flagfall.describe, path)),
                ("prepare", [path, *writing], partial(flagfall.prepare, path, **options)),
                ("predict", [saved, path, *writing], partial(run.predict, path, **options)),
                ("export", [saved, *writing], partial(run.export, **options)),
                ("evaluate", [saved, path], partial(run.evaluate, path)),
            ]:
                case = f"{name}, {rows:,} rows"
                race(board, on_cluster, case, [name, *words], call, "command", name, path, columns(8), out)


def searches(board):
    job, path = FOLDER / "tune.toml", table(MEDIUM)
    job.write_text(
        f"data = {{ input = '{path}', target = 'y', features = {columns(8)} }}\n"
        "model.kind = 'tree'\ntune.grid.model.max_depth = [2, 4, 8, 12]"
    )
    words = ["tune", job, "--out", RUN, "--no-report"]
    call = partial(flagfall.tune, job, out=RUN, report=False)
    with persistent_cluster() as on_cluster:
        race(
            board,
            on_cluster,
            f"tune, {MEDIUM:,} rows",
            words,
            call,
            "general",
            path,
            "tune",
            columns(8),
            "y",
            TEST_ROWS,
        )
    for rows in (SMALL, HUGE):
        options = {"features": columns(8), "overwrite": True, "report": False}
        runs = [
            flagfall.fit(table(rows), set={"model.k": k}, out=FOLDER / f"k{k}", **options) for k in (4, 6)
        ]
        labels = [run.export(f"{run.path}.parquet", overwrite=True).path for run in runs]
        words = ["compare", *(run.path for run in runs), "--no-report"]
        call = partial(flagfall.compare, *runs)
        race(
            board, None, f"compare, {rows:,} rows", words, call, "command", "compare", labels[0], labels, None
        )


def instant(board):
    for case, limit, run in [
        ("--help", 0.3, lambda: measure.flagfall("--help")),
        ("describe, Titanic", 1, lambda: measure.flagfall("describe", "titanic")),
        ("boston with its report", 3, lambda: fresh_run("run", "boston", report=True)),
    ]:
        run()
        board.at_most(
            f"{case}: seconds", board.row(case, "Flagfall", [run() for _ in board.seeds]).seconds, limit
        )


CASES = [instant, kinds, inputs, commands, searches]
