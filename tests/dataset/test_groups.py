"""`data.group_by` keeps a group's rows on one side of every split and fold."""

import numpy as np
import pandas as pd
import pytest

import flagfall
from flagfall.dataset import splits
from flagfall.inputs.config import DataSettings
from tests.dataset.test_splits import ENGINE, column, ingested
from tests.support.tables import is_test_row, make_customers

GROUPED = {"data.group_by": "who"}
DATA = DataSettings(group_by="who")


def with_sizes(sizes):
    who = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    return pd.DataFrame({"x": np.arange(len(who)) + 0.5, "y": np.sin(np.arange(len(who))), "who": who})


def part_of(table, rows):
    return table.iloc[column(rows, 0).astype(int)]


def test_a_coin_flipped_for_each_customer_cannot_be_predicted():
    table = make_customers(1000, 4)
    leaky, grouped = (
        flagfall.fit(table, target="coin", model="tree", set=settings, report=False)
        for settings in ({}, {"data.group_by": "customer_id"})
    )
    assert leaky.result["metrics"]["test"]["accuracy"] > 0.9
    assert grouped.result["metrics"]["test"]["accuracy"] == pytest.approx(0.5, abs=0.1)
    notes = " ".join(grouped.result["notes"])
    assert "split by customer_id" in notes
    assert "share their" not in notes
    new_rows = table.drop(columns="customer_id")
    assert len(grouped.predict(new_rows)) == grouped.evaluate(new_rows)["rows"]["kept"] == len(table)


@pytest.mark.parametrize(
    ("sizes", "share", "slack", "choices"),
    [
        ([3] * 1500, 0.2, 0.005, 6),
        ([100] * 5, 0.2, 0, 3),
        ([100, 100], 0.5, 0, 2),
        ([300, 100], 0.25, 0, 1),
        ([600] + [5] * 200, 0.2, 0.01, 6),
        ([900] + [5] * 20, 0.1, 0, 1),
        ([400, 200, 150, 100, 70, 50, 20, 10], 0.2, 0.02, 2),
    ],
)
def test_the_test_share_is_as_near_as_the_groups_allow(sizes, share, slack, choices, small_blocks):
    table = with_sizes(sizes)
    rows = ingested(table, **GROUPED)
    drawn = set()
    for seed in range(6):
        rest, held = (part_of(table, part) for part in splits.hold_out(rows, 0.2, DATA, seed, ENGINE))
        assert sorted([*rest.x, *held.x]) == list(table.x)
        assert set(rest.who).isdisjoint(held.who)
        assert len(held) / len(table) == pytest.approx(share, abs=slack + 1e-9)
        drawn.add(frozenset(held.who))
    assert len(drawn) >= choices


@pytest.mark.parametrize(("groups", "fold_count"), [(300, 5), (4, 3)])
def test_folds_of_the_training_rows_hold_whole_groups(groups, fold_count, small_blocks):
    table = with_sizes([1200 // groups] * groups)
    train, _ = splits.hold_out(ingested(table, **GROUPED), 0.2, DATA, 0, ENGINE)
    folds = [[part_of(table, part) for part in split] for split in splits.folds(train, 5, DATA, 0, ENGINE)]
    assert len(folds) == fold_count
    assert sorted(x for _, fold in folds for x in fold.x) == list(part_of(table, train).x)
    for rest, fold in folds:
        assert set(rest.who).isdisjoint(fold.who)
        assert len(fold) == pytest.approx(train.size / fold_count, rel=0.05)


def test_a_rare_class_is_on_both_sides():
    table = with_sizes([4] * 500)
    table["y"] = table.who < 10
    rows = ingested(table, **GROUPED)
    for seed in range(5):
        _, held = splits.hold_out(rows, 0.2, DATA, seed, ENGINE)
        assert part_of(table, held).y.sum() == 8
        assert [part_of(table, fold).y.sum() for _, fold in splits.folds(rows, 5, DATA, seed, ENGINE)] == [
            8
        ] * 5


@pytest.mark.parametrize(
    "convert",
    [lambda who: "c" + who.astype(str), lambda who: who / 7, lambda who: who + 2**60, pd.to_datetime],
    ids=["text", "fractions", "long", "times"],
)
def test_any_column_can_group_and_a_row_without_a_value_stands_alone(convert):
    table = with_sizes([4] * 100)
    who = table.who
    table["who"] = convert(who * 10**9).convert_dtypes().where(who >= 25)
    run = flagfall.fit(table, target="y", model="linear", set=GROUPED, report=False)
    is_test = is_test_row(run)
    assert is_test[who >= 25].groupby(who).nunique().max() == 1
    assert 0.05 < is_test[who < 25].mean() < 0.4
    assert is_test.mean() == pytest.approx(0.2, abs=0.02)
    assert "who is missing in 100 rows. Each is a group of its own." in run.result["notes"]


@pytest.mark.usefixtures("every_pass_on_the_cluster", "small_blocks")
def test_the_split_does_not_depend_on_the_cluster(cli):
    with_sizes([7] * 300).to_parquet("table.parquet", row_group_size=500)
    marks = []
    for name, shape in (("one", "--threads=1"), ("three", "--threads=3")):
        options = ["--target=y", "--model=ridge", "--set=data.group_by=who", "--no-report"]
        cli("fit", "table.parquet", *options, shape, "--out", name)
        run = flagfall.open_run(name)
        marks.append((list(is_test_row(run)), run.result["model"]["alpha"]))
    assert marks[0] == marks[1]


def test_stopping_tuning_and_the_penalty_do_not_reward_learning_customers():
    table = make_customers(150, 8).assign(coin=lambda table: table.coin + table.a / 1e6)
    grouped = {"data.group_by": "customer_id"}

    def model(kind, settings):
        return flagfall.fit(table, target="coin", model=kind, set=settings, report=False).result["model"]

    assert model("xgboost", grouped)["rounds"] < 10
    assert model("xgboost", grouped | {"model.patience": 3})["rounds"] < 10
    as_category = {"data.hints": {"customer_id": "categorical"}}
    assert min(model("ridge", as_category)["path"]["errors"]) < 0.05
    assert min(model("ridge", as_category | grouped)["path"]["errors"]) > 0.2

    job = {"data": {"target": "coin"}, "model": {"kind": "knn"}, "tune": {"grid": {"model.neighbors": [1]}}}
    [trial] = flagfall.tune(job, table, set=grouped, report=False).result["tune"]["trials"]
    assert trial["score"] > 0.5


@pytest.mark.parametrize(
    ("sizes", "settings", "words"),
    [
        ([50], {}, "same who, so no group is left"),
        ([50, 50], {"model.kind": "ridge"}, "Set model.alpha"),
        ([50, 50], {"model.kind": "xgboost", "model.patience": 2}, "too few to stop early"),
        ([50, 50], {"data.split_by": "x"}, "cannot go with data.split_by"),
        ([50, 50], {"data.shuffle": False}, "cannot go with data.shuffle"),
        ([50, 50], {"data.group_by": "y"}, "is the target"),
        ([50, 50], {"data.group_by": "empty"}, "no value in any kept row"),
        ([50, 50], {"data.group_by": "whom"}, "no column 'whom'"),
    ],
)
def test_groups_that_cannot_be_used_are_refused(sizes, settings, words):
    table = with_sizes(sizes).assign(empty=np.nan)
    with pytest.raises(flagfall.UserError, match=words):
        flagfall.fit(table, target="y", set=GROUPED | {"model.kind": "linear"} | settings, report=False)


def test_groups_need_a_target():
    with pytest.raises(flagfall.UserError, match="needs a target"):
        flagfall.fit(with_sizes([5, 5]), set=GROUPED)
