"""Linear models give each level of a category its own coefficient."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import sparse
from scipy.sparse.linalg import lsqr
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

import flagfall


def sales(rows, **levels):
    """`y` is twice `x`, plus an effect for each category."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(5, 2, rows)})
    table["y"] = 2 * table.x + rng.normal(size=rows)
    for name, count in levels.items():
        codes = rng.integers(count, size=rows)
        table[name] = [f"{name}{code}" for code in codes]
        table["y"] += 3 * rng.normal(size=count)[codes]
    return table


def fit(table, model, target="y", **settings):
    settings = {"data.test_fraction": 0} | {f"model.{key}": value for key, value in settings.items()}
    return flagfall.fit(table, target=target, model=model, set=settings, report=False)


def with_indicators(table, categories):
    indicators = OneHotEncoder().fit_transform(table[categories])
    scaled = (table.x - table.x.mean()) / table.x.std()
    return sparse.hstack([scaled.to_numpy()[:, None], indicators], "csr")


@pytest.fixture
def absorb_early(monkeypatch):
    monkeypatch.setattr("flagfall.models.linear.fixed_effects.FEW_COLUMNS", 20)
    monkeypatch.setattr("flagfall.models.linear.fixed_effects.MAX_INDICATORS", 20)


@pytest.mark.parametrize(
    "formula",
    [None, "y ~ x * colour + shop + item", "y ~ x + shop - 1", "y ~ shop", "y ~ log(size) + C(shop)"],
)
@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_fixed_effects_match_statsmodels(formula, absorb_early, small_blocks):
    table = sales(1500, shop=70, item=60, colour=3)
    table["size"] = np.exp(table.x / 5) + np.arange(1500) % 7
    run = fit(table, "linear", formula=formula) if formula else fit(table, "linear")
    oracle = (formula or "y ~ x + shop + item + colour + size").replace("log", "np.log")
    expected = smf.ols(oracle, table).fit()
    model = run.result["model"]
    assert any("fixed effects" in note for note in run.result["notes"])
    np.testing.assert_allclose(
        flagfall.open_run(run.path).predict(table).prediction, expected.predict(), atol=1e-6
    )
    if "- 1" not in oracle:
        assert (model["r2"], model["adjusted_r2"]) == pytest.approx(
            (expected.rsquared, expected.rsquared_adj)
        )
    if "x + " in oracle:
        found = model["estimates"]["x"]
        assert (found["estimate"], found["std_error"]) == pytest.approx((expected.params.x, expected.bse.x))


def test_several_columns_of_thousands_of_levels():
    table = sales(30_000, shop=3000, item=2500)
    table["town"] = "town" + (table.shop.str[4:].astype(int) // 5).astype(str)  # nested
    table["floor_area"] = np.sin(table.shop.str[4:].astype(int))  # constant within a shop
    table.loc[::50, "item"] = None
    run = fit(table, "linear")
    columns = with_indicators(table, ["shop", "item", "town"])
    expected = columns @ lsqr(columns, table.y, atol=1e-12, btol=1e-12)[0]
    np.testing.assert_allclose(run.predict(table).prediction, expected, atol=1e-4)

    model = run.result["model"]
    assert model["redundant"] == ["floor_area"]
    by_hand = model["intercept"] + model["coefficients"]["x"] * table.x
    for name in ("shop", "item", "town"):
        by_hand += (f"{name}=" + table[name].fillna("(missing)")).map(model["coefficients"])
    np.testing.assert_allclose(by_hand, expected, atol=1e-4)


def test_a_level_with_only_test_rows_gets_the_average():
    sales(4000, shop=1200)[["shop", "y"]].to_parquet("sales.parquet")
    run = flagfall.fit("sales.parquet", target="y", model="linear", report=False)
    rows = pd.read_parquet(run.export("rows.parquet", columns=["shop", "y"]).path)
    train = rows[rows.split == "train"]
    expected = rows.shop.map(train.groupby("shop").y.mean()).fillna(train.y.mean())
    np.testing.assert_allclose(rows.prediction, expected)


@pytest.mark.parametrize("cuts", [[10], [7, 13]], ids=["two classes", "three"])
@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_logistic_matches_scikit_learn(cuts):
    table = sales(12_000, shop=1500, item=700)
    table["y"] = np.digitize(table.y, cuts)
    run = fit(table, "logistic")
    columns = with_indicators(table, ["shop", "item"])
    expected = LogisticRegression(solver="newton-cg", tol=1e-10).fit(columns, table.y).predict_proba(columns)
    assert run.result["model"]["converged"]
    np.testing.assert_allclose(run.predict(table).filter(like="probability"), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "settings", "pools"),
    [
        ("tree", {"max_depth": 2}, True),
        ("linear", {}, False),
        ("xgboost", {"rounds": 1}, False),
    ],
)
def test_the_result_says_when_levels_share_an_indicator(kind, settings, pools):
    notes = fit(sales(4000, shop=600), kind, **settings).result["notes"]
    assert any(note.startswith("shop has") and "share one" in note for note in notes) == pools


def test_an_interaction_too_wide_to_factor_falls_back_on_shared_levels(monkeypatch):
    monkeypatch.setattr("flagfall.models.linear.ordinary.MAX_COLUMNS", 550)
    notes = fit(sales(4000, shop=600), "linear", formula="y ~ x:shop").result["notes"]
    assert any("share one" in note for note in notes)
