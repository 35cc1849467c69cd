"""Sums of random trees against the obvious walk, and what becomes of damaged arrays."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from flagfall.kernels.trees.bitsets import MAX_LEAVES
from flagfall.models.trees import predictor
from flagfall.models.trees.ensemble import TreeEnsemble
from tests.models.trees import random_trees


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "leaf_counts", [[], [1], [1, 2, 3, 1, 64], [255, 256, 257], [MAX_LEAVES, 5, MAX_LEAVES + 1]], ids=str
)
@pytest.mark.parametrize("is_chain", [False, True])
def test_both_kernels_give_the_obvious_sums_to_the_same_last_bit(leaf_counts, is_chain, rng, monkeypatch):
    trees = random_trees.grow(rng, leaf_counts, is_chain)
    ensemble = trees.ensemble()
    columns = random_trees.columns(rng, 9000)
    monkeypatch.setattr(predictor.TreePredictor, "_tiled_cost", lambda *_: np.inf)
    walked = ensemble.sums(columns)
    assert_allclose(walked, random_trees.sums(trees, columns), rtol=0, atol=1e-13)
    monkeypatch.setattr(predictor.TreePredictor, "_tiled_cost", lambda *_: -1)
    assert_array_equal(ensemble.sums(columns), walked)


def test_sums_do_not_depend_on_how_the_rows_are_cut(rng, monkeypatch):
    ensemble = random_trees.grow(rng, rng.integers(1, 40, 200)).ensemble()
    columns = random_trees.columns(rng, 20_000)
    whole = ensemble.sums(columns)
    blocks = np.split(columns, [0, 1, 3, 40, 552, 1065, 3200, 11_393], axis=1)
    assert_array_equal(np.hstack([ensemble.sums(block) for block in blocks]), whole)
    monkeypatch.setattr(predictor, "TABLE_BYTES", 0)
    assert_array_equal(ensemble.sums(columns), whole)


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_leaves_of_any_size_keep_their_precision(scale, rng):
    trees = random_trees.grow(rng, [8] * 50)
    trees = replace(trees, base=trees.base * 0, leaf_values=np.abs(trees.leaf_values) * scale)
    columns = random_trees.columns(rng, 100)
    assert_allclose(trees.ensemble().sums(columns), random_trees.sums(trees, columns), rtol=1e-14)


def test_joining_gives_the_weighted_sum(rng):
    parts = [random_trees.grow(rng, counts).ensemble() for counts in ([5, 1, 90], [], [1], [300, 2])]
    weights = [0.25, 2, 0, -1.5]
    columns = random_trees.columns(rng, 700)
    joined = TreeEnsemble.joined(parts, weights)
    assert joined.tree_count == 6
    expected = sum(weight * part.sums(columns) for part, weight in zip(parts, weights, strict=True))
    assert_allclose(joined.sums(columns), expected, rtol=0, atol=1e-13)


def test_only_ensembles_with_the_same_outputs_are_joined(rng):
    trees = random_trees.grow(rng, [3])
    for parts in ([], [trees.ensemble(), replace(trees, base=np.zeros(5)).ensemble()]):
        with pytest.raises(ValueError, match="same outputs"):
            TreeEnsemble.joined(parts, np.ones(len(parts)))


def test_an_ensemble_is_stored_and_pickled_as_its_arrays_alone(rng, tmp_path):
    ensemble = random_trees.grow(rng, [31] * 100).ensemble()
    columns = random_trees.columns(rng, 1000)
    expected = ensemble.sums(columns)
    np.savez(tmp_path / "trees.npz", **ensemble.arrays())
    with np.load(tmp_path / "trees.npz") as stored:
        assert_array_equal(TreeEnsemble.from_arrays(stored).sums(columns), expected)
    pickled = pickle.dumps(ensemble)
    assert_array_equal(pickle.loads(pickled).sums(columns), expected)
    assert len(pickled) < 25 * 31 * 100
    assert not any(array.flags.writeable for array in ensemble.arrays().values())


def test_rows_must_have_the_columns_that_are_tested(rng):
    with pytest.raises(ValueError, match="lacks"):
        random_trees.grow(rng, [30]).ensemble().sums(np.zeros((3, 5), np.float32))
    leaf = random_trees.grow(rng, [1])
    no_columns = np.zeros((0, 2), np.float32)
    assert_allclose(leaf.ensemble().sums(no_columns), random_trees.sums(leaf, no_columns))


def test_each_array_is_refused_when_missing_or_malformed(rng):
    arrays = random_trees.grow(rng, [9, 1, 20, 4, 4]).ensemble().arrays()
    for name, array in arrays.items():
        damages = [array[:0], array[None], array.astype(str)]
        if array.dtype.kind == "f":
            damages.append(np.append(array[1:], np.nan))
        else:
            damages += [array[1:], array + 0.5, np.append(array[1:], -1), np.append(array[1:], 2**40)]
        others = {other: arrays[other] for other in arrays.keys() - {name}}
        for damaged in [others, *(others | {name: damage} for damage in damages)]:
            with pytest.raises(ValueError, match="damaged"):
                TreeEnsemble.from_arrays(damaged)


def test_a_changed_number_is_refused_or_leaves_trees_that_both_kernels_agree_on(rng):
    arrays = random_trees.grow(rng, [9, 1, 20]).ensemble().arrays()
    columns = random_trees.columns(rng, 600)
    refused = 0
    for name in rng.choice(list(arrays), 400):
        changed = arrays[name].copy()
        changed[rng.integers(len(changed))] = rng.choice([0, 1, 2, 3, 7, 255])
        try:
            ensemble = TreeEnsemble.from_arrays(arrays | {name: changed})
            few = ensemble.sums(columns[:, :5])
        except ValueError:
            refused += 1
        else:
            assert_array_equal(ensemble.sums(columns)[:, :5], few)
    assert 100 < refused < 300
