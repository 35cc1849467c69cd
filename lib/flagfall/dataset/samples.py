"""Random samples of a matrix's rows, as one block in memory."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.columns.stratified_split import deal

RARE_CLASS_ROWS = 100  # what a sample takes of a class whose share would be less, if there is room


class ClassSample(NamedTuple):
    """A stratified sample. The arrays have an entry for each class."""

    block: Block
    weights: Doubles  # how many of the matrix's rows one sampled row stands for
    oversampled: Array  # whether the class got more than its share


def sample_rows(matrix: Matrix, size: int, seed: int) -> Block:
    """At most `size` rows, each block giving its share at random."""
    shares = _appartition(min(size, matrix.size), np.array([block.size for block in matrix.blocks]))
    return _joined(matrix, list(matrix.map("sample", _Sampler(shares.tolist(), seed), 10)))


def sample_classes(matrix: Matrix, classes: int, size: int, seed: int) -> ClassSample:
    """About `size` rows, with each class in proportion, except that a rare one gets more than its share."""
    if size >= matrix.size:
        return ClassSample(sample_rows(matrix, size, seed), np.ones(classes), np.zeros(classes, bool))
    block_counts = np.array(list(matrix.map("sample", partial(_class_counts, classes), 10, "classes")))
    counts = block_counts.sum(0)
    # Rare classes take at most half of the sample, but no class goes without a row.
    fewest = np.minimum(counts, np.clip(size // (2 * classes), 1, RARE_CLASS_ROWS))
    rare = counts * size / matrix.size < fewest
    wanted = np.where(rare, fewest, 0)
    shares = _appartition(max(size - wanted.sum(), 0), np.where(rare, 0, counts))
    wanted += np.clip(shares, np.where(rare, 0, counts > 0), counts)
    quotas = np.column_stack([_appartition(*each) for each in zip(wanted, block_counts.T, strict=True)])
    parts = list(matrix.map("sample", _ClassSampler(block_counts, quotas, seed), 20))
    return ClassSample(_joined(matrix, parts), counts.clip(1) / wanted.clip(1), rare)


def _appartition(total: int, sizes: Array) -> Array:
    """Whole numbers in proportion to `sizes` that add up to `total`."""
    ends = np.cumsum(sizes) * total // max(sizes.sum(), 1)
    return np.diff(ends, prepend=0)


def _joined(matrix: Matrix, parts: list[Array]) -> Block:
    values = np.hstack(parts)
    return Block(0, values.shape[1], values, np.zeros(len(values)), matrix.encoding)


def _classes(block: Block) -> Array:
    return block.targets()[:, 0].astype(np.int32)


def _class_counts(classes: int, block: Block) -> Array:
    return np.bincount(_classes(block), minlength=classes)


@dataclass(frozen=True)
class _Sampler:
    shares: list[int]
    seed: int

    def __call__(self, block: Block) -> Array:
        rng = np.random.default_rng([self.seed, block.index])
        rows = np.sort(rng.choice(block.size, self.shares[block.index], replace=False, shuffle=False))
        return block.values[:, rows] + block.offsets[:, None]


@dataclass(frozen=True)
class _ClassSampler:
    """Both arrays are (block, class): the rows that there are, and how many of them to take."""

    counts: Array
    quotas: Array
    seed: int

    def __call__(self, block: Block) -> Array:
        draws = np.random.default_rng([self.seed, block.index]).random(block.size)
        taken = self.quotas[block.index]
        hands = np.column_stack([taken, self.counts[block.index] - taken])
        rows = deal(_classes(block), draws, hands, 0, True)
        return block.values[:, rows] + block.offsets[:, None]
