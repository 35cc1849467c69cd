"""80% intervals on real tables, against LightGBM's quantile objective. Quality is the pinball loss."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import FOLDER
from benchmarks.measure import Timing, flagfall, fresh_run

QUANTILES = [0.1, 0.9]
TARGETS = {
    "cpu_act": "target",
    "diamonds": "price",
    "employee_salaries": "current_annual_salary",
    "house_16H": "target",
}


def pinball_loss(actual, bounds):
    errors = actual[:, None] - bounds
    return np.maximum(errors * QUANTILES, errors * np.subtract(QUANTILES, 1)).mean()


def coverage(actual, bounds):
    return ((bounds[:, 0] <= actual) & (actual <= bounds[:, 1])).mean()


def lightgbm_bounds(inputs, actual, is_test):
    """One model for each quantile, with LightGBM's defaults. The answer is a (test row, quantile) array."""
    import lightgbm

    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude=["number", "bool"]), "category"))
    start = time.perf_counter()
    bounds = []
    for quantile in QUANTILES:
        parameters = {"objective": "quantile", "alpha": quantile, "num_threads": 1, "verbose": -1}
        booster = lightgbm.train(parameters, lightgbm.Dataset(inputs[~is_test], actual[~is_test]))
        bounds.append(booster.predict(inputs[is_test]))
    return Timing(time.perf_counter() - start, answer=np.column_stack(bounds))


def race(board, kind, *options):
    for name, target in TARGETS.items():
        case = f"80% intervals, {kind}, {name}"
        path = Path(os.environ["FLAGFALL_DATA"], "tables", f"{name}.csv.gz")
        settings = [f"--set=model.quantiles={QUANTILES}", "--set=data.test_fraction=0.25"]
        run = fresh_run("fit", path, f"--target={target}", *options, *settings)
        flagfall("export", FOLDER / "run", "--out", FOLDER / "run" / "rows.parquet")
        rows = pd.read_parquet(FOLDER / "run" / "rows.parquet")
        is_test = (rows.split == "test").to_numpy()
        inputs = pd.read_csv(path).iloc[rows.source_row]
        actual = inputs.pop(target).to_numpy(float)

        bounds = rows[["prediction_q10", "prediction_q90"]].to_numpy()[is_test]
        ours = board.row(case, "Flagfall", [run], pinball_loss(actual[is_test], bounds))
        peer = lightgbm_bounds(inputs, actual, is_test)
        tool = f"LightGBM, covering {coverage(actual[is_test], peer.answer):.1%}"
        theirs = board.row(case, tool, [peer], pinball_loss(actual[is_test], peer.answer))
        board.at_least(f"{case}: coverage", coverage(actual[is_test], bounds), 0.77)
        board.at_most(f"{case}: coverage", coverage(actual[is_test], bounds), 0.83)
        board.at_most(f"{case}: pinball loss over LightGBM's", ours.answer / theirs.answer, 1)


def default_intervals(board):
    race(board, "default kind")


def xgboost_intervals(board):
    race(board, "xgboost", "--model=xgboost", "--threads=1")


CASES = [default_intervals, xgboost_intervals]
