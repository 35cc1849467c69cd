import numpy as np
import pytest

import flagfall
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.engine.passes import Threads
from tests.support.tables import make_table


def job(grid, **tune):
    return {
        "data": {"target": "amount", "features": ["a", "b"]},
        "model": {"kind": "knn"},
        "tune": {"grid": grid, "folds": 3, **tune},
    }


def test_iris_ranks_seven_kinds(cli, data):
    assert "Leaderboard" in cli("tune", "iris", "--out", "run")
    result = flagfall.open_run("run").result
    scores = [trial["score"] for trial in result["tune"]["trials"]]
    assert (len(scores), scores) == (7, pytest.approx(sorted(scores, reverse=True)))
    assert scores[0] >= 0.95
    assert result["model"]["kind"] == result["tune"]["trials"][0]["settings"]["model.kind"]


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_a_failed_trial_is_listed_and_the_data_is_ingested_once():
    events = []
    grids = [
        {"model.neighbors": [1, 9, 9999, -1], "data.scale": ["standard", "none"]},
        {"model.kind": ["network"], "model.epochs": [1]},
    ]
    run = flagfall.tune(job(grids), make_table(600), listener=events.append)
    trials = run.result["tune"]["trials"]
    assert trials[0]["settings"] == {"model.neighbors": 9, "data.scale": "standard"}
    assert ["error" in trial for trial in trials] == [False] * 5 + [True] * 4
    assert [getattr(event, "stage", "") for event in events].count("ingest") == 1
    assert "neighbors = 9" in (run.path / "job.toml").read_text()
    assert "failed" in run.report.read_text()


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_the_search_never_sees_the_test_rows_and_can_change_the_data():
    table, grid = make_table(500), {"data.features": [["a"], ["a", "b"]]}
    poisoned = table.assign(a=table.a.where(table.index < 400, 1e6))
    clean, other = (
        flagfall.tune(job(grid), each, set={"data.shuffle": False}, report=False).result
        for each in (table, poisoned)
    )
    assert [trial["score"] for trial in clean["tune"]["trials"]] == pytest.approx(
        [trial["score"] for trial in other["tune"]["trials"]]
    )
    assert len(clean["features"]) == 2


def test_a_random_search_is_seeded():
    search = job({"model": {"neighbors": list(range(1, 100))}}, trials=4)
    first, again = (
        [
            trial["settings"]
            for trial in flagfall.tune(search, make_table(300), report=False).result["tune"]["trials"]
        ]
        for _ in range(2)
    )
    assert first == again
    assert len({each["model.neighbors"] for each in first}) == 4


def test_a_grid_with_a_wrong_key_is_refused():
    with pytest.raises(flagfall.UserError, match=r"All 2 trials failed.*'model\.neighbors'"):
        flagfall.tune(job({"model.neighbours": [1, 2]}), make_table(100))


def test_folds_are_stratified_and_hold_each_row_once(small_blocks):
    run = flagfall.fit(
        make_table(1000).sort_values("grade"), target="grade", features=["a"], model="tree", report=False
    )
    dataset = Dataset(run.path / "data.zarr")
    encoding, held = Encoding.of(dataset.manifest.schema), []
    for rest, fold in Subset.whole(dataset).folds(7, 0, Threads(1)):
        outside, inside = (
            np.hstack([block.load().stored(slice(2)) for block in each.matrix(encoding, Threads(1)).blocks])
            for each in (rest, fold)
        )
        assert len(set(outside[0]) | set(inside[0])) == outside.shape[1] + inside.shape[1] == 1000
        held.append(inside)
    assert len(set(np.hstack(held)[0])) == np.hstack(held).shape[1] == 1000
    assert np.ptp([np.bincount(each[1].astype(int)) for each in held], axis=0).max() <= 1


def test_a_sample_is_stated_and_a_linear_svm_learns_from_every_row(small_blocks):
    options = {"target": "grade", "features": ["a", "b", "colour"], "model": "svm", "report": False}
    sampled = flagfall.fit(make_table(3000), set={"model.max_rows": 300}, **options).result
    assert "random 300 of the 2,400 training rows" in sampled["notes"][0]
    run = flagfall.fit(make_table(3000), set={"model.max_rows": 300, "model.kernel": "linear"}, **options)
    assert run.result["model"]["rows"] == 2400
    assert run.evaluate(make_table(500, 1))["metrics"]["accuracy"] > 0.75
