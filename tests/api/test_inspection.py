"""What `describe` and `infer_schema` give to Python."""

import numpy as np
import pandas as pd
import pytest

import flagfall


def test_a_description_is_plain_data():
    table = pd.DataFrame(
        {
            "size": [1.5, 2.5, np.nan, 8.0],
            "day": pd.to_datetime(["2024-01-01", "2024-01-03", "2024-01-05", None]),
            "town": ["north", "north", "south", "north"],
        }
    )
    table.to_parquet("table.parquet")
    described = flagfall.describe("table.parquet")
    size, day, town = described.columns

    expected = table["size"].agg(["count", "mean", "std", "min", "median", "max"]).to_dict()
    assert {name: size[name] for name in expected} == pytest.approx(expected)
    assert sum(size["histogram"]["counts"]) == 3
    assert (day["median"], day["histogram"]["from"], day["missing"]) == ("2024-01-03", "2024-01-01", 1)
    assert "std" not in day
    assert dict(zip(town["categories"], town["counts"], strict=True)) == table.town.value_counts().to_dict()
    assert described["columns"] == described.as_json()["columns"] == [size, day, town]


def test_a_list_of_files_is_encoded_lazily():
    table = pd.DataFrame({"size": [1.5, 2.5, 8.0]})
    table.to_parquet("table.parquet")
    rows = flagfall.infer_schema("table.parquet").to_dask_array(["table.parquet"])
    assert np.isnan(rows.shape[0])  # nothing has been read to count them
    assert np.corrcoef(rows.compute()[:, 0], table["size"])[0, 1] == pytest.approx(1)
