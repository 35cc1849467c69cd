import json

import numpy as np
import pandas as pd
import pytest

import flagfall
from tests.support.tables import make_table
from tests.support.trips import make_trips


def fit(table, target, model="ridge", **data):
    table.to_parquet("table.parquet", row_group_size=500)
    settings = {"seed": data.pop("seed", 0)} | {f"data.{key}": value for key, value in data.items()}
    run = flagfall.fit(
        "table.parquet", target=target, features=["a", "b"], model=model, set=settings, report=False
    )
    return run, (run.to_dask().compute().split == "test").to_numpy()


def test_a_shuffled_split_is_stratified_and_mixes_sorted_rows(small_blocks):
    table = make_table(2000).sort_values("grade", ignore_index=True)
    run, test = fit(table, "grade")
    assert test.sum() == run.result["rows"]["test"] == 400
    assert (abs(table.grade[test].value_counts() - 0.2 * table.grade.value_counts()) <= 1).all()
    assert (test != fit(table, "grade", seed=1)[1]).sum() > 400
    [a, _], train = run.result["features"], table[~test]
    assert [a["mean"], a["std"]] == pytest.approx([train.a.mean(), train.a.std()], rel=1e-12)


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_ordered_dated_and_separate_splits(small_blocks):
    table = make_table(1000).assign(
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(1000) * 7 % 50, "D")
    )
    assert fit(table, "amount", shuffle=False)[1].tolist() == [False] * 800 + [True] * 200
    assert fit(table, "amount", split_by="day")[1].tolist() == (table.day >= "2024-02-10").tolist()
    make_table(300, 1).assign(a=1e6).to_csv("other.csv", index=False)
    run, test = fit(table, "amount", test_input="other.csv")
    assert test.tolist() == [False] * 1000 + [True] * 300
    assert run.result["features"][0]["mean"] == pytest.approx(table.a.mean())
    assert run.export("rows.csv").rows == 1300


def test_a_row_with_no_target_is_dropped_and_counted():
    table = make_table(300)
    table.loc[:9, "grade"] = None
    assert fit(table, "grade")[0].result["rows"]["dropped"] == {"missing": 10}


def test_the_task_and_model_are_guessed_and_predictions_are_the_targets_own_values():
    table = make_table(600).assign(code=lambda each: 10 * (each.b > 0) + 5, yes=lambda each: each.b > 0)
    for target, task in [("amount", "regression"), ("code", "classification"), ("yes", "classification")]:
        run = flagfall.fit(
            table, target=target, features=["a", "b"], set={"model.effort": "fast"}, report=False
        )
        assert (run.result["task"], run.result["model"]["kind"]) == (task, "auto")
        assert run.predict(table).prediction.dtype == table[target].dtype


def test_several_targets():
    table = make_table(300).assign(twice=lambda each: 2 * each.a + 1)
    predicted = fit(table, ["amount", "twice"], "linear")[0].predict(table)
    np.testing.assert_allclose(predicted.prediction_twice, table.twice)


def test_predict_gives_every_row_an_answer_or_a_reason(cli, trips):
    run = flagfall.run(
        "taxi-fare",
        trips,
        set={"data.features": ["trip_distance", "hour"], "model.kind": "linear"},
        report=False,
    )
    new = make_trips(50).assign(trip_distance=[500, None] + [2.0] * 48).drop(columns="fare_amount")
    new.rename(
        columns={"trip_distance": "tripDistance", "tpep_pickup_datetime": "lpepPickupDatetime"}
    ).to_csv("new.csv", index=False)
    assert "0 <= trip_distance < 200" in cli(
        "predict", run.path, "new.csv", "--out", "out.csv", "--columns", "tip_amount"
    )
    out = pd.read_csv("out.csv")
    assert list(out.columns) == ["source_file", "source_row", "tip_amount", "prediction", "reason"]
    assert out.prediction.isna().tolist() == out.reason.notna().tolist() == [True] * 2 + [False] * 48
    assert out.tip_amount.tolist() == new.tip_amount.tolist()


def test_a_class_that_training_never_saw_counts_as_wrong(cli):
    run, _ = fit(make_table(500), "grade", "logistic")
    make_table(100, 1).assign(grade="new").to_parquet("new.parquet")
    assert json.loads(cli("evaluate", run.path, "new.parquet", "--json"))["metrics"]["accuracy"] == 0
    assert "Baseline" in cli("evaluate", run.path, "new.parquet")


def test_evaluate_says_first_that_a_model_is_no_better_than_the_baseline(cli):
    run, _ = fit(make_table(300), "amount")
    make_table(300, 1).assign(a=lambda each: 100 - each.a, b=lambda each: -each.b).to_csv("new.csv")
    assert "no better" in cli("evaluate", run.path, "new.csv").splitlines()[0]


def test_many_probabilities_are_written_a_part_at_a_time(monkeypatch):
    table = make_table(300)
    run, _ = fit(table, "grade")

    def written():
        exported = run.export("rows.parquet", ["a"], overwrite=True)
        return run.predict(table, columns=["a"]).drop(columns="source_file"), pd.read_parquet(exported.path)

    whole = written()
    monkeypatch.setattr("flagfall.tasks.task.MAX_OUTPUT_VALUES", 200)
    for in_parts, expected in zip(written(), whole, strict=True):
        pd.testing.assert_frame_equal(in_parts, expected)


def test_predictions_on_a_cluster_come_in_input_order(cli, small_blocks):
    table = make_table(5000)
    run, _ = fit(table, "amount")
    table.to_csv("table.csv", index=False)
    cli("predict", run.path, "table.csv", "--out", "out.parquet", "--workers", "2")
    out = pd.read_parquet("out.parquet")
    assert out.source_row.tolist() == list(range(5000))
    np.testing.assert_allclose(out.prediction, run.predict(table).prediction)


@pytest.mark.parametrize(
    ("target", "titles"),
    [
        ("grade", ["Confusion matrix", "true class", "Class balance"]),
        ("amount", ["Predicted against actual"]),
    ],
)
def test_the_report_shows_the_findings(target, titles):
    table = make_table(500).assign(noise=np.random.default_rng(1).random(500))
    page = flagfall.fit(
        table, target=target, features=["noise", "a", "b"], model="xgboost", set={"model.rounds": 20}
    ).report.read_text()
    assert all(title in page for title in [*titles, "Baseline", "Loss while training"])
    importance = page.partition("Feature importance")[2]
    assert importance.index('title="a"') < importance.index('title="noise"')


def test_xgboost_on_california_prices(data):
    assert (
        flagfall.fit("california", target="median_house_value", model="xgboost", report=False).result[
            "metrics"
        ]["test"]["r2"]
        >= 0.82
    )


def test_a_fare_model_carries_to_the_next_month(data):
    measured = flagfall.run("taxi-fare", "green:2023-01", report=False).evaluate("green:2023-02")
    assert measured["metrics"]["mae"] < measured["baseline"]["mae"] / 2
