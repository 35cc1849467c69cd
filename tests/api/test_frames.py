"""Frames as pandas users have them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import flagfall

RNG = np.random.default_rng(0)


def fit(rows, target="y", **options):
    return flagfall.fit(rows, target=target, model="linear", report=False, **options)


def test_predictions_keep_the_index():
    rows = pd.DataFrame({"x": RNG.random(60)}).assign(y=lambda each: 2 * each.x)
    run = fit(rows)
    shuffled = rows.sample(frac=1, random_state=0)
    indexed = [
        shuffled,
        shuffled.set_index(pd.Index(["a", "b"] * 30, name="x")),
        shuffled.set_index(pd.MultiIndex.from_product([range(30), ["a", "b"]], names=["n", None])),
    ]
    for frame in indexed:
        pd.testing.assert_series_equal(run.predict(frame).prediction, frame.y, check_names=False)
    assert run.predict(shuffled[40:], shuffled[:5]).index.tolist() == [
        *shuffled.index[40:],
        *shuffled.index[:5],
    ]
    lazy = dd.from_pandas(shuffled, npartitions=3, sort=False)
    pd.testing.assert_series_equal(run.predict(lazy).prediction, shuffled.y, check_names=False)


def test_numbered_columns():
    rows = pd.DataFrame(RNG.random((60, 3)))
    rows[3] = RNG.integers(2, size=60)
    rows[0] = 3 * rows[1] + rows[3]
    run = fit(rows, rows.columns[0], features=[1, 3], set={"data.hints": {3: "categorical"}})
    assert (run.schema[3].kind, run.result["model"]["coefficients"]["1"]) == ("categorical", pytest.approx(3))
    assert run.predict(rows, columns=[2])["2"].equals(rows[2])


def test_pandas_own_types():
    x = RNG.random(200)
    rows = pd.DataFrame(
        {
            "band": pd.cut(x, [0, 0.5, 1]),
            "interval": pd.arrays.IntervalArray.from_arrays(np.arange(200) % 3, np.arange(200) % 3 + 1),
            "sparse": pd.arrays.SparseArray(np.where(x > 0.8, x, 0), fill_value=0),
            "dummy": pd.get_dummies(RNG.random(200) > 0.5, sparse=True)[True],
            "month": pd.period_range("2020-01", periods=200, freq="M"),
            "wait": pd.to_timedelta(RNG.integers(100, size=200), "s"),
            "mixed": pd.Series([1, "many"] * 100, dtype=object),
            "nullable": pd.array([1, 2, None, 5] * 50, "Int64"),
        }
    )
    rows["y"] = 5 * (x > 0.5) + 2 * rows["sparse"].to_numpy() + rows.wait.dt.seconds
    run = fit(rows)
    assert [each["kind"][:3] for each in run.result["features"]] == "cat cat con cat dat con cat con".split()  # noqa: SIM905
    assert set(run.schema["band"].categories) == {"(0, 0.5]", "(0.5, 1]"}
    np.testing.assert_allclose(run.predict(rows).prediction, rows.y, atol=1e-6)


def test_objects_that_no_arrow_type_holds_are_text():
    rows = pd.DataFrame({"key": pd.Series([10**30 + 1, None, 2] * 3, dtype=object)})
    assert flagfall.describe(rows).columns[0]["categories"] == [str(10**30 + 1), "2"]


def test_duplicate_names_are_refused():
    with pytest.raises(flagfall.UserError, match="duplicate column names: 1"):
        flagfall.describe(pd.DataFrame([[1, 2]], columns=[1, "1"]))
