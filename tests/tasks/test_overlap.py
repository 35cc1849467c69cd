"""The notes on test rows that repeat training rows, or share an identifier with them."""

import re

import numpy as np
import pandas as pd
import pytest

import flagfall
from tests.support.tables import is_test_row, make_customers, make_table
from tests.support.trips import make_trips

COPIES = "repeat the features of a training row"
SHARED = "share their"


def fit(table, target, features=(), **settings):
    return flagfall.fit(table, target=target, features=features, model="linear", set=settings, report=False)


def notes_on(run, words):
    return [note for note in run.result["notes"] if words in note]


def rows_found(run, table, columns):
    """How many test rows have the values of a training row in these columns."""
    is_test = is_test_row(run)
    return len(table[is_test].merge(table[~is_test][columns].drop_duplicates()))


@pytest.mark.parametrize("precise_values", [0, 1 << 25], ids=["float32", "float64"])
@pytest.mark.usefixtures("every_pass_on_the_cluster", "small_blocks")
def test_copies_are_counted_across_blocks(precise_values, monkeypatch):
    monkeypatch.setattr("flagfall.ingest.stage.MAX_VALUES_PRECISE", precise_values)
    table = make_table(1500).drop(columns=["row_id", "grade"])
    table.loc[::9, "b"] = np.nan
    table = pd.concat([table, table[:500]], ignore_index=True)
    run = fit(table, "amount")
    [note] = notes_on(run, COPIES)
    assert note.startswith(f"{rows_found(run, table, ['a', 'b', 'colour'])} of the 400 test rows")


def test_a_large_test_set_is_sampled(monkeypatch, small_blocks):
    monkeypatch.setattr("flagfall.tasks.overlap.SAMPLED_ROWS", 500)
    table = make_table(3000).drop(columns=["row_id", "grade"])
    [note] = notes_on(fit(pd.concat([table, table]), "amount"), COPIES)
    assert 72 < int(re.match(r"About (\d+)% of the test rows, judging by 500", note)[1]) < 88


@pytest.mark.parametrize("levels", [3, 20, 50])
def test_rows_that_agree_by_chance_are_not_copies(levels):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(levels, size=(4000, 3)), columns=list("abc"))
    table["c"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.c * 17, "D")
    assert not notes_on(fit(table.assign(y=rng.normal(size=4000)), "y"), COPIES)


@pytest.mark.parametrize(
    ("customers", "rows_each", "features"),
    [(1200, 2, []), (100, 6, []), (100, 6, ["a", "b"]), (100, 6, ["a", "customer_id"]), (11_000, 2, [])],
    ids=["ignored", "category", "not named", "number", "too many to count"],
)
def test_a_shared_identifier_is_named(customers, rows_each, features):
    table = make_customers(customers, rows_each)
    run = fit(table, "coin", features)
    [note] = notes_on(run, SHARED)
    assert note.startswith(f"{rows_found(run, table, ['customer_id']):,} of the")
    assert 'data.group_by = "customer_id"' in note
    assert not notes_on(run, COPIES)


def test_missing_and_unique_identifiers_are_not_shared():
    table = make_table(500)
    table["order_id"] = table.row_id.where(table.index % 2 == 0)
    assert not notes_on(fit(table, "amount"), SHARED)


def test_codes_of_places_are_not_identifiers():
    trips = make_trips(2000).assign(store_id=np.arange(2000) % 80, origin_id=np.arange(2000) % 260)
    run = fit(trips, "fare_amount")
    assert not notes_on(run, SHARED) + notes_on(run, COPIES)


def test_groups_are_checked_against_a_test_input():
    table = make_customers(100, 6)
    table[:500].to_csv("train.csv", index=False)
    table[500:].assign(customer_id=table.customer_id[500:] + np.arange(100) % 2 * 1000).to_csv(
        "test.csv", index=False
    )
    job = {"input": "train.csv", "test_input": "test.csv", "target": "coin", "group_by": "customer_id"}
    run = flagfall.run({"data": job, "model": {"kind": "linear"}}, report=False)
    [note] = notes_on(run, "customer_id with")
    assert note.startswith("50 of the 100 test rows")
    assert not notes_on(run, "never saw")
