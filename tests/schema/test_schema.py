import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flagfall


def test_titanic(cli, data):
    columns = {each["name"]: each for each in json.loads(cli("describe", "titanic", "--json"))["columns"]}
    schema = flagfall.infer_schema("titanic")
    for age, fare in ((columns["Age"], columns["Fare"]), (vars_of(schema["Age"]), vars_of(schema["Fare"]))):
        assert [age["mean"], age["std"], age["missing"]] == pytest.approx(
            [29.699117647, 14.526497332, 177], abs=1e-8
        )
        assert [fare["mean"], fare["std"]] == pytest.approx([32.204207969, 49.693428597], abs=1e-8)
    assert [schema[name].kind for name in ("Sex", "Embarked", "Name", "Ticket", "PassengerId")] == 2 * [
        "categorical"
    ] + 3 * ["ignored"]
    inputs, target = schema.split("Survived")
    unseen = inputs.to_dask_array("titanic:test").compute()
    assert unseen.shape == (418, inputs.width) == (418, inputs.to_dask_array("titanic").compute().shape[1])
    assert np.isfinite(unseen).all()
    assert target.to_dask_array("titanic").sum().compute() == 342


def vars_of(feature):
    return {key: getattr(feature, key) for key in ("mean", "std", "missing")}


def test_each_kind_and_reason():
    size, rng = 400, np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "index": range(size),
            "customer_id": rng.permutation(size) * 7,
            "shop_id": rng.integers(5, size=size),
            "comment": [f"some words {each}" for each in range(size)],
            "same": 1.5,
            "nothing": np.nan,
            "lists": [[1]] * size,
            "flag": rng.random(size) < 0.5,
            "day": pd.date_range("2024-01-01", periods=size),
            "rooms": rng.integers(1, 5, size),
        }
    )
    found = {each.name: each.reason or each.kind for each in flagfall.infer_schema(frame).features}
    assert found.pop("lists").startswith("holds list")
    assert list(found.values()) == [
        "row index",
        "identifier",
        "categorical",
        "free text",
        "constant",
        "empty",
        "categorical",
        "date",
        "continuous",
    ]
    hinted = flagfall.infer_schema(
        frame, hints={"rooms": "categorical", "shop_id": "continuous", "day": "ignored"}
    )
    assert [hinted[name].kind for name in ("rooms", "shop_id", "day")] == [
        "categorical",
        "continuous",
        "ignored",
    ]
    with pytest.raises(flagfall.UserError, match="Did you mean 'rooms'"):
        flagfall.infer_schema(frame, hints={"room": "ignored"})


def test_encoding_imputes_scales_and_meets_new_categories(small_blocks):
    frame = pd.DataFrame(
        {
            "x": [1.0, 3.0, None, np.inf] * 600,
            "c": ["a", "a", "b", None] * 599 + ["late"] * 4,
            "t": pd.Timestamp("2024-03-01 06:30"),
        }
    )
    frame.loc[0, "t"] = pd.Timestamp("2024-03-02 18:00")
    frame.to_parquet("train.parquet", row_group_size=500)
    schema = flagfall.infer_schema("train.parquet", features=["x", "c"])
    assert schema.columns == ["x", "x is missing", "c=a", "c=b", "c=late", "c=(missing)"]
    new = schema.to_dask_array(pd.DataFrame({"C": ["b ", "B", None], "x": [None, 4, 2]})).compute()
    np.testing.assert_allclose(
        new,
        [[0, 1, 0, 1, 0, 0], [2 / frame.x[np.isfinite(frame.x)].std(), 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1]],
        atol=1e-6,
    )
    dates = flagfall.infer_schema(frame, features=["t"], scale="none").to_dask_array(frame[:2]).compute()
    np.testing.assert_allclose(
        dates, [[2024, 3, 2, 5, 18, 19784.75], [2024, 3, 1, 4, 6.5, 19783.27]], rtol=1e-6
    )


def test_a_word_in_another_letter_case_is_the_same_category():
    frame = pd.DataFrame({"word": ["male", "male", "Male", "female"], "code": ["a", "A", "a", "A"]})
    assert [each.categories for each in flagfall.infer_schema(frame).features] == [
        ["male", "female"],
        ["A", "a"],
    ]


def test_rare_categories_share_a_column_and_too_many_are_refused():
    frame = pd.DataFrame(
        {"c": [f"v{each % 700}" for each in range(11_000)], "key": [f"k{each}" for each in range(11_000)]}
    )
    assert flagfall.infer_schema(frame).columns[-1] == "c=(other)"
    with pytest.raises(flagfall.UserError, match="more than 10,000 different values"):
        flagfall.infer_schema(frame, hints={"key": "categorical"})


def test_a_large_column_says_that_its_median_is_approximate(cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"smooth": np.sort(rng.lognormal(size=400_000)), "few": rng.integers(500, size=400_000)}
    )
    frame.to_parquet("large.parquet", row_group_size=70_000)
    smooth, few = flagfall.describe("large.parquet").columns
    assert (smooth["approximate"], few["approximate"], few["median"]) == (True, False, frame.few.median())
    assert (frame.smooth < smooth["median"]).mean() == pytest.approx(0.5, abs=1e-3)
    assert [smooth["mean"], smooth["std"], smooth["max"]] == pytest.approx(
        [frame.smooth.mean(), frame.smooth.std(), frame.smooth.max()]
    )
    assert "~ marks an approximate median" in cli("describe", "large.parquet", "--out", "page.html")
    assert Path("page.html").read_text().count("Histogram") == 2


def test_california_is_mapped_over_its_counties(data):
    run = flagfall.run("california")
    assert len(run.result["model"]["sizes"]) == 10
    assert all(
        words in run.report.read_text() for words in ("Counties: US Census Bureau", "Mean median_house_value")
    )


def test_fit_clusters_a_mixed_table(cli, data):
    assert "6 " in cli("fit", "penguins", "--out", "run")
    assert flagfall.open_run("run").result["rows"]["kept"] == 344
