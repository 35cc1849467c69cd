"""Random samples of a matrix's rows, as one block in memory."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.columns.stratified_split import assign_folds

RARE_CLASS_ROWS = 100  # what a sample takes of a class whose share would be less, if there is room


class ClassSample(NamedTuple):
    """A stratified sample. The arrays have an entry for each class."""

    block: Block
    weights: Doubles  # how many of the matrix's rows one sampled row stands for
    oversampled: Array  # whether the class got more than its share


def sample_rows(matrix: Matrix, size: int, seed: int) -> Block:
    """At most `size` rows of `matrix`, in one pass. Each block gives its share, drawn by `seed`."""
    quotas = _apportion(min(size, matrix.size), matrix.block_sizes)
    draw = partial(_draw_rows, quotas.tolist(), seed)
    return joined_block(matrix, matrix.gather("sample", draw, nanoseconds_per_row=10))


def sample_classes(matrix: Matrix, classes: int, size: int, seed: int) -> ClassSample:
    """Draw a sample with each class in proportion, except that a rare one gets more than its share.

    Args:
        matrix: Rows whose target is a class. They are read twice.
        classes: How many classes there are.
        size: About how many rows to take.
        seed: For the draws.

    Returns:
        The sample, with the weights that undo its over-sampling.
    """
    if size >= matrix.size:
        return ClassSample(sample_rows(matrix, size, seed), np.ones(classes), np.zeros(classes, bool))
    count = partial(_class_counts, classes)
    block_counts = np.array(matrix.gather("sample", count, nanoseconds_per_row=10, detail="classes"))
    counts = block_counts.sum(0)
    class_quotas, is_rare = _class_quotas(counts, size)
    block_quotas = np.column_stack(
        [_apportion(quota, by_block) for quota, by_block in zip(class_quotas, block_counts.T, strict=True)]
    )
    draw = partial(_draw_classes, block_counts, block_quotas, seed)
    block = joined_block(matrix, matrix.gather("sample", draw, nanoseconds_per_row=20))
    return ClassSample(block, counts.clip(1) / class_quotas.clip(1), is_rare)


def _class_quotas(counts: Array, size: int) -> tuple[Array, Array]:
    """How many rows a sample of `size` takes of each class, and which classes are rare."""
    # Rare classes take at most half of the sample, but no class goes without a row.
    min_rows = np.minimum(counts, np.clip(size // (2 * len(counts)), 1, RARE_CLASS_ROWS))
    is_rare = counts * size / counts.sum() < min_rows
    rare_quotas = np.where(is_rare, min_rows, 0)
    common_counts = np.where(is_rare, 0, counts)
    shares = _apportion(max(size - rare_quotas.sum(), 0), common_counts)
    common_quotas = np.clip(shares, np.minimum(common_counts, 1), counts)
    return rare_quotas + common_quotas, is_rare


def _apportion(total: int, sizes: Array) -> Array:
    """Whole numbers in proportion to `sizes` that add up to `total`."""
    ends = np.cumsum(sizes) * total // max(sizes.sum(), 1)
    return np.diff(ends, prepend=0)


def joined_block(matrix: Matrix, parts: Sequence[Array]) -> Block:
    """One block of `matrix`'s encoding, from `parts` that `in_own_units` gave."""
    values = np.hstack(parts)
    return Block(0, values.shape[1], values, np.zeros(len(values)), matrix.encoding)


def _classes(block: Block) -> Array:
    return block.targets()[:, 0].astype(np.int32)


def _class_counts(classes: int, block: Block) -> Array:
    return np.bincount(_classes(block), minlength=classes)


def _draw_rows(quotas: list[int], seed: int, block: Block) -> Array:
    rng = np.random.default_rng([seed, block.index])
    rows = np.sort(rng.choice(block.size, quotas[block.index], replace=False, shuffle=False))
    return in_own_units(block, rows)


def _draw_classes(counts: Array, quotas: Array, seed: int, block: Block) -> Array:
    """Both arrays are (block, class): the rows that there are, and how many of them to take."""
    draws = np.random.default_rng([seed, block.index]).random(block.size)
    taken = quotas[block.index]
    taken_and_left = np.column_stack([taken, counts[block.index] - taken])
    # The rows in the first of the two groups.
    rows = assign_folds(_classes(block), draws, taken_and_left, 0, True)
    return in_own_units(block, rows)


def in_own_units(block: Block, rows: Array) -> Doubles:
    """The stored columns of these `rows` of `block`, without offsets, so that they can join other blocks'."""
    return block.values[:, rows] + block.offsets[:, None]
