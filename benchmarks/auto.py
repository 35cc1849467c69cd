"""The default model beside its peers' defaults. Quality is the test rows' log loss or RMSE.

`FLAGFALL_AUTOGLUON` may name a Python that has AutoGluon, whose pins do not go with Flagfall's.
"""

import csv
import json
import os
import shutil
import sys
import time
from functools import cache
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import flagfall
from benchmarks.inputs import FOLDER, made, orders, real
from benchmarks.measure import Timing, fresh_run, timed

TEXT_TABLES = {"amazon_reviews": ["reviewText"]}  # their time is left out
NOISE_SEEDS = 10
NEW_ROWS = 2000


def tables():
    """Yield each table's name, the folder of its 75/25 split, its target and its task."""
    with real("tables/targets.tsv").open() as listing:
        for entry in csv.DictReader(listing, delimiter="\t"):

            def split(folder, entry=entry):
                table = pd.read_csv(real(f"tables/{entry['name']}.csv.gz"))
                classes = table[entry["target"]] if entry["task"] == "classification" else None
                train, test = train_test_split(table, test_size=0.25, random_state=1, stratify=classes)
                train.to_csv(folder / "train.csv", index=False)
                test.to_csv(folder / "test.csv", index=False)

            yield entry["name"], made(f"split-{entry['name']}", split), entry["target"], entry["task"]


def peer(name, *arguments, python=sys.executable):
    """Run a function of `benchmarks.auto_peers`. Its own count of the seconds leaves out its imports."""
    timing = timed(python, "-m", "benchmarks.auto_peers", name, json.dumps(arguments, default=str))
    timing.seconds, timing.answer = json.loads(timing.answer.splitlines()[-1])
    return timing


@cache
def catboost_on(name, folder, target, task):
    return peer("catboost", folder, target, task, TEXT_TABLES.get(name, []))


def error_of(metrics):
    return metrics.get("log_loss") or metrics["rmse"]


def from_python(folder, target, task, effort):
    """The whole run with its report, in a process that has made its imports, as the peers' has."""
    out = FOLDER / "run"
    shutil.rmtree(out, ignore_errors=True)
    settings = {"data.test_input": str(folder / "test.csv"), "data.task": task, "model.effort": effort}
    start = time.perf_counter()
    run = flagfall.fit(folder / "train.csv", target=target, set=settings, out=out)
    return Timing(time.perf_counter() - start, answer=error_of(run.result["metrics"]["test"]))


def from_command_line(folder, target, task, effort):
    settings = [f"data.test_input={folder / 'test.csv'}", f"data.task={task}", f"model.effort={effort}"]
    options = [f"--set={setting}" for setting in settings]
    timing = fresh_run("fit", folder / "train.csv", f"--target={target}", *options, report=True)
    timing.answer = error_of(timing.answer["metrics"]["test"])
    return timing


def race(board, label, fit):
    """Each table's error over CatBoost's, and the total time over CatBoost's. `fit` takes what `tables` yields."""
    ratios = []
    seconds = np.zeros(2)
    for table in tables():
        name = table[0]
        theirs = catboost_on(*table)
        board.row(name, "CatBoost", [theirs], theirs.answer)
        ours = fit(*table)
        board.row(name, label, [ours], ours.answer)
        ratios.append(ours.answer / theirs.answer)
        if name not in TEXT_TABLES:
            seconds += ours.seconds, theirs.seconds
    return ratios, seconds[0] / seconds[1]


def warm_up():
    _, folder, target, task = min(tables(), key=lambda table: (table[1] / "train.csv").stat().st_size)
    from_python(folder, target, task, "balanced")


def balanced(board):
    warm_up()
    for label, run in (("balanced", from_python), ("balanced, whole process", from_command_line)):
        ratios, time_ratio = race(board, label, lambda _, *table, run=run: run(*table, "balanced"))
        board.at_most(f"{label}: error over CatBoost's", geometric_mean(ratios), 0.93)
        board.at_most(f"{label}: worst table", max(ratios), 1.05)
        board.at_most(f"{label}: time over CatBoost's", time_ratio, 1)


def fast(board):
    warm_up()
    ratios, time_ratio = race(board, "fast", lambda _, *table: from_python(*table, "fast"))
    board.at_most("fast: error over CatBoost's", geometric_mean(ratios), 0.99)
    board.at_most("fast: time over CatBoost's", time_ratio, 1 / 3)


def best(board):
    warm_up()
    runs = {}

    def fit(name, *table):
        runs[name] = from_python(*table, "best")
        return runs[name]

    ratios, _ = race(board, "best", fit)
    board.at_most("best: error over CatBoost's", geometric_mean(ratios), 0.90)
    if python := os.environ.get("FLAGFALL_AUTOGLUON"):

        def autogluon(name, *table):
            return peer("autogluon", *table, runs[name].seconds, python=python)

        theirs, _ = race(board, "AutoGluon, in the same time", autogluon)
        board.at_least("AutoGluon: error over CatBoost's", geometric_mean(theirs), geometric_mean(ratios))


def fit_orders(board, millions):
    run = fresh_run(
        "fit", orders(millions * 10**6), "--target=minutes", "--set=data.test_fraction=0.25", report=True
    )
    case = f"{millions} million orders"
    ours = board.row(case, "Flagfall", [run], run.answer["metrics"]["test"]["rmse"])
    board.at_most(f"{case}: peak MB", ours.megabytes, 1000)
    return ours


def large(board):
    ours = fit_orders(board, 30)
    run = peer("lightgbm_in_memory", orders(30 * 10**6), "minutes")
    theirs = board.row("30 million orders", "LightGBM, 200 rounds", [run], run.answer)
    board.at_most("30 million orders: RMSE over LightGBM's", ours.answer / theirs.answer, 0.99)
    board.at_least("30 million orders: speed-up on LightGBM", theirs.seconds / ours.seconds, 3)
    board.at_most("150 million orders: RMSE over that on 30", fit_orders(board, 150).answer / ours.answer, 1)


def small_table(rows, classes, has_signal, seed):
    """Eight numbers, a category and a code. With a signal, two of the numbers explain a third of the variance."""
    rng = np.random.default_rng([seed, rows, classes])
    size = rows + NEW_ROWS
    table = pd.DataFrame(rng.normal(size=(size, 8)), columns=list("abcdefgh"))
    table["colour"] = rng.choice(["red", "green", "blue", "grey"], size)
    table["shop"] = np.char.add("s", rng.integers(rows // 4, size=size).astype(str))
    y = rng.normal(size=size) + has_signal * (table.a + table.b) / 2
    return table.assign(y=pd.qcut(y, classes, labels=False) if classes else y)


def noise(board):
    """Synthetic tables, scored on 2,000 new rows each."""
    for rows, has_signal in ((50, False), (300, False), (5000, False), (50, True), (300, True)):
        for classes in (0, 2, 5):
            timings = []
            for seed in range(NOISE_SEEDS if rows < 1000 else 2):
                table = small_table(rows, classes, has_signal, seed)
                start = time.perf_counter()
                scores = flagfall.fit(table[:rows], target="y", report=False).evaluate(table[rows:])
                ratio = error_of(scores["metrics"]) / error_of(scores["baseline"])
                timings.append(Timing(time.perf_counter() - start, answer=ratio))
            case = (
                f"{rows} rows, {classes or 'no'} classes, {'a weak signal' if has_signal else 'pure noise'}"
            )
            mean = board.row(case, "Flagfall", timings, np.mean([timing.answer for timing in timings]))
            board.at_most(f"{case}: error over the baseline's", mean.answer, 1.05)


CASES = [balanced, fast, best, large, noise]
