"""A linear model's trend carries on past the end of its training dates."""

import numpy as np
import pandas as pd
import pytest

import flagfall

KINDS = {
    "linear": {},
    "ridge": {"model.alpha": 30},
    "lasso": {"model.alpha": 0.1},
    "elasticnet": {"model.alpha": 0.02},
}


def truth(times):
    days = (times - pd.Timestamp("2023-12-31")) / pd.Timedelta("1D")
    return days + 2 * times.dt.hour + 5 * times.dt.day_of_week


def history(start, end):
    rng = np.random.default_rng(0)
    hours = pd.date_range(start, end, freq="h", inclusive="left")
    table = pd.DataFrame({"at": rng.choice(hours, 3000)})
    return table.assign(y=truth(table["at"]) + rng.normal(0, 10, 3000))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("start", "end"),
    [("2023-01-01", "2024-01-01"), ("2023-12-01", "2024-01-01"), ("2023-12-10", "2024-02-01")],
)
def test_a_noisy_trend_goes_on(kind, start, end):
    run = flagfall.fit(history(start, end), target="y", model=kind, set=KINDS[kind], report=False)
    week = pd.DataFrame({"at": pd.date_range(end, periods=7 * 24, freq="h")})
    assert np.abs(run.predict(week).prediction - truth(week["at"])).max() < 6
    assert any("at.month" in note and "trend" in note for note in run.result["notes"])
    assert not run.result["model"].get("redundant")


def test_the_log_odds_go_on_rising():
    rng = np.random.default_rng(0)
    day = rng.integers(365, size=3000)
    table = pd.DataFrame({"at": pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")})
    table["y"] = rng.logistic(size=3000) < (day - 300) / 100
    run = flagfall.fit(table, target="y", model="logistic", report=False)
    chance = (
        run.predict(pd.DataFrame({"at": [pd.Timestamp("2024-01-01")]})).filter(like="probability").iloc[0, 1]
    )
    assert chance == pytest.approx(1 / (1 + np.exp(-0.65)), abs=0.07)


def test_over_several_years_the_coefficients_are_the_true_slopes():
    slopes = flagfall.fit(
        history("2020-01-01", "2024-01-01"), target="y", model="linear", report=False
    ).result["model"]["coefficients"]
    found = [slopes[f"at.{part}"] for part in ("elapsed", "year", "month", "day")]
    assert found == pytest.approx([1, 0, 0, 0], abs=0.2)


def test_over_several_years_the_month_is_still_learnt():
    table = history("2021-01-01", "2024-01-01").assign(y=lambda each: 1.5 * each["at"].dt.month)
    result = flagfall.fit(table, target="y", model="linear", report=False).result
    assert result["model"]["coefficients"]["at.month"] == pytest.approx(1.5)
