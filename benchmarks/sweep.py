"""Every command and model kind through each interface, on synthetic inputs that nothing was tuned on.

Command line and peer are whole processes. Python is a call in a warm process. Cluster is the command line
against a standing cluster of two one-thread workers. Quality is the inertia a row, or the test error.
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

LARGE, MEDIUM, SMALL = 2_000_000, 50_000, 2000
HEADER = (
    "\n| Case | Command line, s | MB | Python, s | Cluster, s | Quality | Peer, s | MB | Quality |\n|---|"
    + "--:|" * 8
)
BOX = ["-74.1 < pickup_longitude < -73.7", "40.6 < pickup_latitude < 40.9"]
KINDS = {
    **dict.fromkeys(
        ["kmeans", "linear", "ridge", "lasso", "elasticnet", "logistic", "xgboost", "network"], LARGE
    ),
    **dict.fromkeys(["tree", "forest", "knn", "svm"], MEDIUM),
    **dict.fromkeys(["kmedoids", "hierarchical", "dbscan"], 10_000),
}
SETTINGS = {"xgboost": {"model.rounds": 30}, "network": {"model.epochs": 2, "model.hidden": [64]}}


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
def standing_cluster():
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


def in_python(call):
    shutil.rmtree(FOLDER / "run", ignore_errors=True)
    start = time.perf_counter()
    call()
    return Timing(time.perf_counter() - start)


def show(board, case, line, python, cluster, quality, other):
    cells = [
        f"{line.seconds:.2f}",
        f"{line.megabytes:,.0f}",
        f"{python.seconds:.2f}",
        f"{cluster.seconds:.2f}" if cluster else "",
        f"{quality:.4g}" if quality else "",
    ]
    cells += [f"{other.seconds:.2f}", f"{other.megabytes:,.0f}", f"{other.answer:.4g}" if quality else ""]
    print(f"| {case} | {' | '.join(cells)} |", flush=True)
    board.at_least(f"{case}: speed-up on the peer", other.seconds / line.seconds, 1)


def fit(board, on_cluster, case, path, kind, features, settings=()):
    target = (
        None
        if kind in ("kmeans", "kmedoids", "hierarchical", "dbscan")
        else "high"
        if kind == "logistic"
        else "y"
    )
    settings = SETTINGS.get(kind, {}) | dict(settings)
    words = [
        "fit",
        path,
        f"--model={kind}",
        f"--features={','.join(features)}",
        *[f"--target={target}"] * bool(target),
    ]
    words += [f"--set={key}={value}" for key, value in settings.items()]
    python = in_python(
        lambda: flagfall.fit(
            path, target=target, features=features, model=kind, set=settings, out=FOLDER / "run", report=False
        )
    )
    cluster, line = fresh_run(*words, on_cluster), fresh_run(*words)
    test, model = line.answer["metrics"]["test"], line.answer["model"]
    quality = test.get("rmse") or test.get("log_loss") or model["inertia"] / line.answer["rows"]["kept"]
    show(board, case, line, python, cluster, quality, peer("general", path, kind, features, target))


def columns(width):
    return [f"column_{each}" for each in range(width)]


def kinds(board):
    with standing_cluster() as on_cluster:
        for kind, large in KINDS.items():
            for rows in (SMALL, large):
                fit(board, on_cluster, f"{kind}, {rows:,} rows", table(rows), kind, columns(8))


def inputs(board):
    with standing_cluster() as on_cluster:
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
        for kind in ("ridge", "xgboost"):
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
    with standing_cluster() as on_cluster:
        for rows in (SMALL, LARGE):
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
                python, cluster, line = (
                    in_python(call),
                    measure.flagfall(name, *words, on_cluster),
                    measure.flagfall(name, *words),
                )
                show(
                    board,
                    f"{name}, {rows:,} rows",
                    line,
                    python,
                    cluster,
                    None,
                    peer("command", name, path, columns(8), out),
                )
        job, path = FOLDER / "tune.toml", table(MEDIUM)
        job.write_text(
            f"data = {{ input = '{path}', target = 'y', features = {columns(8)} }}\nmodel.kind "
            "= 'tree'\ntune.grid.model.max_depth = [2, 4, 8, 12]"
        )
        python = in_python(lambda: flagfall.tune(job, out=FOLDER / "run", report=False))
        cluster, line = fresh_run("tune", job, on_cluster), fresh_run("tune", job)
        show(
            board,
            f"tune, {MEDIUM:,} rows",
            line,
            python,
            cluster,
            line.answer["metrics"]["test"]["rmse"],
            peer("general", path, "tune", columns(8), "y"),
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


CASES = [instant, kinds, inputs, commands]
