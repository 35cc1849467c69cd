"""Predicting with trees, beside the library that grew them, in CPU seconds on one thread.

Each tool gets the same float32 values, in the layout that it takes. The orders are synthetic, and `house_16H` is
a real table, whose rows are drawn again to make up the number. Quality is the largest gap to the library's
predictions, over the largest prediction.
"""

import time

import numpy as np
import pandas as pd

from benchmarks.inputs import orders, real
from benchmarks.measure import Timing

ROWS = 100_000
TRAINING_ROWS = 50_000
ROUNDS = 200
SINGLE_ROWS = 200
MISSING_SHARE = 0.1
FLOAT32_ROUNDING = 1e-5


def tables():
    """Yield each table's name, its rows and target, and the columns that are categories."""
    rng = np.random.default_rng(0)
    table = pd.read_parquet(orders(ROWS))
    minutes = table.pop("minutes").to_numpy()
    rows = np.ascontiguousarray(table, np.float32)
    yield "orders", rows, minutes, []
    gappy = np.where(rng.random(rows.shape) < MISSING_SHARE, np.nan, rows)
    yield "orders with categories and gaps", gappy, minutes, [0, 1]

    houses = pd.read_csv(real("tables/house_16H.csv.gz")).sample(ROWS, replace=True, random_state=0)
    prices = houses.pop("target").to_numpy()
    yield "house_16H", np.ascontiguousarray(houses, np.float32), prices, []


def cpu_timings(board, predict, given):
    answer = np.ravel(predict(given))  # also loads the code and makes the tables
    timings = []
    for _ in board.seeds:
        start = time.thread_time()
        predict(given)
        timings.append(Timing(time.thread_time() - start, answer=answer))
    return timings


def race(board, case, tool, theirs, rows, ours, our_input, target=None):
    their_runs = cpu_timings(board, theirs, rows)
    our_runs = cpu_timings(board, ours, our_input)
    expected = their_runs[0].answer
    gap = np.abs(our_runs[0].answer - expected).max() / np.abs(expected).max()
    speed_up = board.row(case, tool, their_runs).seconds / board.row(case, "Flagfall", our_runs, gap).seconds
    board.at_most(f"{case}: gap to {tool}", gap, FLOAT32_ROUNDING)
    if target:
        board.at_least(f"{case}: speed-up on {tool}", speed_up, target)


def one_at_a_time(predict):
    return lambda rows: [predict(row[None]) for row in rows]


def xgboost(board):
    import xgboost

    from flagfall.models.trees.from_xgboost import from_xgboost

    for name, rows, target, categories in tables():
        types = ["c" if column in categories else "q" for column in range(rows.shape[1])]
        matrix = xgboost.DMatrix(
            rows[:TRAINING_ROWS], target[:TRAINING_ROWS], feature_types=types, enable_categorical=True
        )
        for depth in (6, 8):
            booster = xgboost.train({"max_depth": depth, "learning_rate": 0.1}, matrix, ROUNDS)
            booster.set_param({"nthread": 1})
            ensemble = from_xgboost(bytes(booster.save_raw("ubj")))
            case = f"XGBoost, depth {depth}, {name}"
            race(
                board, case, "inplace_predict", booster.inplace_predict, rows, ensemble.sums, rows.T.copy(), 4
            )


def lightgbm(board):
    import lightgbm

    from flagfall.models.trees.from_lightgbm import from_lightgbm

    for name, rows, target, categories in tables():
        data = lightgbm.Dataset(rows[:TRAINING_ROWS], target[:TRAINING_ROWS], categorical_feature=categories)
        booster = lightgbm.train({"verbose": -1}, data, ROUNDS)
        ensemble = from_lightgbm(booster)

        def theirs(rows, booster=booster):
            return booster.predict(rows, num_threads=1)

        def ours(rows, ensemble=ensemble):
            return ensemble.sums(rows.T)

        race(board, f"LightGBM, 31 leaves, {name}", "LightGBM", theirs, rows, ensemble.sums, rows.T.copy(), 4)
        few = rows[:SINGLE_ROWS]
        case = f"LightGBM, {SINGLE_ROWS} single rows, {name}"
        race(board, case, "LightGBM", one_at_a_time(theirs), few, one_at_a_time(ours), few)


def forest(board):
    from sklearn.ensemble import RandomForestRegressor

    from flagfall.models.classical.sampled import TrainingSample
    from flagfall.models.classical.trees import DEFAULT_MAX_LEAVES, Forest, _as_arrays, _concatenate_trees

    for name, rows, target, categories in tables():
        if categories:  # a forest gets indicators and imputed numbers, so this is no new case
            continue
        estimator = RandomForestRegressor(20, max_leaf_nodes=DEFAULT_MAX_LEAVES, random_state=0)
        estimator.fit(rows[:TRAINING_ROWS], target[:TRAINING_ROWS])
        sample = TrainingSample(rows, target, np.empty(0), np.empty(0), seed=0, threads=1, listener=None)
        arrays = _concatenate_trees([_as_arrays(tree.tree_, sample) for tree in estimator.estimators_])
        ours = Forest(None, arrays).outputs
        race(board, f"Forest of 20 trees, {name}", "scikit-learn", estimator.predict, rows, ours, rows, 1.5)


CASES = [xgboost, lightgbm, forest]
