"""Converted trees against LightGBM's own predictions."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose

from flagfall.models.trees.from_lightgbm import from_lightgbm
from tests.models.trees.tables import CATEGORIES, awkward_rows, training_table

QUIET = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 2, "min_data_per_group": 5, "cat_smooth": 1}


def train(rows, target, rounds=12, **parameters):
    data = lightgbm.Dataset(rows, target, categorical_feature=CATEGORIES)
    return lightgbm.train(QUIET | parameters, data, rounds)


def assert_same_scores(booster, rng, rows, rounds=None):
    ensemble = from_lightgbm(booster, rounds)
    awkward = awkward_rows(rng, rows, ensemble)
    expected = booster.predict(awkward, raw_score=True, num_iteration=rounds, num_threads=1)
    expected = expected.reshape(len(awkward), -1).T
    assert_allclose(ensemble.sums(awkward.T), expected, rtol=0, atol=1e-12)
    assert_allclose(ensemble.sums(awkward[:9].T), expected[:, :9], rtol=0, atol=1e-12)
    return ensemble


@pytest.mark.parametrize("missing", [{}, {"zero_as_missing": True}, {"use_missing": False}], ids=str)
@pytest.mark.parametrize(("leaves", "levels"), [(2, 10), (31, 10_000), (256, 300), (257, 300), (600, 40)])
def test_scores_match_for_each_kind_of_missing_value(missing, leaves, levels):
    rng = np.random.default_rng(leaves)
    rows, target = training_table(rng, levels=levels)
    assert_same_scores(train(rows, target, num_leaves=leaves, **missing), rng, rows)


@pytest.mark.parametrize("rounds", [None, 1, 5, 99])
def test_each_class_gets_its_own_trees_up_to_the_given_round(rounds):
    rng = np.random.default_rng(0)
    rows, target = training_table(rng)
    # The last class has no rows, so its trees are single leaves.
    booster = train(rows, np.digitize(target, [0, 2]), objective="multiclass", num_class=4)
    assert assert_same_scores(booster, rng, rows, rounds).tree_count == 4 * min(rounds or 12, 12)


def test_a_constant_target_gives_one_leaf():
    rng = np.random.default_rng(0)
    rows, _ = training_table(rng)
    assert assert_same_scores(train(rows, np.full(len(rows), 3.5)), rng, rows).tree_count == 1


def test_a_booster_with_no_trees_scores_zero():
    rows, target = training_table(np.random.default_rng(0))
    ensemble = from_lightgbm(lightgbm.Booster(QUIET, lightgbm.Dataset(rows, target, params=QUIET)))
    assert ensemble.tree_count == 0
    assert ensemble.sums(rows.T).tolist() == [[0] * len(rows)]


def test_linear_leaves_are_refused():
    rows, target = training_table(np.random.default_rng(0))
    with pytest.raises(ValueError, match="linear models"):
        from_lightgbm(train(rows, target, linear_tree=True))
