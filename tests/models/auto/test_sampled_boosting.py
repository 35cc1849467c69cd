"""The `auto` kind on synthetic tables that count as too large for memory."""

import numpy as np
import pandas as pd
import pytest

import flagfall
from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.passes import Threads
from flagfall.models.auto import effort, estimator, sampled_boosting
from flagfall.models.auto.fresh_samples import FreshSamples
from flagfall.models.encoders.folds import Folds
from tests.support.tables import is_test_row

ROWS = 20_000
SAMPLE_ROWS = 2000
SAMPLES = 5


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr("flagfall.ingest.stage.MAX_SLOTS", 2048)
    monkeypatch.setattr(estimator, "ALWAYS_BAGGED_ROWS", 0)
    monkeypatch.setattr(sampled_boosting, "MIN_SAMPLE_ROWS", SAMPLE_ROWS)
    monkeypatch.setattr(sampled_boosting, "SAMPLE_ROWS", SAMPLE_ROWS)
    monkeypatch.setitem(
        effort.EFFORTS, "balanced", effort.EFFORTS["balanced"]._replace(max_rows=0, samples=SAMPLES)
    )


def sorted_table():
    """Sorted by `x`, and with more shops than a sample has rows for."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(-3, 3, ROWS))
    shop = rng.integers(1500, size=ROWS)
    y = 2 * np.sin(x) + rng.normal(size=1500)[shop] + rng.normal(0, 0.3, ROWS)
    return pd.DataFrame({"x": x, "shop": np.char.add("s", shop.astype(str)), "y": y})


def fit(table, **options):
    return flagfall.fit(table, target="y", report=False, **options)


def test_samples_shape_the_trees_and_every_row_the_encodings(every_pass_on_the_cluster):
    table = sorted_table()
    run = fit(table)
    assert (
        run.result["metrics"]["test"]["rmse"] < 0.75
    )  # a sample has one or two rows of a shop, whose spread is 1
    summary = run.result["model"]
    samples = len(summary["history"]["round"])
    assert summary["rows"] == pytest.approx(samples * SAMPLE_ROWS, rel=0.05)
    assert any(
        f"{summary['rows']:,} of the 16,000 training rows shaped" in note for note in run.result["notes"]
    )
    assert fit(table, threads=1).predict(table).prediction.equals(run.predict(table).prediction)


def test_no_test_rows_target_reaches_the_model():
    table = sorted_table()
    first = fit(table)
    table.loc[is_test_row(first).to_numpy(), "y"] *= -1
    assert fit(table).predict(table).prediction.tolist() == pytest.approx(
        first.predict(table).prediction, abs=1e-6
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_rare_class_is_oversampled_and_its_probabilities_stay_true(classes):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=ROWS)
    chances = np.array([0.03, 0.12])
    y = np.where(rng.random(ROWS) < chances[x], classes - 1, rng.integers(classes - 1, size=ROWS))
    predicted = fit(pd.DataFrame({"x": x, "y": y})).predict(pd.DataFrame({"x": [0, 1]}))
    assert predicted[f"probability_{classes - 1}"].tolist() == pytest.approx(chances, rel=0.3)


def test_with_an_ordered_split_the_latest_training_rows_are_learned_from():
    time = np.arange(ROWS) + 0.5
    table = pd.DataFrame({"time": time, "y": 0.5 + 10 * (time > 0.75 * ROWS) + np.sin(time / 999)})
    predicted = fit(table, set={"data.shuffle": False}).predict(table[15_500:16_000])
    assert predicted.prediction.mean() > 9


def test_an_interrupted_fit_goes_on_from_its_last_sample(monkeypatch):
    sorted_table().to_parquet("table.parquet")
    expected = fit("table.parquet").predict("table.parquet")
    grow = sampled_boosting._Source.grow
    calls = []

    def grow_or_stop(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return grow(*arguments)

    monkeypatch.setattr(sampled_boosting._Source, "grow", grow_or_stop)
    with pytest.raises(KeyboardInterrupt):
        fit("table.parquet", out="run")
    pd.testing.assert_frame_equal(fit("table.parquet", out="run").predict("table.parquet"), expected)
    assert len(calls) == SAMPLES + 1


def test_no_row_comes_twice_until_all_have_come():
    blocks = [Block.of(np.arange(start, start + 500.0)[:, None], index=start) for start in (0, 500)]
    matrix = Matrix(blocks, blocks[0].encoding, Threads(1))
    seen = set()
    for number, sample in enumerate(FreshSamples(np.array([0.3]), 2, Folds(0), 0).draw(matrix, range(5))):
        rows = set(sample.block.stored(0).tolist())
        assert sample.new_rows == len(rows - seen)
        assert number >= 3 or not rows & seen
        seen |= rows
    assert len(seen) == 1000
