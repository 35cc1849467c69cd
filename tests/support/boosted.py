"""Small XGBoost jobs and models, for the tests with real and with fake GPUs."""

import json
from dataclasses import replace

import numpy as np
import xgboost

import flagfall
from flagfall.dataset.matrix import Block
from flagfall.models.boosting.model import BoostedTrees
from tests.support.tables import make_table

MODELS = ["one target", "two targets", "two classes", "three classes"]


def table_with_gaps():
    """A table with missing values in a number and in a category."""
    table = make_table(2000)
    table.loc[::17, "a"] = np.nan
    table.loc[::23, "colour"] = None
    return table


def fit(target, device, **settings):
    """A run that predicts `target` from `table_with_gaps` on `device`, with the model's `settings`."""
    features = [name for name in ("a", "b", "colour") if name not in np.atleast_1d(target)]
    return flagfall.fit(
        table_with_gaps(),
        target=target,
        features=features,
        model="xgboost",
        device=device,
        set={f"model.{key}": value for key, value in settings.items()},
        report=False,
    )


def tune_depth(device):
    """The `tune` result of a search over two depths on `device`."""
    job = {
        "data": {"target": "amount", "features": ["a", "b", "colour"]},
        "model": {"kind": "xgboost", "rounds": 10},
        "tune": {"grid": {"model.max_depth": [1, 4]}, "folds": 2},
    }
    return flagfall.tune(job, table_with_gaps(), device=device, report=False).result["tune"]


def boosted_trees(model):
    """Trees for `model`, one of `MODELS`, that split on a number and a category, and a block with gaps in both."""
    rng = np.random.default_rng(0)
    number = rng.normal(size=500)
    category = rng.integers(0, 40, 500)
    signal = number + category % 3
    labels, classes, parameters = {
        "one target": (signal, 0, {}),
        "two targets": (np.column_stack([signal, -number]), 0, {}),
        "two classes": (signal > 1, 2, {"objective": "binary:logistic"}),
        "three classes": (np.digitize(signal, [0, 2]), 3, {"objective": "multi:softprob", "num_class": 3}),
    }[model]
    rows = np.column_stack([number, category])
    rows[rng.random(rows.shape) < 0.1] = np.nan
    matrix = xgboost.DMatrix(rows, labels, feature_types=["q", "c"], enable_categorical=True, nthread=1)
    booster = xgboost.train(parameters | {"nthread": 1}, matrix, num_boost_round=5)
    trees = BoostedTrees(bytes(booster.save_raw("ubj")), classes, comparisons=30)
    block = Block.of(rows)
    return trees, replace(block, encoding=replace(block.encoding, targets=(2, 2)))


def booster_device(booster):
    """The device that `booster` is set to, such as "cuda:0"."""
    return json.loads(booster.save_config())["learner"]["generic_param"]["device"]
