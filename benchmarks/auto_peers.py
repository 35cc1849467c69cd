"""The default model's peers, with their defaults. Each returns its seconds after its imports, and its test error."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error


def read_split(folder):
    return [pd.read_csv(Path(folder, name)) for name in ("train.csv", "test.csv")]


def catboost(folder, target, task, texts):
    from catboost import CatBoostClassifier, CatBoostRegressor

    start = time.perf_counter()
    train, test = read_split(folder)
    labels = train.pop(target)
    actual = test.pop(target)
    words = list(train.select_dtypes(exclude="number"))
    for table in (train, test):
        table[words] = table[words].fillna("missing").astype(object)
    options = {"cat_features": [name for name in words if name not in texts], "text_features": texts or None}
    model_type = CatBoostClassifier if task == "classification" else CatBoostRegressor
    model = model_type(verbose=0, allow_writing_files=False, **options).fit(train, labels)
    if task == "classification":
        error = log_loss(actual, model.predict_proba(test), labels=model.classes_)
    else:
        error = root_mean_squared_error(actual, model.predict(test))
    return time.perf_counter() - start, error


def autogluon(folder, target, task, seconds):
    from autogluon.tabular import TabularPredictor

    start = time.perf_counter()
    train, test = read_split(folder)
    if task == "regression":
        options = {"problem_type": task, "eval_metric": "rmse"}
    else:
        problem_type = "binary" if train[target].nunique() == 2 else "multiclass"
        options = {"problem_type": problem_type, "eval_metric": "log_loss"}
    with tempfile.TemporaryDirectory() as path:
        predictor = TabularPredictor(target, path=path, verbosity=0, **options).fit(train, time_limit=seconds)
        [negated_error] = predictor.evaluate(test, auxiliary_metrics=False).values()
    return time.perf_counter() - start, -float(negated_error)


def lightgbm_in_memory(folder, target):
    """The rows are independent, so the last quarter is a random one."""
    import lightgbm

    start = time.perf_counter()
    table = pd.read_parquet(folder)
    labels = table.pop(target).to_numpy()
    rows = table.to_numpy(np.float32)
    codes = [index for index, name in enumerate(table) if name.endswith("_id")]
    del table
    cut = len(rows) * 3 // 4
    dataset = lightgbm.Dataset(rows[:cut], labels[:cut], categorical_feature=codes)
    booster = lightgbm.train({"verbose": -1}, dataset, 200)
    error = root_mean_squared_error(labels[cut:], booster.predict(rows[cut:]))
    return time.perf_counter() - start, error


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
