import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss

import flagfall
from flagfall.models.calibration.conformal import conformal_quantile


def make_delays(size, seed=0):
    """The error is exponential, so it is skewed to the right. Its scale depends on a number and a category."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.normal(size=size), "b": rng.uniform(-1, 1, size)})
    table["route"] = rng.choice(["calm", "busy", "mixed"], size)
    table["delay"] = true_quantile(table, rng.random(size))
    return table


def true_quantile(table, quantile):
    scale = np.exp(table.b) * np.where(table.route == "busy", 3, 1)
    return 20 + 4 * table.a + scale * (-np.log(1 - quantile) - 1)


def fit(table, quantiles, target="delay", report=False, **settings):
    settings |= {"model.quantiles": quantiles}
    return flagfall.fit(table, target=target, model="linear", set=settings, report=report)


def inside(values, predicted, prefix="prediction"):
    return values.between(predicted[f"{prefix}_q10"], predicted[f"{prefix}_q90"])


def test_the_conformal_quantile_is_numpys_with_equal_weights_and_follows_unequal_ones():
    values = np.random.default_rng(0).normal(size=30)
    for quantile in (0.01, 0.1, 0.5, 0.93):
        expected = np.quantile(values, quantile, method="weibull")
        assert conformal_quantile(values, np.full(30, 7.0), quantile) == pytest.approx(expected)
    grid = np.linspace(0, 1, 5001)[1:]
    assert conformal_quantile(grid, grid, 0.25) == pytest.approx(0.5, abs=1e-3)


def test_quantiles_cover_each_kind_of_row_and_follow_the_skew():
    run = fit(make_delays(6000), [0.1, 0.5, 0.9], report=True)
    assert run.result["model"]["quantiles"] == [0.1, 0.5, 0.9]
    assert not [note for note in run.result["notes"] if "should" in note]
    new = make_delays(20_000, seed=1)
    predicted = flagfall.open_run(run.path).predict(new)
    is_covered = inside(new.delay, predicted)
    assert is_covered.mean() == pytest.approx(0.8, abs=0.02)
    for part in (new.route == "busy", new.route == "calm", new.b < -0.5, new.b > 0.5):
        assert is_covered[part].mean() == pytest.approx(0.8, abs=0.05)
    for quantile, column in ((0.1, "prediction_q10"), (0.5, "prediction_q50"), (0.9, "prediction_q90")):
        least_loss = mean_pinball_loss(new.delay, true_quantile(new, quantile), alpha=quantile)
        assert mean_pinball_loss(new.delay, predicted[column], alpha=quantile) < 1.06 * least_loss
    above = predicted.prediction_q90 - predicted.prediction_q50
    below = predicted.prediction_q50 - predicted.prediction_q10
    assert (above / below).median() > 2

    measured = run.evaluate(new)["metrics"]
    assert measured["coverage"] == pytest.approx(is_covered.mean(), abs=1e-3)
    assert measured["interval_width"] == pytest.approx((above + below).mean(), rel=1e-4)
    assert measured["below_q50"] == pytest.approx((new.delay < predicted.prediction_q50).mean(), abs=1e-3)
    assert measured["rmse"] == pytest.approx(np.sqrt(((new.delay - predicted.prediction) ** 2).mean()))

    script = (
        "import sys, flagfall; sys.modules['lightgbm'] = None; "
        "print(flagfall.open_run(sys.argv[1]).predict('new.csv').prediction_q90[0])"
    )
    new.head().to_csv("new.csv", index=False)
    printed = subprocess.run([sys.executable, "-c", script, run.path], capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(predicted.prediction_q90[0], rel=1e-5)


def test_skew_that_differs_between_rows_is_learned():
    rng = np.random.default_rng(0)
    side = rng.choice([-1.0, 1.0], 4000)
    table = pd.DataFrame({"side": side, "delay": side * (rng.exponential(size=4000) - 1)})
    upper = fit(table, [0.9]).predict(table).prediction_q90.groupby(side).mean()
    assert upper.tolist() == pytest.approx([1 + np.log(0.9), -1 - np.log(0.1)], abs=0.12)


@pytest.mark.usefixtures("small_blocks", "every_pass_on_the_cluster")
def test_several_targets_with_close_quantiles_and_weights():
    table = make_delays(1500).assign(cost=lambda rows: 1e6 - 10 * rows.delay, w=lambda rows: 1.5 + rows.b)
    table.loc[::7, ["b", "route"]] = None
    table.to_parquet("table.parquet", row_group_size=500)
    run = fit("table.parquet", [0.025, 0.1, 0.101, 0.9], ["delay", "cost"], **{"data.weight": "w"})
    exported = pd.read_parquet(run.export("rows.parquet").path)
    names = [f"prediction_{target}_q{q}" for target in ("delay", "cost") for q in ("2.5", "10", "10.1", "90")]
    assert list(exported.filter(like="prediction")) == ["prediction_delay", "prediction_cost", *names]
    assert np.allclose(run.predict("table.parquet")[names], exported[names])
    assert np.allclose(run.to_dask().compute()[names], exported[names])
    bounds = exported[names].to_numpy().reshape(-1, 2, 4)
    assert (np.diff(bounds) >= 0).all()

    is_test = (exported.split == "test").to_numpy()
    actual = table[["delay", "cost"]].to_numpy()
    is_covered = (bounds[..., 0] <= actual) & (actual <= bounds[..., -1])
    expected = {
        "coverage": is_covered,
        "interval_width": bounds[..., -1] - bounds[..., 0],
        "below_q2.5": actual < bounds[..., 0],
    }
    for name, values in expected.items():
        mean = np.average(values[is_test].mean(1), weights=table.w[is_test])
        assert run.result["metrics"]["test"][name] == pytest.approx(mean)


def test_coverage_is_of_the_weight_and_not_of_the_rows():
    """The weight is no input, so nothing tells the heavy rows, which err ten times as much, from the others."""
    rng = np.random.default_rng(0)
    is_heavy = rng.random(4000) < 0.2
    delay = rng.normal(size=4000) * np.where(is_heavy, 10, 1)
    table = pd.DataFrame({"a": rng.normal(size=4000), "w": np.where(is_heavy, 20.0, 1.0), "delay": delay})
    is_covered = inside(table.delay, fit(table, [0.1, 0.9], **{"data.weight": "w"}).predict(table))
    assert np.average(is_covered, weights=table.w) == pytest.approx(0.8, abs=0.03)
    assert is_covered.mean() > 0.9


def test_one_quantile_has_no_interval():
    run = fit(make_delays(60), [0.9])
    assert "below_q90" in run.result["metrics"]["test"] and "coverage" not in run.result["metrics"]["test"]
    assert any("equally far from every prediction" in note for note in run.result["notes"])


def test_tiny_tables_cover_on_average():
    new = make_delays(2000, seed=99)
    runs = [fit(make_delays(50, seed), [0.1, 0.9]) for seed in range(8)]
    assert np.mean([inside(new.delay, run.predict(new)).mean() for run in runs]) == pytest.approx(
        0.8, abs=0.06
    )


def test_a_target_that_is_predicted_exactly_gets_no_width():
    table = make_delays(300).assign(
        delay=lambda rows: np.where(rows.b > 0, 2.5, 7.5), b=lambda rows: rows.b > 0
    )
    settings = {"model.quantiles": [0.1, 0.9], "data.task": "regression"}
    run = flagfall.fit(table, target="delay", model="tree", set=settings, report=False)
    assert run.result["metrics"]["test"]["interval_width"] == pytest.approx(0, abs=1e-5)


def test_drift_is_warned_of():
    table = make_delays(2000).assign(day=np.random.default_rng(0).permutation(2000))
    steady = fit(table, [0.1, 0.9], **{"data.split_by": "day"})
    assert not [note for note in steady.result["notes"] if "should" in note]
    assert any("3 more times" in note and "the last by day" in note for note in steady.result["notes"])
    table.loc[table.day >= 1600, "delay"] += 2
    drifting = fit(table, [0.1, 0.9], **{"data.split_by": "day"})
    coverage = drifting.result["metrics"]["test"]["coverage"]
    warning = f"{coverage:.1%} of the test rows lie between q10 and q90, where 80% should. The errors drift with day"
    assert drifting.result["notes"][0].startswith(warning)
