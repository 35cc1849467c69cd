"""Target and count encoding: sums of the target for each level of a category, kept apart by fold."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.schema.features import Feature, Schema
from flagfall.schema.hashing import MISSING_KEY, joined_hashes

MAX_CLASSES_ENCODED = 8  # the commonest. Each takes a column for every encoded category.
UNSEEN_KEY = -2
SMOOTHING_RANGE = (0.5, 100.0)  # in rows


def level_keys(block: Block, feature: Feature, slot: slice) -> Array:
    """An int64 key for each row's level of a categorical `feature`, which `block` stores in `slot`."""
    stored = block.stored(slot)
    if feature.hashed:
        return joined_hashes(stored)
    codes = np.where(stored[0] < 0, UNSEEN_KEY, stored[0])
    return np.nan_to_num(codes, nan=MISSING_KEY).astype(np.int64)


def standard_targets(schema: Schema, block: Block) -> Doubles:
    """What is encoded, as a (row, output) array whose columns have mean 0 and variance 1 in the training rows.

    That is each target of a regression, or an indicator for the second of two classes or for each common class.
    """
    targets = block.targets()
    if not schema.classes:
        means, stds = schema.target_scaling()
        return (targets - means) / stds
    counts = np.array(schema.targets[0].counts)
    classes = np.array([1]) if len(counts) == 2 else np.argsort(-counts, kind="stable")[:MAX_CLASSES_ENCODED]
    shares = counts[classes] / counts.sum()
    stds = np.sqrt(shares * (1 - shares))
    return ((targets == classes) - shares) / np.where(stds > 0, stds, 1)


class LevelSums(NamedTuple):
    """The rows of each level, and the sums of their `standard_targets`."""

    keys: Array  # of the levels, ascending
    sums: Doubles  # (level, fold, 1 + output): the rows, and then each output's sum

    @classmethod
    def of(cls, keys: Array, targets: Doubles, folds: Array, fold_count: int) -> Self:
        """Sum the rows that have these `keys`, `targets` and `folds`, of which there are `fold_count`."""
        distinct, levels = np.unique(keys, return_inverse=True)
        cells = levels * fold_count + folds
        size = len(distinct) * fold_count
        sums = [np.bincount(cells, column, size) for column in _with_ones(targets)]
        return cls(distinct, np.stack(sums, -1, dtype=float).reshape(len(distinct), fold_count, len(sums)))

    def merge(self, other: "LevelSums") -> "LevelSums":
        """The sums over these rows and those of `other`."""
        keys = np.union1d(self.keys, other.keys)
        sums = np.zeros((len(keys), *self.sums.shape[1:]))
        sums[np.searchsorted(keys, self.keys)] = self.sums
        sums[np.searchsorted(keys, other.keys)] += other.sums
        return LevelSums(keys, sums)

    def pooled(self) -> "LevelSums":
        """All folds as one, which is all that new rows need."""
        return LevelSums(self.keys, self.sums.sum(1, keepdims=True))

    def encode(self, keys: Array, folds: Array | None = None) -> Doubles:
        """Encode the rows that have these `keys`.

        Args:
            keys: Of each row's level.
            folds: For rows that were summed, the fold of each. Its targets are then left out of the means.

        Returns:
            A (1 + output, row) array: the level's other training rows, and its smoothed mean of each output.
            An unknown level has 0 for all.
        """
        totals = self.sums.sum(1)
        levels = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        sums = totals[levels] * (self.keys[levels] == keys)[:, None]
        counts = sums[:, 0].copy()
        if folds is not None:
            counts -= 1  # a new row does not count itself either
            sums -= self.sums[levels, folds]
        means = sums[:, 1:] / (sums[:, :1] + _smoothing(totals))
        return np.vstack([counts, means.T])


def _with_ones(targets: Doubles) -> Iterator[Doubles]:
    yield np.ones(len(targets))
    yield from targets.T


def _smoothing(totals: Doubles) -> Doubles:
    """For each output, the variance within levels over that between them: the empirical Bayes weight of the prior."""
    counts = totals[:, :1]
    explained = (totals[:, 1:] ** 2 / counts).sum(0)
    between = (explained - len(counts)) / max(counts.sum() - len(counts), 1)
    return ((1 - between) / between.clip(min=1e-6)).clip(*SMOOTHING_RANGE)
