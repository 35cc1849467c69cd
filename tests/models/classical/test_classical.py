import numpy as np
import pytest
from sklearn import ensemble, neighbors, svm, tree

import flagfall
from flagfall.events import Advanced, PassStarted
from tests.support.tables import make_table

ORACLES = {
    "tree": ({}, tree.DecisionTreeClassifier(random_state=0), tree.DecisionTreeRegressor(random_state=0)),
    "forest": (
        {"model.trees": 7},
        ensemble.RandomForestClassifier(7, random_state=0),
        ensemble.RandomForestRegressor(7, random_state=0),
    ),
    "knn": ({}, neighbors.KNeighborsClassifier(), neighbors.KNeighborsRegressor()),
    "svm": ({}, svm.SVC(break_ties=True), svm.SVR()),
    "svm linear": (
        {"model.kernel": "linear"},
        svm.SVC(kernel="linear", break_ties=True),
        svm.SVR(kernel="linear"),
    ),
}


@pytest.mark.parametrize("target", ["grade", "sign", "amount"])
@pytest.mark.parametrize("name", ORACLES)
def test_the_stored_arrays_predict_what_scikit_learn_does(name, target):
    settings, classifier, regressor = ORACLES[name]
    table, new = make_table(400).assign(sign=lambda each: each.amount > 126), make_table(300, seed=1)
    run = flagfall.fit(
        table,
        target=target,
        features=["a", "b", "colour"],
        model=name.split()[0],
        set=settings | {"data.test_fraction": 0},
        report=False,
    )
    rows, new_rows = (run.schema.to_dask_array(each).compute() for each in (table, new))
    predicted = run.predict(new).prediction.to_numpy()
    if target == "amount":
        mean, std = table.amount.mean(), table.amount.std()
        expected = regressor.fit(rows, (table.amount - mean) / std).predict(new_rows) * std + mean
        assert np.mean(np.abs(predicted - expected) < 0.05) > (
            0.5 if name in ("tree", "forest") else 0.999
        )  # rounding breaks a tree's ties
    else:
        assert np.mean(predicted == classifier.fit(rows, table[target]).predict(new_rows)) > 0.99


def test_a_slow_models_training_metrics_come_from_a_stated_sample():
    table = make_table(20_000)
    run = flagfall.fit(table, target="amount", features=["a", "b", "colour"], model="knn", report=False)
    rows = run.to_dask().compute()
    errors = (rows.amount - rows.prediction).abs().groupby(rows.split, observed=True).mean()
    assert run.result["metrics"]["test"]["mae"] == pytest.approx(errors["test"])
    assert run.result["metrics"]["train"]["mae"] == pytest.approx(errors["train"], rel=0.05)
    assert any("5,000 of the 16,000 training rows" in note for note in run.result["notes"])


def test_a_forest_of_many_classes_grows_in_batches_and_stores_only_the_classes_in_each_leaf(monkeypatch):
    monkeypatch.setattr("flagfall.models.classical.trees.MAX_NODE_VALUES", 1)
    monkeypatch.setattr("flagfall.tasks.task.MAX_OUTPUT_VALUES", 50_000)
    table = make_table(2000)[["a", "b"]].assign(label=np.random.default_rng(0).permutation(2000) % 200)
    settings = {"data.task": "classification", "data.test_fraction": 0, "model.trees": 4}
    events = []
    run = flagfall.fit(table, target="label", model="forest", set=settings, listener=events.append)
    rows = run.schema.to_dask_array(table).compute()
    expected = ensemble.RandomForestClassifier(4, random_state=0).fit(rows, table.label)
    np.testing.assert_allclose(run.predict(table).filter(like="probability"), expected.predict_proba(rows))
    assert run.result["metrics"]["train"]["accuracy"] == expected.score(rows, table.label)
    start = events.index(PassStarted("fit", 4, unit="trees"))
    assert events[start + 1 : start + 5] == [Advanced(1)] * 4
    assert (run.path / "model/arrays.npz").stat().st_size < 500_000
