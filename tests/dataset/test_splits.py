"""Splits, folds and samples keep rare classes, and follow the rows' order where the job asks."""

import numpy as np
import pandas as pd
import pytest

import flagfall
from flagfall.dataset import splits
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.samples import sample_classes
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.engine.passes import Threads
from flagfall.inputs.config import DataSettings

ENGINE = Threads(1)


def ingested(table, **settings):
    """Every row of a table whose first column, `x`, tells the rows apart."""
    run = flagfall.fit(table, target="y", features=["x"], model="tree", set=settings, report=False)
    return Subset.whole(Dataset(run.path / "data.zarr"))


def matrix(rows):
    return rows.matrix(Encoding.of(rows.dataset.manifest.schema), ENGINE)


def column(rows, place):
    return np.concatenate([[], *(block.load().stored(place) for block in matrix(rows).blocks)])


def with_classes(counts):
    classes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    return pd.DataFrame({"x": np.arange(len(classes)) + 0.5, "y": [f"c{each:02}" for each in classes]})


def test_every_fit_has_a_row_of_every_class(small_blocks):
    counts = [1] * 12 + [2, 2, 3, 5, 600]
    rows = ingested(with_classes(counts))
    holds = [rows.hold_out(share, 0, ENGINE) for share in (0.2, 0.5, 0.9)]
    for rest, held in holds + rows.folds(5, 0, ENGINE):
        assert len(set(column(rest, 1))) == len(counts)
        assert sorted([*column(rest, 0), *column(held, 0)]) == list(np.arange(sum(counts)) + 0.5)
    assert {15, 16} <= set(column(holds[0][1], 1))


def test_a_sample_keeps_rare_classes_and_knows_their_weights(small_blocks):
    counts = np.array([1, 7, 150, 2842, 3000])
    sample = sample_classes(matrix(ingested(with_classes(counts))), 5, 600, 0)
    found = np.bincount(sample.block.targets()[:, 0].astype(int))
    assert found[:3].tolist() == [1, 7, 60]
    assert len(set(sample.block.stored(0))) == 600
    assert sample.oversampled.tolist() == [True] * 3 + [False] * 2
    np.testing.assert_allclose(found * sample.weights, counts)


@pytest.mark.parametrize("kind", ["tree", "forest", "knn", "svm"])
def test_a_sampled_model_finds_the_rare_class(kind):
    table = pd.DataFrame({"y": np.arange(20_000) % 2000 == 0})
    table["x"] = np.random.default_rng(0).normal(size=len(table)) + 20 * table.y
    run = flagfall.fit(table, target="y", model=kind, set={"model.max_rows": 300}, report=False)
    assert run.predict(table[table.y]).prediction.all()
    assert any("rare classes" in note for note in run.result["notes"])


@pytest.mark.parametrize(
    ("kind", "settings"), [("tree", {"model.min_samples_leaf": 300}), ("knn", {"model.neighbors": 400})]
)
def test_over_sampling_does_not_inflate_probabilities(kind, settings):
    table = with_classes([9900, 100])
    run = flagfall.fit(table, target="y", model=kind, set=settings | {"model.max_rows": 400}, report=False)
    np.testing.assert_allclose(run.predict(table[:5]).probability_c01, 0.01, rtol=1e-5)


def test_a_class_that_an_ordered_split_keeps_from_training_is_named():
    table = with_classes([50, 50, 5]).sort_values("y", ignore_index=True)
    run = flagfall.fit(table, target="y", model="tree", set={"data.shuffle": False}, report=False)
    assert any("No training row has y = c02" in note for note in run.result["notes"])


@pytest.mark.parametrize("precise_values", [0, 1 << 25], ids=["float32", "float64"])
@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_the_cut_by_a_column_is_exact_and_keeps_equal_values_together(
    precise_values, small_blocks, monkeypatch
):
    monkeypatch.setattr("flagfall.ingest.stage.MAX_VALUES_PRECISE", precise_values)
    monkeypatch.setattr("flagfall.dataset.quantiles.BINS", 16)
    rng = np.random.default_rng(0)
    when = rng.choice(rng.lognormal(5, 2, 900), 3000)
    when[::100] = np.nan
    table = pd.DataFrame({"x": np.arange(3000.0), "y": rng.random(3000), "when": when})
    rows = ingested(table, **{"data.split_by": "when"})
    for share in (0.05, 0.2, 0.7):
        _, held = splits.hold_out(rows, share, DataSettings(split_by="when"), 0, ENGINE)
        limit = np.nanquantile(when, 1 - share, method="higher")
        assert column(held, 0).round().tolist() == table.x[when >= limit].tolist()


@pytest.mark.parametrize("order", [{"split_by": "day"}, {"shuffle": False}])
def test_ordered_folds_come_after_the_rows_fitted_for_them(order, small_blocks):
    table = pd.DataFrame({"x": np.arange(600.0), "y": np.sin(np.arange(600)), "day": np.arange(600) // 10})
    if "split_by" in order:
        table = table.sample(frac=1, random_state=0)
    rows = ingested(table, **{"data.split_by": "day"})
    folds = splits.folds(rows, 5, DataSettings(**order), 0, ENGINE)
    assert [sorted(column(rest, 0)) for rest, _ in folds] == [list(range(100 * n)) for n in range(1, 6)]
    assert [sorted(column(fold, 0)) for _, fold in folds] == [
        list(range(100 * n, 100 * n + 100)) for n in range(1, 6)
    ]


def search(table, grid, **data):
    job = {
        "data": {"target": "y", "features": ["x"], **data},
        "model": {"kind": "knn"},
        "tune": {"grid": grid},
    }
    return flagfall.tune(job, table, report=False).result["tune"]


def test_a_trial_that_changes_the_split_gets_its_own_folds():
    table = pd.DataFrame({"x": np.arange(300.0), "y": np.arange(300) / 7})
    grid = [{"data.shuffle": [True, False]}, {"data.test_fraction": [0.5]}, {"seed": [1]}]
    for trial in search(table, grid)["trials"]:
        [alone] = search(table, trial["settings"])["trials"]
        assert trial["score"] == alone["score"]
    assert len({trial["score"] for trial in search(table, grid)["trials"]}) == 4


def test_few_values_to_split_by_give_fewer_folds():
    table = pd.DataFrame({"x": np.arange(300.0), "y": np.arange(300) / 7, "year": np.arange(300) // 100})
    assert search(table, {"model.neighbors": [1]}, split_by="year")["folds"] == 1
    with pytest.raises(flagfall.UserError, match="one value of year"):
        search(table[:200], {"model.neighbors": [1]}, split_by="year")


def test_validation_rows_follow_the_split():
    """Each day's rows are near copies, so random validation rows would reward learning them by heart."""
    rng = np.random.default_rng(0)
    day = np.repeat(np.arange(200), 10)
    table = pd.DataFrame({"x": rng.normal(size=200)[day], "y": rng.normal(size=200)[day], "day": day})
    for stopping in ({"model.patience": 5}, {}):
        result = flagfall.fit(
            table, target="y", model="xgboost", set={"data.split_by": "day"} | stopping, report=False
        ).result
        assert result["model"]["rounds"] < 20
