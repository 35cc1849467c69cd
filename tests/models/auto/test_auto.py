"""The `auto` kind on tables that fit in memory. All of them are synthetic, except in the last test."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error

import flagfall
from flagfall.errors import UserError
from flagfall.models.auto import bagging
from flagfall.models.contract import load_arrays
from tests.support.tables import is_test_row, make_customers, make_table

FAST = {"model.effort": "fast"}


def fit(table, target="y", settings=FAST, **options):
    return flagfall.fit(table, target=target, set=settings, report=False, **options)


def weights(run):
    return {part["name"]: part["weight"] for part in run.result["model"]["parts"]}


def stored_arrays(run):
    return {
        f"{path.parent.name}/{name}": array.tobytes()
        for path in (run.path / "model").rglob("arrays.npz")
        for name, array in load_arrays(path.parent).items()
    }


def coded_table(size=3000):
    """`part` is a code with no order, `depth` a quantity, and only the pair of `shop` and `day` means anything."""
    rng = np.random.default_rng(0)
    part, shop, day, depth = rng.integers([[300], [12], [12], [100]], size=(4, size))
    y = (
        rng.normal(size=300)[part]
        + rng.normal(size=(12, 12))[shop, day]
        + depth / 30
        + rng.normal(0, 0.3, size)
    )
    return pd.DataFrame(
        {
            "depth": depth,
            "part": 1000 + 7 * part,
            "shop": np.char.add("s", shop.astype(str)),
            "day": day,
            "y": y,
        }
    )


def test_a_network_is_bagged_where_it_pays_and_predicts_without_torch_or_lightgbm(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(bagging, "SMALL_ROWS", 100)
    inputs = np.random.default_rng(0).normal(size=(1000, 6))
    table = pd.DataFrame(inputs, columns=list("abcdef")).assign(y=np.sin(inputs.sum(1)))
    run = fit(table, settings={}, out="run")

    assert run.result["model"]["kind"] == "auto"
    assert weights(run)["network"] > 0.8
    assert "network" in run.result["model"]["choice"]
    is_test = is_test_row(run).to_numpy()
    trees = HistGradientBoostingRegressor().fit(inputs[~is_test], table.y[~is_test])
    assert run.result["metrics"]["test"]["rmse"] < 0.6 * root_mean_squared_error(
        table.y[is_test], trees.predict(inputs[is_test])
    )

    table.to_parquet("table.parquet")
    script = (
        "import sys; sys.modules.update(torch=None, lightgbm=None); import flagfall; "
        "flagfall.open_run('run').predict('table.parquet', out='alone.parquet')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert pd.read_parquet("alone.parquet").prediction.tolist() == pytest.approx(
        run.predict(table).prediction, abs=1e-5
    )


def test_a_part_that_gains_too_little_gets_no_more_members(monkeypatch):
    monkeypatch.setattr(bagging, "SMALL_ROWS", 100)
    monkeypatch.setattr(bagging, "_has_torch", lambda: False)
    summary = fit(coded_table(), settings={}).result["model"]
    boosted, randomised = summary["parts"]  # the second reads no pairs
    assert (boosted["detail"][:8], randomised["detail"][:8], randomised["weight"]) == (
        "5 models",
        "1 model ",
        0,
    )
    assert "The randomised trees did not lower" in summary["choice"]
    assert "torch is not installed" in summary["choice"]


def test_codes_and_pairs_are_found_and_a_quantity_is_left_alone():
    run = fit(coded_table())
    summary = run.result["model"]
    assert summary["codes"] == ["part"]
    assert summary["combinations"][0] == ["shop", "day"]
    assert run.result["metrics"]["test"]["rmse"] < 0.75  # either effect alone has a spread of 1

    new = pd.DataFrame({"depth": [50, None], "part": [5, None], "shop": ["new", None], "day": [99, None]})
    with pytest.warns(UserWarning):
        assert np.abs(run.predict(new).prediction - 50 / 30).max() < 1


@pytest.mark.parametrize("calibration", [{"model.quantiles": [0.1, 0.9]}, {"model.threshold": "f1"}])
def test_no_test_rows_target_reaches_an_encoding_a_blend_weight_or_a_threshold(calibration, monkeypatch):
    monkeypatch.setattr(bagging, "_has_torch", lambda: False)
    table = coded_table(1200)
    if "model.threshold" in calibration:
        table["y"] = table.y > table.y.median()
    settings = calibration | {"data.shuffle": False}
    first = fit(table, settings=settings, out="first")
    is_test = is_test_row(first).to_numpy()
    table.loc[is_test, "y"] = table.y[is_test].to_numpy()[::-1]
    second = fit(table, settings=settings, out="second")

    assert any(name.endswith(".encodings") for name in stored_arrays(first))
    assert stored_arrays(first) == stored_arrays(second)
    assert first.result["model"] == second.result["model"]
    assert first.result["metrics"]["test"] != second.result["metrics"]["test"]


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_noise_does_little_harm(classes):
    ratios = []
    for seed, size in enumerate([60, 120, 300, 1500]):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(size + 1000, 5)), columns=list("abcde"))
        table["level"] = np.char.add("v", rng.integers(size // 5, size=len(table)).astype(str))
        table["y"] = rng.integers(classes, size=len(table)) if classes else rng.normal(size=len(table))
        scores = fit(table[:size], settings=FAST | {"data.test_fraction": 0}).evaluate(table[size:])
        metric = "log_loss" if classes else "rmse"
        ratios.append(scores["metrics"][metric] / scores["baseline"][metric])
    assert np.mean(ratios) < 1.03


def test_groups_stay_whole_in_the_folds():
    run = fit(make_customers(150, 8), target="coin", settings=FAST | {"data.group_by": "customer_id"})
    assert run.result["model"]["held_out_error"] > 0.65  # with mixed folds the trees would learn each coin
    assert run.result["metrics"]["test"]["log_loss"] < 0.75


@pytest.mark.parametrize("settings", [{"data.weight": "w"}, {"model.class_weight": {"1": 4}}])
def test_weights_move_the_probabilities_as_repeated_rows_would(settings):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=2000)
    y = (rng.random(2000) < np.where(x, 0.5, 0.2)).astype(int)
    table = pd.DataFrame({"x": x, "y": y, "w": 1.0 + 3 * y})
    run = fit(table, features=["x"], settings=FAST | settings)
    assert run.predict(pd.DataFrame({"x": [0, 1]})).probability_1.tolist() == pytest.approx(
        [0.5, 0.8], abs=0.04
    )


def test_several_targets_in_very_different_units():
    table = make_table(800).assign(tiny=lambda rows: 1e9 + rows.b / 100)
    predicted = fit(table, target=["amount", "tiny"], features=["a", "b", "colour"]).predict(table)
    for name in ("amount", "tiny"):
        assert (
            root_mean_squared_error(table[name], predicted[f"prediction_{name}"]) < 0.25 * table[name].std()
        )


@pytest.mark.parametrize("settings", [FAST, {}], ids=["fast", "balanced"])
@pytest.mark.parametrize("y", [[1.5, 2.5], [7.5] * 6, list("abc"), list("aaaaab")])
def test_tiny_tables_give_finite_predictions(y, settings):
    table = pd.DataFrame({"x": np.arange(len(y)) / 2, "gaps": [1.0] + [None] * (len(y) - 1), "y": y})
    predicted = fit(table, settings=settings | {"data.test_fraction": 0}).predict(table)
    assert np.isfinite(predicted.select_dtypes("number")).all(axis=None)


def test_the_members_run_on_a_clusters_workers_and_give_the_same_model(processes, monkeypatch):
    monkeypatch.setattr(bagging, "SMALL_ROWS", 100)
    coded_table(1000).to_parquet("table.parquet")
    alone = fit("table.parquet", out="alone", threads=1)
    scheduler = processes.scheduler()
    processes.workers(scheduler)
    monkeypatch.setattr("flagfall.models.auto.tree_part.Booster", None)  # this process can now grow no member
    assert stored_arrays(fit("table.parquet", out="shared", scheduler=scheduler.address)) == stored_arrays(
        alone
    )


def test_a_damaged_model_is_refused():
    path = fit(make_table(100), target="amount", out="run").path / "model" / "arrays.npz"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="damaged"):
        flagfall.open_run("run").predict(make_table(5))


def test_another_kinds_setting_is_refused_with_that_kinds_name(refusal):
    make_table(50).to_csv("table.csv", index=False)
    assert "--model xgboost" in refusal("fit", "table.csv", "--target=amount", "--set=model.rounds=5")


def test_real_access_codes_are_recognised(data):
    run = fit(data / "tables/amazon_access.csv.gz", target="ACTION")
    assert {"RESOURCE", "ROLE_DEPTNAME"} <= set(run.result["model"]["codes"])
    assert run.result["metrics"]["test"]["auc"] > 0.87
