"""Importance, partial dependence and errors by segment, for models whose formula is known."""

import numpy as np
import pandas as pd
import pytest

import flagfall
from flagfall.models.linear.model import LinearModel
from flagfall.pipeline.training import stages
from flagfall.tasks.supervised import PROBING_SECONDS
from tests.report.results import MARKUP, visible_text

SIZE = 3000


@pytest.fixture
def fit(monkeypatch):
    """Fits a table. Returns the run, with what its task found for the report."""
    found = []
    run_report = stages.run_report

    def keep_findings(result, findings, *others):
        found.append(findings)
        return run_report(result, findings, *others)

    def fit_with_findings(table, model="linear", **settings):
        return flagfall.fit(table, target="y", model=model, set=settings), found[-1]

    monkeypatch.setattr(stages, "run_report", keep_findings)
    return fit_with_findings


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.usefixtures("every_pass_on_the_cluster", "small_blocks")
def test_dependence_and_segments_are_in_the_columns_own_units(fit, rng):
    table = pd.DataFrame({"size": rng.normal(500, 40, SIZE), MARKUP: rng.choice(["plain", MARKUP], SIZE)})
    is_marked = table[MARKUP] == MARKUP
    table["y"] = 2 * table["size"] + 30 * is_marked + rng.normal(size=SIZE) * np.where(is_marked, 5, 1)
    table.loc[:29, "size"] = np.nan
    run, findings = fit(table)

    by_size, by_level = findings.leading.dependences
    np.testing.assert_allclose(np.diff(by_size.means[:, 0]) / np.diff(by_size.points), 2, rtol=0.01)
    assert by_size.points[[0, -1]] == pytest.approx([418, 582], abs=12)
    assert np.ptp(by_level.means) == pytest.approx(30, abs=1.5)

    rows = run.to_dask().compute().reset_index(drop=True)
    test = table.assign(loss=(rows.prediction - table.y) ** 2)[rows.split == "test"]
    *bins, missing = findings.leading.segments["size"]
    edges = [float(segment.name.split()[-1]) for segment in bins[:-1]]
    binned = pd.cut(test["size"], [-np.inf, *edges, np.inf], right=False)
    levels = sorted(findings.leading.segments[MARKUP])
    for segments, keys in [(bins, binned), (levels, test[MARKUP])]:
        losses = test.loss.groupby(keys, observed=True)
        assert [segment.rows for segment in segments] == losses.size().tolist()
        assert [segment.error for segment in segments] == pytest.approx(
            (losses.mean() ** 0.5).tolist(), rel=1e-4
        )
    assert (missing.name, missing.rows) == ("(missing)", test["size"].isna().sum())

    page = run.report.read_text()
    assert "<script" not in page
    assert f"Error by {MARKUP}" in visible_text(page)
    assert "the mean over a sample of 500 test rows" in page


@pytest.mark.parametrize("axis", ["date", "weekday", "hour"])
def test_a_date_is_drawn_along_the_part_that_matters(fit, rng, axis):
    times = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(700 * 24 * 60, size=SIZE), "min")
    effects = {"date": times >= "2023-01-01", "weekday": times.day_of_week >= 5, "hour": times.hour >= 11}
    table = pd.DataFrame({"when": times, "y": 10 * effects[axis] + rng.normal(0, 0.01, SIZE)})
    run, findings = fit(table, "tree")
    [dependence] = findings.leading.dependences
    step = {"date": np.datetime64("2023-01-01").astype(int), "weekday": 5, "hour": 11}[axis]
    assert dependence.axis == axis
    np.testing.assert_allclose(dependence.means[:, 0], 10 * (dependence.points >= step), atol=0.2)
    assert "before 2022-0" in run.report.read_text()


def test_a_slow_model_of_many_columns_is_probed_within_the_budget(fit, rng, monkeypatch):
    table = pd.DataFrame(rng.normal(size=(SIZE, 60))).add_prefix("x")
    table["y"] = 3 * table.x40 + 2 * table.x7 + rng.logistic(size=SIZE) > 6
    predicted = []
    predict = LinearModel.predict

    def counted_predict(model, block):
        predicted.append(block.size)
        return predict(model, block)

    monkeypatch.setattr(LinearModel, "nanoseconds_per_row", lambda model: 20_000)
    monkeypatch.setattr(LinearModel, "predict", counted_predict)
    run, findings = fit(table, "logistic")
    assert (sum(predicted) - SIZE) * 20e-6 <= PROBING_SECONDS[0]
    assert len(predicted) < 15
    assert list(findings.leading.segments)[:2] == ["x40", "x7"]
    assert np.diff(findings.leading.dependences[0].means[:, 1]).min() > 0
    assert "picked these 12 columns" in run.report.read_text()


def test_weights_reach_the_importance_and_the_segments(fit, rng):
    table = pd.DataFrame({"x": rng.normal(size=SIZE), "w": np.r_[np.ones(2400), rng.integers(2, size=600)]})
    table["y"] = np.where(table.w > 0, table.x + rng.normal(0, 0.1, SIZE), 1000)
    run, findings = fit(table, **{"data.weight": "w", "data.shuffle": False})
    assert run.result["metrics"]["test"]["rmse"] == pytest.approx(0.1, rel=0.15)
    assert max(segment.error for segment in findings.leading.segments["x"]) < 0.15
    assert findings.importance.rises["x"] == pytest.approx(2**0.5 - 0.1, rel=0.15)
    assert "Rows count by their weights" in run.report.read_text()
