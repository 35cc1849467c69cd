"""Converted trees against XGBoost's own predictions."""

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

from flagfall.errors import UserError
from flagfall.models.boosting.inputs import unencoded_rows
from flagfall.models.boosting.model import BoostedTrees
from flagfall.models.trees.from_xgboost import from_xgboost
from tests.models.trees.tables import awkward_rows, training_table
from tests.support.boosted import MODELS, boosted_trees


def train(rows, target, rounds=8, **parameters):
    matrix = xgboost.DMatrix(rows, target, feature_types=list("qqqcc"), enable_categorical=True, nthread=1)
    return xgboost.train({"nthread": 1} | parameters, matrix, rounds)


def saved(booster):
    return bytes(booster.save_raw("ubj"))


def assert_same_margins(booster, rng, rows):
    ensemble = from_xgboost(saved(booster))
    awkward = awkward_rows(rng, rows, ensemble)
    awkward[np.abs(awkward) < np.finfo(np.float32).smallest_normal] = 0  # a cut at 0 takes denormals for 0
    expected = booster.inplace_predict(awkward, predict_type="margin").reshape(len(awkward), -1).T
    assert_allclose(ensemble.sums(awkward.T), expected, rtol=0, atol=1e-5)
    assert_allclose(ensemble.sums(awkward[:9].T), expected[:, :9], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_depth": 1, "base_score": -3.0},
        {"max_depth": 6},
        {"max_depth": 6, "max_cat_to_onehot": 1000},
        {"max_depth": 20, "min_child_weight": 0, "reg_lambda": 0},
        {"gamma": 1e9},  # single leaves
        {"rounds": 0},
    ],
    ids=str,
)
def test_margins_match_for_trees_of_any_depth(parameters):
    rng = np.random.default_rng(0)
    rows, target = training_table(rng)
    assert_same_margins(train(rows, target, **parameters), rng, rows)


def test_margins_match_for_classes_and_targets_and_after_a_cut_to_the_best_round():
    rng = np.random.default_rng(1)
    rows, target = training_table(rng)
    for labels, parameters in (
        (target > 3, {"objective": "binary:logistic"}),
        (np.digitize(target, [0, 4]), {"objective": "multi:softprob", "num_class": 3}),
        (np.column_stack([target, 5 - rows[:, 2]]), {}),
    ):
        assert_same_margins(train(rows, labels, **parameters)[:5], rng, rows)


@pytest.mark.parametrize("model", MODELS)
def test_the_model_predicts_what_its_booster_does(model):
    trees, block = boosted_trees(model)
    expected = trees.native().inplace_predict(unencoded_rows(block)).reshape(block.size, -1)
    assert_allclose(trees.predict(block)[:, -expected.shape[1] :], expected, rtol=0, atol=2e-6)


def test_code_zero_keeps_its_side_while_torch_flushes_denormals():
    torch_state = pytest.importorskip("flagfall.models.network.torch_state", exc_type=ImportError)
    rows, target = training_table(np.random.default_rng(0))
    raw = saved(train(rows, target))
    expected = from_xgboost(raw).sums(rows.T)
    with torch_state.flushing_denormals():
        assert_array_equal(from_xgboost(raw).sums(rows.T), expected)


@pytest.mark.parametrize(
    "parameters",
    [{"booster": "dart"}, {"objective": "count:poisson"}, {"multi_strategy": "multi_output_tree"}],
    ids=str,
)
def test_boosters_that_would_be_misread_are_refused(parameters):
    rows = np.random.default_rng(0).random((100, 2))
    labels = rows if "multi_strategy" in parameters else rows[:, 0]
    booster = xgboost.train({"nthread": 1} | parameters, xgboost.DMatrix(rows, labels, nthread=1), 2)
    with pytest.raises(ValueError, match="not supported"):
        from_xgboost(saved(booster))


def test_damaged_bytes_are_refused_or_still_give_numbers():
    rng = np.random.default_rng(0)
    rows, target = training_table(rng)
    raw = saved(train(rows, target, rounds=2, max_depth=3))
    for end in rng.integers(len(raw), size=30):
        with pytest.raises(ValueError, match=r"UBJSON|buffer"):
            from_xgboost(raw[:end])
    for place in rng.integers(len(raw), size=400):
        try:
            sums = from_xgboost(raw[:place] + rng.bytes(1) + raw[place + 1 :]).sums(rows.T)
        except ValueError:
            continue
        assert np.isfinite(sums).all()


def test_a_damaged_model_is_named_with_the_remedy():
    trees, block = boosted_trees("one target")
    with pytest.raises(UserError, match=r"xgboost\.ubj.*Run the job again"):
        BoostedTrees(trees.raw[:-9], 0, trees.comparisons).predict(block)
