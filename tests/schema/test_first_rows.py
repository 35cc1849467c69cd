"""Settling a column from its first rows never changes the schema that a profile of all rows gives."""

from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest

from flagfall.engine.passes import Threads
from flagfall.errors import UserError
from flagfall.events import PassStarted, ignore
from flagfall.inputs.config import DataSettings
from flagfall.inputs.row_filter import RowFilter
from flagfall.pipeline.opening.job_input import open_input
from flagfall.schema import inference
from flagfall.schema.profile import profile_columns

ROWS = 90  # in each file
FIRST_ROWS = 30
NAMES = ["index", "Unnamed: 0", "shop_id", "a", "b", "c", "d", "e"]
FLOATS = {
    "fractions": lambda rng: rng.normal(size=ROWS).astype(rng.choice(["f4", "f8"])),
    "count": lambda rng: np.arange(ROWS, dtype=float),
    "few": lambda rng: rng.integers(4, size=ROWS).astype(float),
    "constant": lambda rng: np.full(ROWS, 1.5),
    "constant or infinite": lambda rng: rng.choice([1.5, np.inf], ROWS),
    "late fraction": lambda rng: np.append(np.arange(ROWS - 1), 0.5),
    "empty": lambda rng: np.full(ROWS, np.nan),
}
OTHERS = {
    "small integers": lambda rng: rng.integers(50, size=ROWS, dtype=np.int32),
    "late long integer": lambda rng: np.append(rng.integers(5, size=ROWS - 1), 10**17),
    "late long decimal": lambda rng: [Decimal(row % 5) for row in range(ROWS - 1)] + [Decimal(10**17)],
    "late code": lambda rng: [str(row % 7) for row in range(ROWS - 1)] + ["007"],
    "words": lambda rng: rng.choice(["north", "south"], ROWS),
    "flags": lambda rng: rng.random(ROWS) < 0.5,
    "days": lambda rng: pd.date_range("2024-01-01", periods=ROWS),
    "one day": lambda rng: pd.DatetimeIndex(["2024-01-01"] * ROWS),
}
COLUMNS = FLOATS | OTHERS


def random_job(rng):
    """Files whose columns may change their nature from one to the next, or in the rows that are dropped."""
    names = rng.permutation(NAMES).tolist()
    natures = {name: rng.choice([*FLOATS, *COLUMNS]) for name in names}
    paths = []
    for number in range(rng.integers(1, 4)):
        frame = pd.DataFrame({name: COLUMNS[natures[name]](rng) for name in names})
        frame["wanted"] = (rng.random(ROWS) < 0.7).astype(float)
        for name in names:
            if natures[name] in FLOATS and rng.random() < 0.3:
                frame.loc[frame.wanted == 0, name] = 0.25
            if rng.random() < 0.2:
                natures[name] = rng.choice(list(COLUMNS))
        if number and rng.random() < 0.3:
            frame = frame.drop(columns=names[-1])
        if rng.random() < 0.3:
            paths.append(f"{number}.csv")
            frame.to_csv(paths[-1], index=False)
        else:
            paths.append(f"{number}.parquet")
            frame.to_parquet(paths[-1], row_group_size=40)
    data = DataSettings(input=paths)
    if len(paths) > 1 and rng.random() < 0.3:
        data.test_input = paths.pop()
    if rng.random() < 0.6:
        data.keep = ["wanted > 0"]
    if rng.random() < 0.4:
        data.target = "a"
    return data


def inferred(data, listener=ignore):
    """The schema, once every stored column has been read as ingest would read it, or else "refused"."""
    source = open_input(data)

    def attempt():
        schema = inference.infer_schema(source, data, RowFilter.of(data, source), [], engine, listener)
        for partition in source.partitions([feature.name for feature in schema.stored]):
            list(partition.batches())
        return schema

    try:
        with Threads(1) as engine:
            return source.with_settled_types(attempt, engine, listener)
    except UserError:
        return "refused"


def profile_in_full(*arguments, with_quantiles):
    return profile_columns(*arguments, with_quantiles=True)


@pytest.mark.parametrize("seed", range(40))
def test_the_schema_is_that_of_the_full_profile(seed, monkeypatch):
    monkeypatch.setattr("flagfall.schema.profile.FIRST_ROWS", FIRST_ROWS)
    if seed % 2:  # some columns then have too many values to count
        monkeypatch.setattr("flagfall.schema.profile.MAX_CATEGORIES", 60)
        monkeypatch.setattr("flagfall.io.formats.parquet.batch_rows", partial(max, 35))
    data = random_job(np.random.default_rng(seed))
    schema = inferred(data)

    monkeypatch.setattr(inference.TypeInference, "suits_sampling", lambda self, name: False)
    monkeypatch.setattr(inference, "profile_columns", profile_in_full)
    assert schema == inferred(data)


@pytest.mark.parametrize("path", ["table.parquet", "table.csv"])
def test_measurements_dates_and_a_continuous_target_need_no_profile_pass(path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: COLUMNS[name](rng) for name in ("fractions", "few", "days")})
    frame["y"] = rng.normal(size=ROWS)
    frame.to_parquet("table.parquet")
    frame.to_csv("table.csv", index=False)
    events = []
    schema = inferred(DataSettings(input=path, target="y"), events.append)
    assert [feature.kind for feature in schema.stored] == ["continuous", "continuous", "date", "continuous"]
    assert not [event for event in events if isinstance(event, PassStarted)]


@pytest.mark.parametrize(("nature", "expected"), [("count", "ignored"), ("late fraction", "continuous")])
def test_only_the_last_row_tells_whether_the_first_column_is_a_row_index(nature, expected, monkeypatch):
    monkeypatch.setattr("flagfall.schema.profile.FIRST_ROWS", FIRST_ROWS)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": COLUMNS[nature](rng), "b": rng.random(ROWS), "c": rng.random(ROWS)})
    frame.to_parquet("table.parquet")
    assert inferred(DataSettings(input="table.parquet")).features[0].kind == expected
