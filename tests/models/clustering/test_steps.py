"""Every way to make a Lloyd step, held to the oracle."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.passes import Threads
from flagfall.kernels.columns.moments import Moments
from flagfall.kernels.columns.running_sums import row_moments
from flagfall.models.clustering.lloyd import Lloyd
from flagfall.models.clustering.sampling import Spread, draw_sample
from flagfall.models.clustering.steps import BruteForce, KdTreeFiltering, TriangleBounds, choose_method
from flagfall.store.caches import SharedCache
from flagfall.store.scratch import DiskScratch
from tests.support import oracle

WAYS = pytest.mark.parametrize(
    "steps", [BruteForce(), KdTreeFiltering(), TriangleBounds()], ids=lambda steps: steps.name
)
seeds = st.integers(0, 2**32 - 1)


def lumpy(rng, size, width):
    rows = rng.normal(size=(size, width)) + 4 * rng.normal(size=(5, width))[rng.integers(5, size=size)]
    style = rng.integers(4)
    if style == 0:
        rows = rows.round()  # duplicates and ties
    if style == 1:
        rows[:, rng.integers(width)] = 3
    if style == 2:
        rows[rng.integers(size)] *= 100
    return rows.astype(np.float32)


def in_blocks(rows, cuts):
    blocks = [Block.of(part, index=index) for index, part in enumerate(np.split(rows, sorted(cuts)))]
    return Matrix(blocks, blocks[0].encoding, Threads(2))


@WAYS
@given(
    seeds,
    st.sampled_from([1, 3, 513, 4500, 9000]),
    st.sampled_from([1, 2, 4, 5, 9, 70]),
    st.integers(1, 40),
    st.booleans(),
)
def test_each_step_matches_the_oracle_as_the_centres_move(steps, seed, size, width, k, weighted):
    rng = np.random.default_rng(seed)
    rows = lumpy(rng, size if width < 70 else min(size, 600), width)
    weights = rng.integers(4, size=len(rows) * weighted).astype(np.float32)
    block, centers = Block.of(rows, weights), rows[rng.integers(len(rows), size=k)].astype(float)
    for stride in (1, 0.1, 0.01, 0):
        labels = np.zeros(len(rows), np.int32)
        oracle.check_step(rows, weights, centers, labels, steps.totals(block, centers, labels))
        centers = (centers + stride * rng.normal(size=centers.shape)).astype(np.float32).astype(float)


@WAYS
@given(seeds, st.sampled_from([2, 4, 12, 64]), st.integers(2, 9), st.lists(st.integers(0, 6000), max_size=4))
def test_descent_matches_the_oracle_however_the_rows_are_split(steps, seed, width, k, cuts):
    rng = np.random.default_rng(seed)
    truth = 6 * rng.normal(size=(k, width)) + 30 * np.arange(k)[:, None] / np.sqrt(width)
    rows = (truth[rng.integers(k, size=6000)] + rng.normal(size=(6000, width))).astype(np.float32)
    start = truth + rng.normal(size=truth.shape)
    lloyd = Lloyd(20, 1e-4, choose=lambda *_: steps)
    [descent] = lloyd.descend(in_blocks(rows, [*cuts, *cuts[:1]]), [start])
    centers, _, _, count = oracle.lloyd(rows, start, 20)
    np.testing.assert_allclose(descent.centers, centers, atol=2e-3)
    assert len(descent.inertias) == count


@WAYS
def test_an_empty_cluster_moves_to_the_farthest_row(steps):
    rows = np.vstack([np.random.default_rng(0).normal(size=(5000, 2)), [[40, 40]]])
    [descent] = Lloyd(10, 0, choose=lambda *_: steps).descend(in_blocks(rows, [10]), [[[0, 0], [-900, 0]]])
    np.testing.assert_allclose(descent.centers, [rows[:-1].mean(0), [40, 40]], atol=1e-4)


@WAYS
def test_too_few_distinct_rows_is_noticed(steps):
    rows = np.tile([[0.1, 0.7], [0.3, -0.2]], (3000, 1))
    [descent] = Lloyd(10, 0, choose=lambda *_: steps).descend(
        in_blocks(rows, [77]), [[[0, 0], [1, 1], [2, 2]]]
    )
    assert descent.too_few_rows


@WAYS
def test_stale_or_damaged_scratch_does_not_change_a_step(steps, tmp_path):
    rng = np.random.default_rng(1)
    rows = lumpy(rng, 5000, 4)
    block = Block(**vars(Block.of(rows)) | {"scratch": DiskScratch(SharedCache(tmp_path), 0)})
    for attempt in range(4):
        centers, labels = rows[rng.integers(5000, size=7)], np.zeros(5000, np.int32)
        oracle.check_step(rows, [], centers, labels, steps.totals(block, centers, labels))
        for file in tmp_path.iterdir() if attempt == 1 else []:
            file.write_bytes(file.read_bytes()[:2000])


def test_the_way_follows_the_shape():
    shapes = [(6, 4, 10**7, 3), (256, 2, 10**7, 3), (10, 784, 60_000, 20)]
    assert [choose_method(*shape).name for shape in shapes] == ["plain", "cells", "bounds"]


def test_the_sample_is_unbiased_and_keeps_a_rare_far_row():
    rows = np.vstack([np.random.default_rng(0).normal(size=(100_000, 3)), [[90, 0, 0]]])
    sample = draw_sample(
        in_blocks(rows, [30_000]), 2000, Spread(len(rows), np.square(rows).sum(1).mean()), 0, BruteForce()
    )
    assert len(sample.rows) == pytest.approx(2000, rel=0.05)
    assert sample.weights.sum() == pytest.approx(len(rows), rel=0.05)
    assert sample.rows.max() == 90


@given(seeds, st.lists(st.integers(0, 200), max_size=5))
def test_moments_merge_like_numpy_far_from_the_origin(seed, cuts):
    rng = np.random.default_rng(seed)
    rows = np.where(rng.random((200, 3)) < 0.2, np.nan, 1e9 + rng.normal(size=(200, 3)))
    moments = reduce(Moments.merge, map(row_moments, np.split(rows, sorted(cuts))))
    np.testing.assert_allclose(moments.mean, np.nanmean(rows, 0), rtol=1e-14)
    np.testing.assert_allclose(moments.variance(), np.nanvar(rows, 0, ddof=1), rtol=1e-6)
    np.testing.assert_array_equal(moments.high, np.nanmax(rows, 0))
