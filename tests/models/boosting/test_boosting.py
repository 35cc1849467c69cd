"""When boosting stops."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xgboost

import flagfall
from flagfall.models.boosting import base_score, checkpoint
from flagfall.models.boosting.model import parse_booster
from tests.support.tables import make_table

fit = partial(flagfall.fit, model="xgboost")


def noise(rows, target):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcy"))
    if target != "number":
        table["y"] = rng.choice(list("pqr")[: len(target)], rows, p=target)
    return table


@pytest.mark.parametrize("target", ["number", [0.8, 0.2], [0.8, 0.15, 0.05]], ids=str)
def test_on_noise_the_default_stays_by_the_baseline(target):
    run = fit(noise(400, target), target="y")
    metrics = run.result["metrics"]
    error = "rmse" if target == "number" else "log_loss"
    assert metrics["test"][error] < 1.03 * metrics["baseline"][error]
    assert flagfall.open_run(run.path).model.num_boosted_rounds() == run.result["model"]["rounds"] < 40


def test_the_chosen_rounds_are_run_on_every_training_row():
    table = make_table(600)[["a", "b", "amount"]]
    run = fit(table, target="amount", set={"data.test_fraction": 0}, report=False)
    rounds = run.result["model"]["rounds"]
    rows = table[["a", "b"]]
    expected = xgboost.train({"learning_rate": 0.1}, xgboost.DMatrix(rows, table.amount), rounds)
    assert 20 < rounds < 200
    np.testing.assert_allclose(run.predict(table).prediction, expected.inplace_predict(rows), atol=0.05)
    assert any("5 folds" in note for note in run.result["notes"])


@pytest.mark.parametrize(
    ("most_refitted", "shuffle", "refits"), [(9999, True, True), (0, True, False), (0, False, True)]
)
def test_a_larger_table_holds_out_one_part(most_refitted, shuffle, refits, monkeypatch):
    monkeypatch.setattr("flagfall.models.boosting.stopping.MAX_ROWS_FOR_FOLDS", 0)
    monkeypatch.setattr("flagfall.models.boosting.stopping.MAX_ROWS_REFITTED", most_refitted)
    result = fit(noise(1000, "number"), target="y", set={"data.shuffle": shuffle}, report=False).result
    assert result["model"]["rounds"] < 30
    assert ("validation loss" in result["model"]["history"]) != refits
    assert any("80 " in note and "held" in note for note in result["notes"])


def test_a_trend_in_ordered_rows_is_not_mistaken_for_noise():
    table = noise(600, "number").assign(a=np.arange(600.0))
    table["y"] += table.a / 20
    result = fit(table, target="y", features=["a"], set={"data.shuffle": False}, report=False).result
    assert result["metrics"]["test"]["rmse"] < result["metrics"]["baseline"]["rmse"] / 2


def test_rounds_that_are_set_are_all_run():
    run = fit(noise(200, "number"), target="y", set={"model.rounds": 200}, report=False)
    assert run.model.num_boosted_rounds() == 200


@pytest.mark.skipif(xgboost.__version__.startswith("3.0."), reason="it needs a later version's model")
def test_a_model_that_xgboost_3_0_would_misread_is_refused():
    run = fit(noise(100, [0.6, 0.3, 0.1]), target="y", set={"model.rounds": 1}, report=False)
    with pytest.raises(flagfall.UserError, match="Upgrade XGBoost"):
        base_score.restore(run.model, (run.path / "model/xgboost.ubj").read_bytes(), "3.0.0")


@pytest.mark.parametrize("content", [b"", b'{"round": [0', b'{"round": [0]}\n'])
def test_a_checkpoint_that_ends_before_its_trees_is_ignored(content, tmp_path):
    path = tmp_path / "xgboost.checkpoint"
    path.write_bytes(content)
    assert checkpoint.resume(path) == (None, {})


def test_an_empty_model_is_an_error_and_not_a_crash():
    with pytest.raises(ValueError, match="empty"):
        parse_booster(b"")


def test_several_targets_and_a_handful_of_rows():
    table = make_table(300).assign(large=lambda each: 1000 + each.a)
    run = fit(table, target=["amount", "large"], features=["a", "b", "colour"], report=False)
    assert run.result["metrics"]["test"]["r2"] > 0.85
    assert fit(table[:4], target="amount", features=["a"]).result["rows"]["train"] == 3
