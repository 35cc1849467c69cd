"""Every kind with a target fits with `data.weight` and `model.class_weight`, or refuses them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import torch
from sklearn import linear_model, neighbors, svm, tree
from sklearn.utils.class_weight import compute_sample_weight

import flagfall
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.engine.passes import Threads
from tests.support.tables import make_table

NUMBERS = ["a", "b"]


def weighted_table(size=500):
    return make_table(size).assign(w=np.random.default_rng(1).lognormal(0, 1, size))


def fit(table, target, kind, features=NUMBERS, weight="w", **model):
    settings = {"data.test_fraction": 0, "data.scale": "none", "data.weight": weight}
    settings |= {f"model.{key}": value for key, value in model.items()}
    return flagfall.fit(table, target=target, features=features, model=kind, set=settings, report=False)


def probabilities(run, table):
    return run.predict(table).filter(like="probability_").to_numpy()


@pytest.mark.parametrize("path", ["cholesky", "qr", "fixed effects"])
def test_least_squares_matches_statsmodels(path, small_blocks, monkeypatch):
    if path == "qr":
        monkeypatch.setattr("flagfall.models.linear.factors.WELL_CONDITIONED", 2)
    if path == "fixed effects":
        monkeypatch.setattr("flagfall.models.linear.ordinary.columns_to_absorb", lambda *_: [0, 1])
    table = weighted_table()
    table["w"] = table.w.where(table.index % 10 > 0, 0) / 1e4
    run = fit(table, "amount", "linear", [*NUMBERS, "colour", "grade"])
    model = run.result["model"]
    used = table[table.w > 0]
    oracle = smf.wls("amount ~ a + b + colour + grade", used, weights=used.w).fit()
    np.testing.assert_allclose(run.predict(used).prediction, oracle.fittedvalues, rtol=1e-7)
    for name in NUMBERS:
        assert model["estimates"][name]["std_error"] == pytest.approx(oracle.bse[name], rel=1e-6)
    assert (model["r2"], model["adjusted_r2"]) == pytest.approx((oracle.rsquared, oracle.rsquared_adj))


@pytest.mark.parametrize(
    ("kind", "settings", "oracle"),
    [
        ("linear", {"solver": "gd", "learning_rate": 0.005, "steps": 5000}, linear_model.LinearRegression()),
        ("ridge", {"alpha": 300}, linear_model.Ridge(300)),
        ("lasso", {"alpha": 0.5}, linear_model.Lasso(0.5, tol=1e-10)),
        ("elasticnet", {"alpha": 0.5}, linear_model.ElasticNet(0.5, tol=1e-10)),
        ("tree", {"max_depth": 3}, tree.DecisionTreeRegressor(max_depth=3)),
    ],
)
def test_regression_matches_scikit_learn(kind, settings, oracle, small_blocks):
    table = weighted_table()
    expected = oracle.fit(table[NUMBERS], table.amount, table.w).predict(table[NUMBERS])
    np.testing.assert_allclose(
        fit(table, "amount", kind, **settings).predict(table).prediction, expected, 1e-5
    )


def test_a_rare_levels_weight_is_that_of_so_many_rows(monkeypatch):
    rng = np.random.default_rng(0)
    table = make_table(2100).assign(w=rng.integers(1, 4, 2100), town=[f"t{row % 700}" for row in range(2100)])
    table.loc[table.index % 700 < 500, "w"] = 4  # so that both tables have the same commonest levels
    repeated = table.loc[table.index.repeat(table.w)]
    table = table.sort_values("town", ignore_index=True)
    weighted, plain = (
        fit(rows, "amount", "elasticnet", ["a", "town"], weight, alpha=1e-3).predict(table).prediction
        for rows, weight in (
            (pd.concat([table, table[table.w == 4]]).replace({"w": {4: 2}}), "w"),
            (repeated, None),
        )
    )
    np.testing.assert_allclose(weighted, plain, rtol=1e-5)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_regression_matches_scikit_learn(classes, solver, small_blocks, monkeypatch):
    if solver == "lbfgs":
        monkeypatch.setattr("flagfall.models.linear.logistic.MAX_WEIGHTS_FOR_NEWTON", 0)
    table = weighted_table()
    if classes == 2:
        table["grade"] = table.grade == "top"
    run = fit(table, "grade", "logistic", [*NUMBERS, "colour"], class_weight="balanced", C=0.05)
    rows = pd.get_dummies(table[[*NUMBERS, "colour"]])
    totals = table.groupby("grade").w.transform("sum")
    oracle = linear_model.LogisticRegression(C=0.05, solver="newton-cholesky", tol=1e-10)
    oracle.fit(rows, table.grade, table.w * table.w.sum() / classes / totals)
    np.testing.assert_allclose(probabilities(run, table), oracle.predict_proba(rows), atol=2e-4)


@pytest.mark.parametrize(
    ("values", "class_weight"),
    [
        (["no", "yes"], {"yes": 5}),
        ([0, 1], {1: np.float64(5)}),
        ([0, 1], {"1.0": 5, "0": 1}),
        ([False, True], {True: 5}),
        ([False, True], {"true": 5}),
        (["no", "yes"], "balanced"),
    ],
)
def test_classes_are_weighted_by_name(values, class_weight):
    table = make_table(300)
    is_top = table.grade == "top"
    table["y"] = np.array(values)[is_top.astype(int)]
    run = fit(table, "y", "logistic", ["a"], None, class_weight=class_weight)
    weights = compute_sample_weight("balanced" if class_weight == "balanced" else {True: 5, False: 1}, is_top)
    oracle = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(
        table[["a"]], is_top, weights
    )
    np.testing.assert_allclose(probabilities(run, table), oracle.predict_proba(table[["a"]]), atol=1e-5)


def test_a_support_vector_machine_matches_scikit_learn():
    table = weighted_table(200)
    oracle = svm.SVC(break_ties=True).fit(table[NUMBERS], table.grade, table.w)
    assert (
        fit(table, "grade", "svm").predict(table).prediction == oracle.predict(table[NUMBERS])
    ).mean() > 0.99


@pytest.mark.parametrize("by", ["uniform", "distance"])
def test_neighbours_vote_by_their_weights(by):
    table = weighted_table(200)
    new = make_table(30, seed=2)
    distances, nearest = neighbors.NearestNeighbors().fit(table[NUMBERS]).kneighbors(new[NUMBERS])
    shares = table.w.to_numpy()[nearest] / (distances if by == "distance" else 1)
    expected = np.average(table.amount.to_numpy()[nearest], 1, shares)
    np.testing.assert_allclose(
        fit(table, "amount", "knn", weights=by).predict(new).prediction, expected, 1e-5
    )
    expected = np.average(table.grade.to_numpy()[nearest] == "top", 1, shares)
    np.testing.assert_allclose(
        fit(table, "grade", "knn", weights=by).predict(new).probability_top, expected, 1e-3
    )


def with_contradicting_rows(size=1500):
    """Two thirds of the rows say the opposite of the rest, and have next to no weight. Half of them have none."""
    x = np.random.default_rng(0).normal(size=size)
    weights = np.array([1e-4, 1e-7, 0])[np.arange(size) % 3]
    y = np.where(weights == 1e-4, x, -x)
    return pd.DataFrame({"x": x, "w": weights, "number": y, "sign": y > 0})


@pytest.mark.parametrize(
    ("target", "kind", "settings"),
    [
        ("number", "xgboost", {}),
        ("sign", "xgboost", {"patience": 3, "external_memory": True}),
        ("number", "network", {"epochs": 8, "patience": 2}),
        ("sign", "network", {"epochs": 5, "loss": "mse"}),
        ("sign", "forest", {"trees": 5, "min_samples_leaf": 20}),
        ("sign", "svm", {"kernel": "linear", "max_rows": 100, "C": 1e4}),
    ],
)
def test_light_rows_do_not_outvote_heavy_ones(target, kind, settings, small_blocks):
    table = with_contradicting_rows()
    run = fit(table, target, kind, ["x"], **settings)
    new = pd.DataFrame({"x": [-1.0, -0.5, 0.5, 1.0]})
    expected = new.x if target == "number" else new.x > 0
    np.testing.assert_allclose(run.predict(new).prediction.astype(float), expected, atol=0.15)


@pytest.mark.parametrize(("kind", "settings"), [("xgboost", {"rounds": 1}), ("network", {"epochs": 20})])
def test_a_class_weight_moves_the_odds(kind, settings):
    table = pd.DataFrame({"x": np.arange(1000) // 10 % 2, "y": np.arange(1000) % 10 == 0})
    run = fit(table, "y", kind, ["x"], None, class_weight={"true": 3}, **settings)
    np.testing.assert_allclose(probabilities(run, table[:20])[:, 1], 0.25, atol=0.02)
    assert run.result["model"]["history"]["train loss"][-1] == pytest.approx(0.5623, abs=0.05)


def test_weights_are_stored_exactly_enough_in_float32(monkeypatch):
    monkeypatch.setattr("flagfall.ingest.stage.MAX_VALUES_PRECISE", 0)
    table = weighted_table().assign(w=np.resize([1234.567, 1234.567, 1234.567, 0, 1e-9], 500))
    dataset = Dataset(fit(table, "amount", "linear").path / "data.zarr")
    [block] = Subset.whole(dataset).matrix(Encoding.of(dataset.manifest.schema), Threads(1)).blocks
    np.testing.assert_allclose(block.load().row_weights(), table.w, rtol=1e-7)


def test_a_row_without_a_weight_is_dropped_and_counted():
    table = weighted_table()
    table.loc[:2, "w"] = [np.nan, np.inf, -np.inf]
    run = flagfall.fit(table, target="amount", model="linear", set={"data.weight": "w"}, report=False)
    assert run.result["rows"]["dropped"] == {"missing": 3}
    assert "w" not in run.result["model"]["coefficients"]
    assert run.predict(table).prediction.notna().all()
    assert run.predict(table.drop(columns="w")).prediction.notna().all()


def test_evaluate_uses_the_weights_if_the_rows_have_them():
    table = weighted_table()
    run = fit(table, "amount", "linear")
    table.loc[0, "w"] = np.nan
    weighted = run.evaluate(table)
    assert weighted["rows"]["kept"] == 499
    assert "The scores are weighted by w." in weighted["notes"]
    plain = run.evaluate(table.drop(columns="w"))
    assert plain["rows"]["kept"] == 500
    assert any("all count alike" in note for note in plain["notes"])
    for weight, words in ((-1, "cannot be negative"), (0, "nothing to score")):
        with pytest.raises(flagfall.UserError, match=words):
            run.evaluate(table.assign(w=weight))


@pytest.mark.parametrize(
    ("weights", "settings", "words"),
    [
        ([1, -2], {}, "is -2 in a row of .*cannot be negative"),
        ([0], {}, "0 in every kept row"),
        ([1] * 80 + [0] * 20, {"data.shuffle": False}, "0 in every test row"),
        ([0] * 80 + [1] * 20, {"data.shuffle": False}, "0 in every training row"),
        (["heavy", "light"], {}, "heavy"),
        (pd.to_datetime(["2020-01-01"]), {}, "'w'"),
        ([1], {"data.target": None, "model.kind": "kmeans"}, "kmeans cannot weight"),
        ([1], {"data.target": None, "model.kind": "pca"}, "pca cannot weight"),
        ([1], {"model.kind": "network", "model.loss": torch.nn.MSELoss()}, "your own model.loss"),
        ([1], {"model.class_weight": {"tip": 2}}, "no class of grade. Did you mean 'top'"),
        ([1], {"model.class_weight": {"top": 2, "TOP": 3}}, "names one class"),
        ([1], {"model.class_weight": {"top": -2}}, "class_weight"),
        ([1], {"model.class_weight": {"top": np.inf}}, "infinite"),
        ([1], {"model.class_weight": {"top": 0, "middle": 0, "low": 0}}, "every training row"),
        ([1], {"model.class_weight": "balanced", "data.target": "amount"}, "is for classes"),
        ([1], {"model.class_weight": "balanced", "model.kind": "linear"}, "is for classes"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(weights, settings, words):
    table = make_table(100).assign(w=np.resize(weights, 100))
    settings = {"data.target": "grade", "data.weight": "w", "model.kind": "tree"} | settings
    with pytest.raises(flagfall.UserError, match=words):
        flagfall.fit(table, set=settings, report=False)
