"""Every CPU kernel, on small and awkward inputs, with its indices checked and its answers held to NumPy's.

The kernels are interpreted, which costs no compilation. To check the machine code in their place, run:

    NUMBA_BOUNDSCHECK=1 pytest tests/kernels/test_bounds_checked.py
"""

import os
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import flagfall.kernels
from flagfall.kernels.arrays import read_only
from flagfall.kernels.columns import (
    encoding,
    errors,
    packing,
    raster,
    row_keys,
    rows,
    running_sums,
    stratified_split,
)
from flagfall.kernels.columns import filtering as column_filtering
from flagfall.kernels.columns import hashing as string_hashing
from flagfall.kernels.columns.moments import Moments, new_sums
from flagfall.kernels.columns.rows import TILE, UNWEIGHTED, ScaledRows
from flagfall.kernels.jit import _LazyKernel, kernel
from flagfall.kernels.kmeans import bounds, coded, filtering, kd_tree, nearest, sampling
from flagfall.kernels.linear import coordinate_descent, gram, indicators
from flagfall.kernels.trees import bitsets, shapes, walk
from flagfall.models.trees import predictor
from tests.kernels.interpreter import Interpreter, garbage
from tests.models.trees import random_trees
from tests.support import oracle

IS_COMPILED = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
AROUND_A_TILE = (1, TILE - 1, TILE, TILE + 1)
CHECKS = {}


def checks(module):
    """Register a function of a random generator, which must run every kernel that `module` defines."""
    return lambda function: CHECKS.setdefault(module.__name__, function)


def kernels_of(module_name):
    members = vars(import_module(module_name)).values()
    sources = {member._function for member in members if isinstance(member, _LazyKernel)}
    return {source for source in sources if source.__module__ == module_name}


@pytest.fixture
def interpreter(monkeypatch):
    return None if IS_COMPILED else Interpreter(monkeypatch)


def with_gaps(rng, shape):
    """Normal numbers, with some NaN and infinities among them."""
    numbers = rng.normal(size=shape)
    gaps = rng.choice([np.nan, np.inf, -np.inf], shape)
    return np.where(rng.random(shape) < 0.2, gaps, numbers)


def scaled_rows(rng, size, width, is_weighted=False):
    """Returns `ScaledRows` with no spare room after the last row, and the (row, column) array that they mean."""
    stored = rng.normal(size=(width, size)).astype(np.float32)
    shift, scale = rng.uniform(0.5, 2, (2, width)).astype(np.float32)
    weights = rng.integers(4, size=size).astype(np.float32) if is_weighted else UNWEIGHTED
    return ScaledRows(read_only(stored), size, shift, scale, weights), (stored.T + shift) * scale


def category_indices(rng, size, first, level_counts):
    """Returns each category's indicator or -1, numbered from `first`, and the (row, indicator) matrix."""
    codes = np.array([rng.integers(-1, count, size) for count in level_counts])
    starts = first + np.cumsum([0, *level_counts[:-1]])
    filled = [column[:, None] == np.arange(count) for column, count in zip(codes, level_counts, strict=True)]
    return np.where(codes < 0, -1, codes + starts[:, None]), np.hstack(filled).astype(float)


@checks(encoding)
def check_encoding(rng):
    for size, start in ((1, 0), (7, 6), (9, 2)):
        stored = with_gaps(rng, (3, size)).astype(np.float32)
        sources = np.array([2, 0])
        shift, scale, fill = rng.normal(size=(3, 2))
        target = garbage((2, size - start))
        encoding.scale_columns(stored, start, sources, shift, scale, fill, target)
        chosen = stored[sources, start:].T
        assert_allclose(target.T, np.where(np.isnan(chosen), fill, (chosen + shift) * scale))

    codes = np.array([[9, 0, 2, np.nan, -1, 77, np.inf, -np.inf]], np.float32)
    entries = garbage(7, np.int64)
    encoding.look_up(codes, 1, 0, np.array([10, 11, 12, -5, -6]), entries)
    assert entries.tolist() == [10, 12, -5, -6, -6, -6, -6]


@checks(string_hashing)
def check_hashing(rng):
    roles = np.full(0x3001, string_hashing.LETTER)
    roles[[ord(" "), ord("'"), 0x301, 0x3000]] = [
        string_hashing.SEPARATOR,
        string_hashing.SILENT,
        string_hashing.MARK,
        string_hashing.SINGLE,
    ]
    words_by_text = {
        b"": [],
        b" it's  ok ": ["its", "ok"],
        "\u0301a好😀e\u0301".encode(): ["a", "好", "😀", "e\u0301"],
        b"\xf0\x9f": [b"\xf0\x9f"],  # cut short, at the very end of the data
    }

    def buffers(strings):
        strings = [each if isinstance(each, bytes) else each.encode() for each in strings]
        return np.cumsum([0, *map(len, strings)]), np.frombuffer(b"".join(strings), np.uint8)

    hashes = np.full((3, len(words_by_text)), -1, np.float32)
    with np.errstate(over="ignore"):
        counts = string_hashing.hash_words(*buffers(words_by_text), roles, hashes)
        for stored, count, words in zip(hashes.T, counts, words_by_text.values(), strict=True):
            expected = (string_hashing.hash_strings(*buffers(words)) >> 40).tolist()
            assert (count, stored.tolist()) == (len(words), [*expected, -1, -1, -1][:3])


@checks(raster)
def check_raster(rng):
    x = np.concatenate([[0, 5, np.nextafter(5, 0), -0.5, np.nan, np.inf, 1], rng.uniform(-1, 6, 50)])
    y = np.concatenate([[0, 1, np.nextafter(3, 0), 1, 1, 1, 3], rng.uniform(-1, 4, 50)])
    layers = rng.integers(2, size=len(x), dtype=np.uint8)
    inside = (x >= 0) & (x < 5) & (y >= 0) & (y < 3)

    def histogram(weights):
        return np.histogram2d(y[inside], x[inside], (range(4), range(6)), weights=weights[inside])[0]

    numbers = np.where(rng.random(len(x)) < 0.3, np.nan, rng.normal(size=len(x)))
    sums = np.zeros((2, 3, 5))
    for given_numbers, given_sums in ((numbers, sums), (np.empty(0), np.empty((0, 3, 5)))):
        counts = np.zeros((2, 3, 5), np.uint32)
        assert raster.add_to_raster(x, y, layers, given_numbers, counts, given_sums) == (~inside).sum()
        assert_array_equal(counts, [histogram(layers == 0), histogram(layers == 1)])
    assert_allclose(sums, [histogram(np.nan_to_num(numbers)), histogram(~np.isnan(numbers))])


@checks(rows)
def check_rows(rng):
    for size, width in zip((0, 15, 16, 17, *AROUND_A_TILE), (2, 1, 3, 4, 5, 1, 4, 5), strict=True):
        scaled, dense = scaled_rows(rng, size, width, is_weighted=True)
        assert_allclose(rows.transposed(scaled), dense, atol=1e-6)
        assert_allclose(
            rows.by_column(scaled.values.T.copy(), scaled.shift, scaled.scale), dense.T, atol=1e-6
        )

        start = max(size - TILE, 0)
        tile = rows.new_tile(width)
        weights = garbage(TILE, np.float32)
        rows.load_tile(scaled, start, size - start, tile, weights)
        assert_allclose(tile[:, : size - start].T, rows.pad_columns(dense[start:]), atol=1e-6)
        assert_array_equal(weights[: size - start], scaled.weights[start:])

    stored = with_gaps(rng, (3, 7))
    for indices in (np.array([6, 0, 6]), np.empty(0, int)):
        assert_array_equal(rows.gather(stored, indices), stored[:, indices])


@checks(row_keys)
def check_row_keys(rng):
    stored = rng.choice([-1.2, -1.1, 0.1, 0.4, 7.0, np.nan], (3, 90))
    columns = np.array([2, 0])
    for size in (0, 1, 90):
        chosen = rng.permutation(90)[:size].astype(np.uint32)
        with np.errstate(over="ignore"):
            keys = row_keys.hash_rows(stored, chosen, columns, np.full(2, 0.5), np.full(2, 2.0))
        cells = np.nan_to_num(np.floor(2 * stored[columns][:, chosen] + 1), nan=99)
        are_equal = (cells[:, :, None] == cells[:, None]).all(0)
        assert_array_equal(keys[:, None] == keys, are_equal)

        with np.errstate(over="ignore"):
            distinct, indices = row_keys.factorise(keys)
            known = distinct[:9]
            found = row_keys.find_keys(known, row_keys.hash_table(known, 2), keys)
        assert distinct.tolist() == list(dict.fromkeys(keys.tolist()))
        assert_array_equal(distinct[indices], keys)
        assert_array_equal(found, np.where(indices < 9, indices, -1))

    for _ in range(30):  # in a table of four slots, some searches wrap round its end
        keys = rng.integers(-(2**62), 2**62, 3)
        with np.errstate(over="ignore"):
            assert row_keys.find_keys(keys[:2], row_keys.hash_table(keys[:2], 2), keys).tolist() == [0, 1, -1]


@checks(stratified_split)
def check_stratified_split(rng):
    for quotas in map(np.array, ([[1]], [[0, 0]], [[3, 0, 4], [0, 0, 0], [0, 5, 1], [2, 2, 0]])):
        classes = rng.permutation(np.repeat(np.arange(len(quotas)), quotas.sum(1)))
        size = len(classes)
        for draws in (rng.random(size), np.zeros(size), np.full(size, np.nextafter(1, 0))):
            for fold, fold_quotas in enumerate(quotas.T):
                inside = stratified_split.assign_folds(classes, draws, quotas.copy(), fold, True)
                outside = stratified_split.assign_folds(classes, draws, quotas.copy(), fold, False)
                assert_array_equal(np.bincount(classes[inside], minlength=len(quotas)), fold_quotas)
                assert_array_equal(outside, np.setdiff1d(np.arange(size), inside))


def gappy_columns(rng):
    """Yields columns of awkward sizes, each with the mask of its kept rows and its kept finite values."""
    for size, share_kept in ((0, 1), (1, 1), (9, 0), (63, 0.6), (131, 1)):
        column = with_gaps(rng, size)
        kept = rng.random(size) < share_kept
        yield column, kept, column[kept & np.isfinite(column)]


@checks(column_filtering)
def check_column_filtering(rng):
    for column, kept, _ in gappy_columns(rng):
        in_range = kept.copy()
        column_filtering.keep_between(column, -0.5, 1.0, in_range)
        assert_array_equal(in_range, kept & (column >= -0.5) & (column <= 1))


@checks(packing)
def check_packing(rng):
    for column, kept, finite in gappy_columns(rng):
        # The rows follow one that is not read, and go into a block that already holds two.
        columns = [read_only(np.append(0, column))]
        block = garbage((1, 2 + len(column)), np.float32)
        offsets = np.array([np.nan])
        sums = new_sums(1)
        packing.append_rows(columns, 1, kept, offsets, sums, block, 2)

        first = np.sort(finite[:63])
        assert_array_equal(offsets[0], first[len(first) // 2] if len(first) else np.nan)
        expected = np.where(np.isfinite(column), column - offsets[0], np.nan)[kept]
        assert_allclose(block[0, 2 : 2 + kept.sum()], expected, 1e-6)
        assert Moments.from_sums(sums, offsets).present == len(finite)


@checks(running_sums)
def check_running_sums(rng):
    for column, kept, finite in gappy_columns(rng):
        sums = new_sums(1)
        running_sums.add_to_sums(column, kept, 2.0, sums[0])
        for moments in (
            Moments.from_sums(sums, np.array([2.0])),
            running_sums.row_moments(column[kept, None]),
        ):
            assert moments.present == len(finite)
            assert (moments.low, moments.high) == (finite.min(initial=np.inf), finite.max(initial=-np.inf))
            if len(finite):
                assert_allclose([moments.mean, moments.variance(0)], [[finite.mean()], [finite.var()]])


@checks(errors)
def check_errors(rng):
    for size in (0, 1, 63):
        truth, predictions = rng.normal(size=(2, size))
        residuals = truth + 3 - predictions
        gaps = truth + 3 - 2.5
        weights = rng.random(size)
        buckets = rng.integers(3, size=size, dtype=np.uint8)
        terms = np.array([residuals**2, abs(residuals), gaps**2, abs(gaps), gaps])
        expected = [terms @ (weights * (buckets == bucket)) for bucket in range(3)]
        assert_allclose(errors.error_sums(truth, predictions, 3.0, 2.5, weights, buckets, 3), expected)


@checks(nearest)
def check_nearest(rng):
    # ClusterTotals are added in one way up to 10 centres, and in another from 11.
    for size, width, k in zip((3, *AROUND_A_TILE), (9, 1, 4, 1, 5), (11, 1, 2, 11, 3), strict=True):
        scaled, dense = scaled_rows(rng, size, width, is_weighted=size != TILE)
        centers = rng.normal(size=(k, width)).astype(np.float32)
        labels, distances = nearest.nearest(scaled, centers)
        oracle.check_step(dense, scaled.weights, centers, labels, nearest.lloyd_totals(scaled, centers))
        assert_allclose(distances, oracle.squared_distances(dense, centers).min(1), rtol=1e-4, atol=1e-6)

        groups = rng.integers(-1, k, size)
        totals = nearest.group_totals(scaled, groups, k)
        membership = groups == np.arange(k)[:, None]
        assert_array_equal(totals.weights, membership.sum(1))
        assert_allclose(totals.sums, membership @ dense, atol=1e-2)
        assert_allclose(totals.inertia, np.square(dense[groups >= 0]).sum(), rtol=1e-4)

    for bad in (np.nan, np.inf, 1e30):
        totals = nearest.lloyd_totals(ScaledRows.of(np.array([[1, bad, 2]])), rng.normal(size=(11, 1)))
        assert not np.isfinite(totals.inertia)


@checks(kd_tree)
def check_kd_tree(rng):
    cases = [scaled_rows(rng, size, 2, size != TILE) for size in (*AROUND_A_TILE, 2 * TILE + 1)]
    identical = np.ones((2 * TILE + 1, 1), np.float32)  # all but one leaf stay empty
    for scaled, dense in [*cases, (ScaledRows.of(identical.T), identical)]:
        tree = kd_tree.build_kd_tree(scaled)
        assert_array_equal(np.sort(tree.positions), np.arange(scaled.size))
        assert_allclose(tree.values.T[tree.positions], dense, atol=1e-6)
        assert tree.spans[kd_tree.ROOT].tolist() == [0, scaled.size]
        weights = np.ones(scaled.size)
        if len(scaled.weights):
            weights[tree.positions] = scaled.weights
        for node in range(kd_tree.ROOT, len(tree.spans)):
            span = slice(*tree.spans[node])
            inside = tree.values.T[span].astype(float)
            assert_array_equal(
                tree.boxes[node], [inside.min(0, initial=np.inf), inside.max(0, initial=-np.inf)]
            )
            terms = np.column_stack([inside, np.square(inside).sum(1), np.ones(len(inside))])
            assert_allclose(tree.sums[node], weights[span] @ terms, atol=1e-9)


@checks(filtering)
def check_filtering(rng):
    cases = [
        (*scaled_rows(rng, size, width, size > 1), k) for size, width, k in ((1, 5, 3), (TILE - 1, 1, 12))
    ]
    cases.append((*scaled_rows(rng, 2 * TILE + 1, 2), 2))
    lopsided = np.zeros((TILE + 9, 1), np.float32)  # one leaf is longer than a tile, and the other is empty
    lopsided[1] = 2
    cases.append((ScaledRows.of(lopsided.T), lopsided, 12))
    for scaled, dense, k in cases:
        tree = kd_tree.build_kd_tree(scaled)
        centers = rng.normal(1, size=(k, dense.shape[1])).astype(np.float32)
        labels = garbage(scaled.size, np.int32)
        for totals in (
            filtering.filtered_totals(tree, centers, labels),
            filtering.filtered_totals(tree, centers),
        ):
            oracle.check_step(dense, scaled.weights, centers, labels, totals)

    for bad in (np.nan, np.inf):
        tree = kd_tree.build_kd_tree(ScaledRows.of(np.array([[1, bad, 2]])))
        assert np.isnan(filtering.filtered_totals(tree, np.zeros((2, 1))).inertia)


def test_a_row_whose_distances_overflow_still_gets_a_label_in_range(interpreter, monkeypatch):
    monkeypatch.setattr(np, "empty_like", lambda array: garbage(array.shape, array.dtype))
    tree = kd_tree.build_kd_tree(ScaledRows.of(np.array([[-1e20, 3.1, 1e20]])))
    labels = np.zeros(3, np.int32)
    assert filtering.filtered_totals(tree, np.arange(12.0)[:, None], labels).inertia == np.inf
    assert labels.tolist() == [0, 3, 0]


@checks(bounds)
def check_bounds(rng):
    # From 64 columns on, Elkan's bounds are kept. A label takes one more bit from 2, 4 and 8 centres on.
    for size, width, k in ((1, 7, 1), (33, 7, 8), (31, 63, 2), (1, 64, 1), (33, 64, 7)):
        dense = read_only(rng.normal(size=(size, width)).astype(np.float32))
        weights = rng.integers(4, size=size).astype(np.float32) if size > 31 else UNWEIGHTED
        centers = rng.normal(size=(k, width)).astype(np.float32)
        centers[-1] = centers[0]  # a tie
        known = bounds.start_bounds(dense, weights, centers)
        for stride in (1, 0.01, 0):
            oracle.check_step(dense, weights, centers, known.labels, bounds.bounded_totals(known))
            centers = (centers + stride * rng.normal(size=centers.shape)).astype(np.float32)
            bounds.advance_bounds(dense, weights, known, centers)
        oracle.check_step(dense, weights, centers, known.labels, bounds.bounded_totals(known))

        spoilt = read_only(with_gaps(rng, (5, width)).astype(np.float32))
        with np.errstate(invalid="ignore"):
            known = bounds.start_bounds(spoilt, UNWEIGHTED, centers)
            bounds.advance_bounds(spoilt, UNWEIGHTED, known, centers + 1)
        assert set(known.labels) <= set(range(k))
        assert not np.isfinite(bounds.bounded_totals(known).inertia)

    # One row more than a tile of products holds.
    dense = read_only(rng.normal(size=(7, 3)).astype(np.float32))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounds, "_PRODUCT_VALUES", 0)
        patch.setattr(bounds, "_MIN_TILE_ROWS", 6)
        known = bounds.start_bounds(dense, UNWEIGHTED, dense[:3] + 50)
        bounds.advance_bounds(dense, UNWEIGHTED, known, dense[:3].copy())
    oracle.check_step(dense, UNWEIGHTED, dense[:3], known.labels, bounds.bounded_totals(known))


@checks(coded)
def check_coded(rng):
    for size, number_count in zip(AROUND_A_TILE, (2, 0, 1, 3), strict=True):
        numbers = rng.normal(size=(number_count, size)).astype(np.float32)
        indices, filled = category_indices(rng, size, number_count, [3, 1])
        dense = np.hstack([numbers.T, filled])
        centers = rng.normal(size=(3, dense.shape[1]))
        labels = np.zeros(size, np.int32)
        for given_labels in (labels, nearest.NO_LABELS):
            totals = coded.coded_totals(numbers, indices, centers, given_labels)
            oracle.check_step(dense, UNWEIGHTED, centers, labels, totals)


@checks(sampling)
def check_sampling(rng):
    for size in (0, *AROUND_A_TILE):
        scaled, dense = scaled_rows(rng, size, 3, is_weighted=size != TILE)
        weights = scaled.weights if len(scaled.weights) else np.ones(size)
        for base, slope, phase in ((1e30, 0.0, 0.0), (0.02, 0.01, 0.7), (1e-6, 0.0, 0.2)):
            chosen, chosen_weights = sampling.draw_rows(scaled, base, slope, phase)
            probabilities = np.minimum(weights * (base + slope * np.square(dense, dtype=float).sum(1)), 1)
            taken_so_far = np.floor(phase + np.cumsum(probabilities))
            assert_array_equal(chosen, np.flatnonzero(np.diff(taken_so_far, prepend=0)))
            assert_allclose(chosen_weights, weights[chosen] / probabilities[chosen], rtol=1e-5)

    chosen, _ = sampling.draw_rows(ScaledRows.of(np.array([[1, np.nan, 2]])), 1.0, 1.0, 0.5)
    assert set(chosen) <= {0, 1, 2}


@checks(coordinate_descent)
def check_coordinate_descent(rng):
    for width in (1, 5):
        inputs = rng.normal(size=(30, width))
        inputs[:, 3:4] = 0  # a constant column
        target = inputs @ rng.normal(size=width) + rng.normal(size=30)
        l1, l2 = np.array([[100, 0.3, 0.01, 0], [0, 0.1, 0, 0.5]])
        path = coordinate_descent.penalised_path(inputs.T @ inputs / 30, target @ inputs / 30, 1.0, l1, l2)
        for weights, lasso, ridge in zip(path, l1, l2, strict=True):
            # At the optimum, the lasso's subgradient cancels the gradient of the smooth terms.
            downhill = (target - inputs @ weights) @ inputs / 30 - ridge * weights
            assert_allclose(downhill[weights != 0], lasso * np.sign(weights[weights != 0]), atol=1e-6)
            assert (abs(downhill[weights == 0]) <= lasso).all()


@checks(gram)
def check_gram(rng):
    for size, width in ((0, 2), (1, 1), (255, 3), (256, 2), (257, 3)):
        numbers = rng.normal(size=(width, size))
        weights = rng.random(size)
        assert_allclose(gram.symmetric_product(numbers * weights, numbers), numbers * weights @ numbers.T)

        for first, given_weights in ((1, weights), (width, np.empty(0))):
            indices, filled = category_indices(rng, size, first, [3, 1, 2])
            design = np.hstack([numbers[:first].T, filled, numbers[first:].T])
            expected = design.T * (given_weights if len(given_weights) else 1) @ design
            is_number = ~np.isin(np.arange(len(expected)), first + np.arange(6))
            expected[np.ix_(is_number, is_number)] = 0
            half = np.zeros(expected.shape)
            gram.add_indicator_products(indices, numbers, first, given_weights, half)
            assert_allclose(half + half.T, expected, atol=1e-12)


@checks(indicators)
def check_indicators(rng):
    for size, width in ((0, 1), (1, 1), (23, 3)):
        indices, filled = category_indices(rng, size, 0, [3, 1, 2])
        columns = rng.normal(size=(width, size))
        vectors = rng.normal(size=(6, width))
        weights = rng.random(size)
        level_sums, products, weighted = np.ones((3, 6, width))
        indicators.add_level_sums(indices, columns, level_sums)
        indicators.add_gram_product(indices, vectors, np.empty(0), products)
        indicators.add_gram_product(indices, vectors, weights, weighted)
        assert_allclose(level_sums, 1 + filled.T @ columns.T)
        assert_allclose(products, 1 + filled.T @ filled @ vectors)
        assert_allclose(weighted, 1 + (filled.T * weights) @ filled @ vectors)


@checks(shapes)
def check_shapes(rng):
    trees = random_trees.grow(rng, [1, 2, 9, 1])
    columns = random_trees.columns(rng, 30)
    assert_allclose(trees.ensemble().sums(columns), random_trees.sums(trees, columns))
    for link in (trees.roots[2], len(trees.children)):  # a circle, and a split past the end
        trees.children[trees.roots[2], 0] = link
        with pytest.raises(ValueError, match="damaged"):
            trees.ensemble()


@checks(bitsets)
def check_bitsets(rng):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predictor.TreePredictor, "_tiled_cost", lambda *_: -1)
        patch.setattr(predictor.TreePredictor, "_words", lambda *_: 1)
        for leaf_counts, size in (([], 1), ([1, 2, 7], 65), ([256, 257], 63)):
            trees = random_trees.grow(rng, leaf_counts)
            columns = random_trees.columns(rng, size)
            assert_allclose(trees.ensemble().sums(columns), random_trees.sums(trees, columns))


@checks(walk)
def check_walk(rng):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predictor.TreePredictor, "_tiled_cost", lambda *_: np.inf)
        if not IS_COMPILED:
            patch.setattr(walk, "WALKS", 8)
        for leaf_counts, size in (([], 1), ([1], 2), ([1, 2, 30], 0), ([1, 2, 30], 19)):
            trees = random_trees.grow(rng, leaf_counts)
            columns = random_trees.columns(rng, size)
            assert_allclose(trees.ensemble().sums(columns), random_trees.sums(trees, columns))

    # One tree is a single leaf. The other tests column 2, and then column 0 on its right.
    roots = np.array([~0, 0])
    children = np.array([[~2, 1], [~4, ~5]])
    splits = walk.Splits.of(roots, children, np.array([2, 0]), np.array([-0.5, 0.25], np.float32))
    shares = np.array([[0.5, 0, 0.5], [0, 0, 0], [0, 1, 0], [0, 0, 0], [0.25, 0.75, 0], [0, 0, 1]])
    nodes, classes = np.nonzero(shares)
    sparse = (np.searchsorted(nodes, np.arange(7)), classes, shares[nodes, classes].astype(np.float32), 3)
    for size in (0, 1, 37):
        inputs = with_gaps(rng, (size, 3)).astype(np.float32)
        leaves = np.where(inputs[:, 2] > -0.5, np.where(inputs[:, 0] > 0.25, 5, 4), 2)
        expected = shares[0] + shares[leaves]
        assert_allclose(walk.sum_of_dense_leaves(inputs.T, splits, shares), expected)
        assert_allclose(walk.sum_of_sparse_leaves(inputs.T, splits, *sparse), expected)


@pytest.mark.parametrize("module_name", CHECKS, ids=lambda name: name.removeprefix("flagfall.kernels."))
def test_a_modules_kernels_all_run_within_bounds_and_match_numpy(module_name, interpreter):
    CHECKS[module_name](np.random.default_rng(0))
    if interpreter:
        assert kernels_of(module_name) - interpreter.called == set()


def test_every_module_with_a_cpu_kernel_has_a_check():
    package = Path(flagfall.kernels.__file__).parents[1]
    with_kernels = set()
    for path in package.rglob("*.py"):
        source = path.read_text()
        if "kernels.jit import" in source:
            with_kernels.add(".".join(path.relative_to(package.parent).with_suffix("").parts))
        assert "njit(" not in source or path.stem in ("compiler", "fast_cache"), f"{path} must use @kernel"
    assert with_kernels == set(CHECKS)


@kernel
def read_from_new_array(index):
    return np.zeros(3)[index]


def test_an_index_past_the_end_is_caught(interpreter):
    with pytest.raises(IndexError):  # a read
        rows.gather(np.zeros((2, 3)), np.array([3]))
    with pytest.raises(IndexError):  # a write, in a kernel that another calls
        nearest.group_totals(ScaledRows.of(np.zeros((1, 1))), np.array([11]), 11)
    with pytest.raises(IndexError):  # -1, cast to an unsigned index
        stratified_split.assign_folds(np.array([-1]), np.zeros(1), np.ones((1, 1), int), 0, True)
    with pytest.raises(IndexError):
        read_from_new_array(3)


@pytest.mark.skipif(IS_COMPILED, reason="Numba's check lets a negative index wrap round")
def test_a_negative_index_is_caught(interpreter):
    with pytest.raises(IndexError, match="negative"):
        rows.gather(np.zeros((2, 3)), np.array([-1]))
    with pytest.raises(IndexError, match="negative"):
        read_from_new_array(-1)
