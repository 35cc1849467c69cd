"""Whole runs with free text and hashed categories."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import flagfall
from flagfall.models.contract import Model
from flagfall.models.encoders.model import EncodedModel
from tests.models.encoders.tables import make_reviews
from tests.store.test_object_store import bucket  # noqa: F401


@pytest.fixture(scope="module")
def reviews():
    return make_reviews(1500).drop(columns="liked")


def fit(rows, model="linear", target="amount", settings=None, **options):
    return flagfall.fit(rows, target=target, model=model, set=settings or {}, **{"report": False} | options)


def kinds(run):
    return {each["name"]: each.get("reason") or each["kind"] for each in run.result["features"]}


def rmse(run):
    return run.result["metrics"]["test"]["rmse"]


def test_a_run_learns_from_both_and_applies_them_alike_everywhere(reviews):
    reviews.to_csv("rows.csv", index=False)
    run = fit("rows.csv", report=True)
    without_shop = fit("rows.csv", settings={"data.hints.shop": "ignored"})
    assert rmse(run) < 0.97 * rmse(without_shop) < 1.7  # x alone gives 2.5
    assert list(run.result["model"]["coefficients"]) == [
        "review.words",
        "review.score",
        "x",
        "shop.count",
        "shop.mean",
    ]
    assert [note.split()[0] for note in run.result["notes"]][:2] == ["review", "shop"]
    page = (run.path / "report.html").read_text()
    assert "text, up to 16 words" in page and "hashed" in page and "review.word0" not in page
    assert not list(run.path.rglob("derived-*"))

    reopened = flagfall.open_run(run.path)
    reopened.export("rows.parquet")
    exported = pd.read_parquet("rows.parquet")
    assert exported.shop.tolist() == reviews.shop.tolist()
    assert_allclose(reopened.predict(reviews).prediction, exported.prediction, atol=1e-6)
    assert_allclose(reopened.to_dask().prediction.compute(), exported.prediction, atol=1e-6)
    evaluation = reopened.evaluate(reviews[(exported.split == "test").to_numpy()])
    assert evaluation["metrics"]["rmse"] == pytest.approx(rmse(run))

    odd = pd.DataFrame({"review": [None, "very good " * 20, "未知"], "x": 0.0, "shop": ["new", None, "s1"]})
    with pytest.warns(
        UserWarning, match="1 row has more words of review than the model reads. It takes the first 16"
    ):
        predictions = reopened.predict(odd)
    assert np.isfinite(predictions.prediction).all() and predictions.prediction[1] > 1
    assert len(predictions.attrs["notes"]) == 1


@pytest.mark.parametrize("split", [{}, {"data.shuffle": False}, {"data.split_by": "x"}], ids=str)
def test_no_test_target_reaches_the_model(reviews, split):
    first = fit(reviews, settings=split)
    is_test = first.to_dask().split.compute().to_numpy() == "test"
    second = fit(reviews.assign(amount=np.where(is_test, -reviews.amount, reviews.amount)), settings=split)
    assert rmse(second) > 2 * rmse(first)
    assert_allclose(first.predict(reviews).prediction, second.predict(reviews).prediction, atol=1e-6)


def test_noise_gives_no_gain_and_does_no_harm(reviews):
    rng = np.random.default_rng(1)
    noise = reviews.assign(amount=reviews.x + rng.normal(size=len(reviews)))
    with_noise = fit(noise)
    assert kinds(with_noise) == {"review": "text", "x": "continuous", "shop": "categorical"}
    assert rmse(with_noise) == pytest.approx(rmse(fit(noise[["x", "amount"]])), rel=0.01)


def test_results_are_the_same_on_any_number_of_threads_and_in_s3(
    reviews,
    bucket,  # noqa: F811
    small_blocks,
    every_pass_on_the_cluster,
    monkeypatch,
):
    monkeypatch.setattr("flagfall.models.encoders.text_regression.SAMPLE_WORDS", 2000)
    monkeypatch.setattr("flagfall.models.encoders.text_regression.MAX_EVALUATIONS", 3)
    reviews[:400].to_parquet("rows.parquet")
    alone = fit("rows.parquet", threads=1)
    shared = fit("rows.parquet", threads=3, out="s3://bucket/run")
    assert "review.score" in alone.result["model"]["coefficients"]
    assert alone.result["model"] == shared.result["model"]
    assert alone.result["metrics"] == shared.result["metrics"]
    assert not [name for name in bucket.find("bucket") if "derived" in name]
    assert shared.predict(reviews[:5]).prediction.equals(alone.predict(reviews[:5]).prediction)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("logistic", {}),
        ("forest", {"model.trees": 10}),
        ("network", {"model.epochs": 8, "model.patience": 3}),
    ],
)
def test_text_alone_tells_several_classes_apart(model, settings):
    rng = np.random.default_rng(0)
    topics = rng.choice(["sport", "money", "food"], 400)
    texts = [f"about {topic}{rng.integers(5)} and w{row}" for row, topic in enumerate(topics)]
    run = fit(pd.DataFrame({"text": texts, "topic": topics}), model, "topic", settings)
    assert run.result["metrics"]["test"]["accuracy"] > 0.95
    assert run.predict(pd.DataFrame({"text": ["Food3!"]})).prediction.tolist() == ["food"]


def test_numeric_codes_mean_the_same_in_any_file(reviews):
    rows = reviews.assign(shop_id=reviews.shop.str[1:].astype(int))[["shop_id", "x", "amount"]]
    run = fit(rows)
    expected = run.predict(rows).prediction
    rows.astype({"shop_id": float}).to_csv("floats.csv", index=False)
    for new in ("floats.csv", rows.astype({"shop_id": str}), rows.astype({"shop_id": "float32"})):
        assert_allclose(run.predict(new).prediction, expected, atol=1e-9)


def test_kinds_without_encoders_leave_the_columns_out_and_say_so(reviews):
    reviews.to_parquet("rows.parquet")
    fit("rows.parquet", out="run")
    boosted = fit("rows.parquet", "xgboost", settings={"model.rounds": 2}, out="run", overwrite=True)
    assert kinds(boosted) == {"review": "free text", "x": "continuous", "shop": "identifier"}
    assert any("leaves out review, shop. The model kind auto" in note for note in boosted.result["notes"])
    assert fit("rows.parquet", out="run", overwrite=True).result["reused"] == []
    formula = fit("rows.parquet", settings={"model.formula": "amount ~ x + shop"})
    assert any(
        name.startswith("shop") and "mean" not in name for name in formula.result["model"]["coefficients"]
    )
    with pytest.raises(flagfall.UserError, match="the model kind auto, which reads text"):
        fit(reviews[["review", "amount"]], "xgboost")


def test_a_search_gives_each_kind_its_own_columns(reviews):
    grid = [{"model.kind": ["xgboost"], "model.rounds": [5]}, {"model.kind": ["ridge"]}]
    job = {"data": {"target": "amount"}, "model": {"kind": "xgboost"}, "tune": {"grid": grid, "folds": 2}}
    run = flagfall.run(job, reviews, search=True, report=False)
    assert run.result["model"]["kind"] == "ridge" and kinds(run)["review"] == "text"
    assert [trial.get("error") for trial in run.result["tune"]["trials"]] == [None, None]


def test_a_column_that_would_cost_rows_is_not_added(reviews):
    gappy = reviews.assign(review=reviews.review.where(reviews.x > 0))
    run = fit(gappy, settings={"data.missing": "drop"})
    assert (kinds(run)["review"], run.result["rows"]["kept"]) == ("free text", len(reviews))


def test_long_texts_are_cut_and_counted_in_bounded_parts(reviews, monkeypatch):
    monkeypatch.setattr("flagfall.ingest.packing.MAX_WORDS_AT_ONCE", 16 * 100)
    rows = reviews.rename(columns={"x": "review.score"})
    rows.loc[:2, "review"] = "very good " * 600
    run = fit(rows, settings={"data.shuffle": False})
    assert "In 3 training rows, review is cut to its first 16 words." in run.result["notes"]
    assert {"review.score", "review.score_"} <= set(run.result["model"]["coefficients"])
    with pytest.warns(UserWarning, match="3 rows have more words"):
        predictions = run.predict(rows)
    assert_allclose(predictions.prediction, run.to_dask().prediction.compute(), atol=1e-6)


def test_a_damaged_encoder_is_reported(reviews):
    run = fit(reviews[:200])
    (run.path / "model" / "encoders" / "arrays.npz").write_bytes(b"PK")
    with pytest.raises(flagfall.UserError, match="missing or damaged"):
        run.predict(reviews)


def test_the_wrapper_passes_on_all_that_a_model_does():
    members = {name for name, _ in inspect.getmembers(Model) if not name.startswith("_")}
    assert members <= set(vars(EncodedModel))


def test_a_kind_that_reads_hashes_gets_them_beside_the_texts_numbers(reviews, monkeypatch):
    rows = reviews[["shop", "review", "x", "amount"]]
    without_shop = fit(rows.drop(columns="shop"), "knn")
    monkeypatch.setattr("flagfall.models.classical.neighbours.KnnSettings.reads_hashes", True)
    run = fit(rows, "knn")
    given = json.loads((run.path / "model" / "encoded_schema.json").read_text())["features"]
    assert [each["name"] for each in given] == ["shop", "review.words", "review.score", "x"]
    assert given[0]["hashed"]
    assert_allclose(run.predict(rows).prediction, without_shop.predict(rows).prediction)


def test_a_groups_own_targets_stay_out_of_its_encoding():
    """A coin is flipped once for each customer, and each customer has a device and a signature of their own."""
    customers = np.repeat(np.arange(1100), 3)
    coins = np.random.default_rng(0).normal(size=1100)
    rows = pd.DataFrame(
        {
            "customer": customers,
            "device_id": customers * 7,
            "note": [f"order {row} for c{customer}" for row, customer in enumerate(customers)],
            "amount": coins[customers],
        }
    )
    by_row = fit(rows.drop(columns="customer"))
    by_group = fit(rows, settings={"data.group_by": "customer"})
    assert by_row.result["metrics"]["train"]["r2"] > 0.5
    assert by_group.result["model"]["coefficients"]["device_id.mean"] == pytest.approx(0, abs=1e-9)
    assert by_group.result["metrics"]["train"]["r2"] < 0.05
