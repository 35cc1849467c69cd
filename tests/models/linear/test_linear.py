import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import make_classification, make_regression
from sklearn.metrics import root_mean_squared_error
from sklearn.utils.estimator_checks import parametrize_with_checks

import flagfall
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.passes import Threads
from flagfall.inputs.config import DataSettings
from flagfall.models.linear.design import Design
from flagfall.models.linear.factors import Factoriser
from flagfall.models.linear.logistic import LogisticSettings
from flagfall.models.linear.ordinary import LinearSettings
from flagfall.schema.features import Feature, Schema
from tests.support.tables import make_table

ESTIMATORS = ["LinearRegression", "Ridge", "Lasso", "ElasticNet", "LogisticRegression"]


@pytest.fixture(params=[1, 7], ids=["one block", "seven blocks"])
def fit(request, monkeypatch):
    if request.param == 7:
        monkeypatch.setattr("flagfall.ingest.stage.MAX_SLOTS", 128)

    def fit(table, target, kind, features=(), **model):
        settings = {"data.test_fraction": 0} | {f"model.{key}": value for key, value in model.items()}
        run = flagfall.fit(table, target=target, features=features, model=kind, set=settings)
        assert len(list(run.path.glob("data.zarr/features/c.*"))) == request.param
        return run.result["model"]

    return fit


def test_boston(cli, data):
    shown, model = cli("run", "boston", "--out", "run"), flagfall.open_run("run").result["model"]
    expected = {
        "(intercept)": (36.459488, 5.103459),
        "rm": (3.809865, 0.417925),
        "nox": (-17.766611, 3.819744),
        "lstat": (-0.524758, 0.050715),
    }
    for name, figures in expected.items():
        assert (model["estimates"][name]["estimate"], model["estimates"][name]["std_error"]) == pytest.approx(
            figures, abs=6e-7
        )
    assert "R² 0.740643" in shown
    descent = flagfall.run("boston-gd").result
    assert descent["metrics"]["train"]["r2"] == pytest.approx(0.73375, abs=6e-6)
    assert (descent["model"]["cost"], descent["metrics"]["test"]["r2"]) == pytest.approx(
        (11.389, -0.216), abs=6e-4
    )


@pytest.mark.parametrize(
    "formula", ["amount ~ a + b", "amount ~ log(a) + I(b**2) + a:b", "amount ~ a - 1", "amount ~ a * colour"]
)
@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_the_table_matches_statsmodels(fit, formula):
    table = make_table(850)
    model = fit(table, None, "linear", formula=formula)
    expected = smf.ols(
        formula.replace("log", "np.log").replace("colour", "C(colour, Treatment('red'))"), table
    ).fit()
    rows = np.column_stack(
        [expected.params, expected.bse, expected.tvalues, expected.pvalues, expected.conf_int()]
    )
    found = sorted(list(each.values()) for each in model["estimates"].values())
    np.testing.assert_allclose(found, sorted(rows.tolist()), rtol=1e-6, atol=1e-12)
    assert (model["r2"], model["adjusted_r2"]) == pytest.approx((expected.rsquared, expected.rsquared_adj))


@pytest.mark.parametrize(
    "formula",
    [
        "amount ~ open('made', 'w')",
        "amount ~ {open('made', 'w')}",
        "open('made', 'w') ~ a",
        "amount ~",
        "amount ~ " + "*".join("abcdefghijklmnopqrst"),
    ],
)
def test_a_formula_runs_no_code(formula, tmp_path):
    with pytest.raises(flagfall.UserError, match=r"model\.formula cannot be"):
        flagfall.fit(make_table(30), model="linear", set={"model.formula": formula})
    assert not (tmp_path / "made").exists()


def test_settings_imply_a_copy_of_the_data_table_and_checking_changes_nothing():
    data = DataSettings(hints={"a": "continuous"})
    settings = LinearSettings(kind="linear", formula="y ~ a + a:C(b)")
    implied = settings.data_for(data)
    settings.check(implied)
    hints = {"a": "continuous", "b": "categorical"}
    assert implied == DataSettings(target="y", features=["a", "b"], hints=hints, task="regression")
    assert data == DataSettings(hints={"a": "continuous"})

    data = DataSettings(target="y")
    assert LogisticSettings().data_for(data).task == "classification"
    for settings in (LogisticSettings(), LinearSettings()):
        settings.check(data)
    assert data == DataSettings(target="y")


@pytest.mark.parametrize(
    ("settings", "task", "message"),
    [
        (LinearSettings(), "classification", "Use logistic"),
        (LogisticSettings(), "regression", "Use linear"),
        (LinearSettings(formula="z ~ a"), None, "predicts z, but data.target is y"),
    ],
)
def test_settings_that_contradict_the_data_table_are_refused(settings, task, message):
    with pytest.raises(flagfall.UserError, match=message):
        settings.check(settings.data_for(DataSettings(target="y", task=task)))


def test_a_block_of_many_levels_returns_only_the_nonzero_products():
    class Weighing(Threads):
        def map(self, *arguments):
            self.results = list(super().map(*arguments))
            return iter(self.results)

    rng = np.random.default_rng(0)
    levels = [str(level) for level in range(200)]
    categories = [Feature(name, "categorical", categories=levels) for name in "ab"]
    encoding = Encoding.of(Schema(categories, [Feature("y", "continuous")]))
    values = np.vstack([rng.integers(200, size=(2, 3000)), rng.normal(size=3000)])
    engine = Weighing(1)
    matrix = Matrix([Block(0, 3000, values, np.zeros(3), encoding)], encoding, engine)
    grams = Factoriser(Design.of(encoding), np.zeros(1)).fold_grams(matrix, folds=10, seed=0)

    indicators = np.hstack(np.eye(200)[values[:2].astype(int)])
    columns = np.column_stack([np.ones(3000), indicators, values[2]])
    np.testing.assert_allclose(grams.sum(0), columns.T @ columns, atol=1e-9)
    assert grams[:, 0, 0].tolist() == [300] * 10
    assert len(pickle.dumps(engine.results)) < grams.nbytes / 50


def test_a_collinear_column_is_named_and_an_ill_conditioned_one_is_solved(fit):
    table = make_table(850)
    table["sum"] = table.a + 2 * table.b
    table["near"] = table.a + 1e-7 * np.random.default_rng(5).normal(size=850)
    model = fit(table, "amount", "linear", ["a", "b", "sum", "near"])
    columns = np.column_stack([np.ones(850), table.a, table.b, table.near])
    assert (model["redundant"], model["coefficients"].pop("sum")) == (["sum"], 0)
    np.testing.assert_allclose(
        [model["intercept"], *model["coefficients"].values()],
        np.linalg.lstsq(columns, table.amount)[0],
        rtol=1e-4,
    )


@pytest.mark.parametrize("name", ["Ridge", "Lasso", "ElasticNet"])
@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_the_penalty_is_cross_validated(fit, name):
    rows, target = make_regression(850, 60, n_informative=4, noise=150, random_state=0)
    model = fit(pd.DataFrame(rows).assign(y=target), "y", name.lower())
    std = rows.std(0, ddof=1)
    expected = getattr(linear_model, name)(model["alpha"], tol=1e-10).fit(rows / std, target)
    np.testing.assert_allclose(
        [model["intercept"], *model["coefficients"].values()],
        [expected.intercept_, *expected.coef_ / std],
        atol=1e-4,
    )
    folds = None if name == "Ridge" else 10  # RidgeCV is quick only when it leaves one row out
    chosen = (
        getattr(linear_model, f"{name}CV")(alphas=model["path"]["alphas"], cv=folds)
        .fit(rows / std, target)
        .alpha_
    )
    assert 0.5 < model["alpha"] / chosen < 2


def shops(levels, rows=850):
    table, rng = make_table(rows), np.random.default_rng(2)
    shop = rng.integers(levels, size=rows)
    table["shop"] = [f"s{each}" for each in shop]
    table["amount"] = table.amount + 3 * rng.normal(size=levels)[shop]
    table.loc[::9, ["b", "colour"]] = None  # so that their indicators for missing are the same column
    return table


@pytest.mark.parametrize("most_filled", [0, 1e10], ids=["by products", "by QR"])
def test_least_squares_with_categories_matches_statsmodels(fit, most_filled, monkeypatch):
    monkeypatch.setattr("flagfall.models.linear.factors.MAX_PRODUCTS_FILLED", most_filled)
    table = shops(40)
    model = fit(table, "amount", "linear", ["a", "b", "colour", "shop"])
    filled = table.fillna({"b": table.b.mean(), "colour": "none"})
    expected = smf.ols("amount ~ a + b + C(colour, Treatment('red')) + shop", filled).fit()
    assert (model["redundant"], model["r2"]) == (["colour=(missing)"], pytest.approx(expected.rsquared))
    for ours, theirs in {"a": "a", "colour=green": "C(colour, Treatment('red'))[T.green]"}.items():
        found = model["estimates"][ours]
        assert (found["estimate"], found["std_error"]) == pytest.approx(
            (expected.params[theirs], expected.bse[theirs])
        )


@pytest.mark.parametrize(
    ("target", "kind", "settings", "oracle"),
    [
        ("amount", "ridge", {"alpha": 3}, linear_model.Ridge(3)),
        ("amount", "lasso", {"alpha": 0.01}, linear_model.Lasso(0.01, tol=1e-12)),
        ("high", "logistic", {}, linear_model.LogisticRegression(tol=1e-12, max_iter=9999)),
        ("grade", "logistic", {}, linear_model.LogisticRegression(tol=1e-12, max_iter=9999)),
    ],
)
def test_categories_give_the_coefficients_of_filled_indicators(fit, target, kind, settings, oracle):
    table, features = shops(40).assign(high=lambda each: each.amount > 126), ["a", "b", "shop"]
    model = fit(table, target, kind, features, **settings)
    numbers = table[["a", "b"]]
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0).assign(**{"b is missing": table.b.isna()})
    columns = scaled.join(pd.get_dummies(table.shop, "shop", "="))[list(model["coefficients"])]
    expected = oracle.fit(columns.astype(float), table[target]).coef_.squeeze().T
    np.testing.assert_allclose(list(model["coefficients"].values())[2:], expected[2:], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "oracle"), [("ridge", linear_model.Ridge(1)), ("lasso", linear_model.Lasso(1e-4))]
)
def test_categories_past_the_indicators_predict_as_well_as_with_their_own(kind, oracle):
    table = shops(1200, 12_000).dropna()
    train, test = table[:9000], table[9000:]
    settings = {"data.test_fraction": 0, "model.alpha": oracle.alpha}
    run = flagfall.fit(
        train, target="amount", features=["a", "b", "colour", "shop"], model=kind, set=settings
    )
    columns = sparse.csr_matrix(
        pd.get_dummies(table[["b", "colour", "shop"]]).assign(a=table.a / 10 - 5).astype(float)
    )
    expected = root_mean_squared_error(
        test.amount, oracle.fit(columns[:9000], train.amount).predict(columns[9000:])
    )
    assert flagfall.open_run(run.path).evaluate(test)["metrics"]["rmse"] == pytest.approx(expected, rel=0.02)
    assert any("rarest categories of shop" in note for note in run.result["notes"])


@pytest.mark.parametrize("classes", [2, 4])
def test_logistic_coefficients_match_scikit_learn(fit, classes):
    rows, target = make_classification(850, 6, n_informative=4, n_classes=classes, random_state=0)
    rows[:, 0] = 1e6 + 1e4 * rows[:, 0]
    model, std = fit(pd.DataFrame(rows).assign(y=target), "y", "logistic"), rows.std(0, ddof=1)
    expected = linear_model.LogisticRegression(tol=1e-12, max_iter=9999).fit(
        (rows - rows.mean(0)) / std, target
    )
    np.testing.assert_allclose(
        np.array(list(model["coefficients"].values())).T * std, expected.coef_.squeeze(), atol=1e-4
    )
    assert model["passes"] <= 8


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_many_rows_need_few_passes_and_many_weights_use_lbfgs(monkeypatch):
    rows, target = make_classification(500_000, 6, random_state=0)
    expected = linear_model.LogisticRegression(tol=1e-10).fit(rows, target)
    newton = flagfall.LogisticRegression().fit(rows, target)
    monkeypatch.setattr("flagfall.models.linear.logistic.MAX_WEIGHTS_FOR_NEWTON", 0)
    assert newton.n_iter_ <= 3
    for model in (newton, flagfall.LogisticRegression().fit(rows, target)):
        np.testing.assert_allclose(model.predict_proba(rows), expected.predict_proba(rows), atol=2e-3)


def test_gradient_descent_that_diverges_is_explained():
    with pytest.raises(flagfall.UserError, match="diverged"):
        flagfall.fit(
            make_table(99), target="amount", model="linear", set={"model.solver": "gd", "data.scale": "none"}
        )


@parametrize_with_checks([getattr(flagfall, name)() for name in ESTIMATORS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("memory", [0, 0.25])
def test_estimators_take_dask_arrays(name, memory, monkeypatch):
    monkeypatch.setattr("flagfall.engine.graphs.MEMORY_SHARE", memory)
    rows, target = make_regression(700, 5, noise=30, random_state=0)
    target = np.where(target > 0, "up", "down") if "Logistic" in name else target
    expected = getattr(linear_model, name)(
        tol=1e-10, **({"solver": "newton-cholesky"} if "Logistic" in name else {})
    ).fit(rows + 50, target)
    lazy = da.from_array(rows + 50, chunks=100)
    model = getattr(flagfall, name)().fit(lazy, da.from_array(target, chunks=333))
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-4, atol=1e-6)
    assert model.predict(lazy).compute().tolist() == pytest.approx(
        expected.predict(rows + 50).tolist(), abs=1e-3
    )
