"""What every kind of model promises."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import flagfall
from flagfall.models.kinds import KINDS, settings_type
from tests.support.tables import make_table

FEATURES = ["a", "b", "colour"]
QUICK = {
    "auto": {"model.effort": "fast"},
    "network": {"model.epochs": 12, "model.learning_rate": 0.01},
    "forest": {"model.trees": 10},
    "xgboost": {"model.rounds": 40},
}
CASES = [
    (kind, target)
    for kind in KINDS
    for target in (["amount", "grade"] if settings_type(kind).supervised else [None])
    if (kind, target)
    not in [("linear", "grade"), ("logistic", "amount"), ("pca", None)]  # tasks/test_transform.py
]


@pytest.mark.parametrize(("kind", "target"), CASES)
def test_fit_save_load_predict_and_repeat(kind, target, small_blocks, request):
    table = make_table(1200)
    table.to_parquet("table.parquet", row_group_size=400)
    options = {"target": target, "features": FEATURES, "model": kind, "set": QUICK.get(kind, {})}
    result = flagfall.fit("table.parquet", **options, out="run", report=False, threads=1).result
    run = flagfall.open_run("run")
    predicted, exported = run.predict("table.parquet"), pd.read_parquet(run.export("rows.parquet").path)
    assert predicted.source_row.tolist() == exported.source_row.tolist() == list(range(1200))
    stored = run.to_dask().prediction.compute().tolist()
    assert exported.prediction.tolist() == (pytest.approx(stored, rel=1e-5) if target == "amount" else stored)
    same = np.isclose if target == "amount" else np.equal
    assert same(predicted.prediction, exported.prediction).mean() > (0.99 if kind == "dbscan" else 1 - 1e-9)
    request.getfixturevalue("every_pass_on_the_cluster")  # from here on, every task is pickled
    again = flagfall.fit("table.parquet", **options, threads=3)
    pd.testing.assert_frame_equal(again.predict("table.parquet"), predicted, rtol=1e-5)
    measured = run.evaluate(make_table(500, seed=1))
    if target is None:
        variance = run.schema.to_dask_array(make_table(500, seed=1)).compute().var(0).sum()
        assert measured["baseline"]["inertia_per_row"] == pytest.approx(variance, rel=1e-4)
        assert measured["metrics"]["inertia"] < measured["baseline"]["inertia"]
        return
    test, truth = exported[exported.split == "test"], table[target][exported.split == "test"]
    if target == "grade":
        probabilities = test.filter(like="probability")
        expected = {
            "accuracy": metrics.accuracy_score(truth, test.prediction),
            "log_loss": metrics.log_loss(truth, probabilities),
            "auc": metrics.roc_auc_score(pd.get_dummies(truth), probabilities),
            "average_precision": metrics.average_precision_score(pd.get_dummies(truth), probabilities),
            "f1": metrics.f1_score(truth, test.prediction, average="macro"),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, test.prediction),
        }
        assert measured["metrics"]["accuracy"] > measured["baseline"]["accuracy"] + 0.2
    else:
        expected = {
            "r2": metrics.r2_score(truth, test.prediction),
            "rmse": metrics.root_mean_squared_error(truth, test.prediction),
            "mae": metrics.mean_absolute_error(truth, test.prediction),
        }
        assert measured["metrics"]["r2"] > 0.9
    assert result["metrics"]["test"] == pytest.approx(expected, rel=0.05 if target == "grade" else 1e-5)
    assert result["metrics"]["test"].get("accuracy") == expected.get("accuracy")


@pytest.mark.parametrize("kind", KINDS)
def test_clear_errors_and_no_pickles(kind):
    table, supervised = make_table(200), settings_type(kind).supervised
    target = ("amount" if kind == "linear" else "grade") if supervised else None
    with pytest.raises(flagfall.UserError, match=f"{kind} (needs a|takes no) target"):
        flagfall.fit(table, target=None if supervised else "grade", model=kind)
    with pytest.raises(flagfall.UserError, match=r"unknown key 'model\.nonsense'"):
        flagfall.fit(table, target=target, model=kind, set={"model.nonsense": 1})
    run = flagfall.fit(
        table, target=target, features=FEATURES, model=kind, set=QUICK.get(kind, {}), report=False
    )
    with pytest.raises(flagfall.UserError, match="no column 'b'"):
        run.predict(table.drop(columns="b"))
    [stored] = [path for path in (run.path / "model").iterdir() if path.name != "model.json"]
    assert stored.suffix in (".npz", ".json", ".ubj", ".safetensors")
    stored.write_bytes(stored.read_bytes()[:50])
    with pytest.raises(flagfall.UserError, match="missing or damaged"):
        run.predict(table)
