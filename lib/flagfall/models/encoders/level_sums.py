"""Target and count encoding: sums of the target for each level of a category, kept apart by fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.columns.row_keys import NOT_FOUND, factorise, find_keys, hash_table
from flagfall.schema.features import Schema

MAX_CLASSES_ENCODED = 8  # the commonest. Each takes a column for every encoded category.
SMOOTHING_RANGE = (0.5, 100.0)  # in rows


def encoded_classes(schema: Schema, limit: int) -> Array:
    """The classes of `schema` that get a column each: the second of two, or else the `limit` commonest."""
    counts = np.array(schema.targets[0].counts)
    return np.array([1]) if len(counts) == 2 else np.argsort(-counts, kind="stable")[:limit]


def standard_targets(schema: Schema, block: Block) -> Doubles:
    """What is encoded, as a (row, output) array whose columns have mean 0 and variance 1 in the training rows.

    That is each target of a regression, or an indicator for the second of two classes or for each common class.
    """
    targets = block.targets()
    if not schema.classes:
        means, stds = schema.target_scaling()
        return (targets - means) / stds
    counts = np.array(schema.targets[0].counts)
    classes = encoded_classes(schema, MAX_CLASSES_ENCODED)
    shares = counts[classes] / counts.sum()
    stds = np.sqrt(shares * (1 - shares))
    return ((targets == classes) - shares) / np.where(stds > 0, stds, 1)


@dataclass(frozen=True)
class LevelTable:
    """The encoding of new rows: the logarithm of one more than the level's training rows, and its smoothed means."""

    keys: Array  # of the levels
    encodings: Floats  # (1 + output, level). One more level, of zeros, stands for all that are unknown.

    def encode(self, keys: Array) -> Floats:
        """The (1 + output, row) array for the rows that have these `keys`."""
        return self.encodings[:, self.find(keys)]

    def find(self, keys: Array) -> Array:
        """The index of each of `keys` among the levels, or `NOT_FOUND`."""
        return find_keys(read_only(self.keys), self._slots, read_only(keys))

    @cached_property
    def _slots(self) -> Array:
        return read_only(hash_table(read_only(self.keys), 2))


@dataclass(frozen=True)
class LevelSums:
    """The rows of each level, and the sums of their `standard_targets`."""

    keys: Array  # of the levels, ascending
    sums: Doubles  # (level, fold, 1 + output): the rows, and then each output's sum
    fixed_smoothing: Doubles | None = None  # in place of the estimate from these sums

    @classmethod
    def of(cls, keys: Array, targets: Doubles, folds: Array, fold_count: int) -> Self:
        """Sum the rows that have these `keys`, `targets` and `folds`, of which there are `fold_count`."""
        distinct, levels = factorise(read_only(keys.astype(np.int64, copy=False)))
        order = np.argsort(distinct)
        cells = levels * fold_count + folds
        size = len(distinct) * fold_count
        sums = [np.bincount(cells, column, size) for column in _with_ones(targets)]
        by_level = np.stack(sums, -1, dtype=float).reshape(len(distinct), fold_count, len(sums))
        return cls(distinct[order], by_level[order])

    def merge(self, other: "LevelSums") -> "LevelSums":
        """The sums over these rows and those of `other`."""
        # A stable sort merges two sorted runs in one sweep. `np.union1d` hashes, which takes 100 times as long.
        both = np.sort(np.concatenate([self.keys, other.keys]), kind="stable")
        keys = both[np.diff(both, prepend=both[:1] - 1) != 0]
        sums = np.zeros((len(keys), *self.sums.shape[1:]))
        sums[np.searchsorted(keys, self.keys)] = self.sums
        sums[np.searchsorted(keys, other.keys)] += other.sums
        return LevelSums(keys, sums)

    @cached_property
    def rows(self) -> int:
        """How many rows were summed."""
        return round(self._totals[:, 0].sum())

    @cached_property
    def table(self) -> LevelTable:
        """The encoding for rows that were not summed."""
        unknown = np.zeros((1, self.sums.shape[2]))
        totals = np.vstack([self._totals, unknown])
        return LevelTable(self.keys, self._encodings(totals[:, 0], totals))

    def out_of_fold(self, keys: Array, folds: Array, are_random: bool) -> Floats:
        """Encode rows that were summed, leaving out the targets of each one's own fold.

        Args:
            keys: Of each row's level.
            folds: The fold of each row.
            are_random: Whether rows got their folds one by one. If they are groups or periods, a row's own is
                left out of its count too, since that of a new row is not in training either.

        Returns:
            What `LevelTable.encode` gives for a new row.
        """
        levels = self.table.find(keys)
        totals = self._totals[levels]
        others = totals - self.sums[levels, folds]
        encodings = self._encodings(totals[:, 0] - 1 if are_random else others[:, 0], others)
        encodings[:, levels == NOT_FOUND] = 0  # too rare to keep
        return encodings

    def _encodings(self, counts: Doubles, sums: Doubles) -> Floats:
        means = sums[:, 1:] / (sums[:, :1] + self.smoothing)
        return np.vstack([np.log1p(counts), means.T], dtype=np.float32)

    @cached_property
    def _totals(self) -> Doubles:
        return self.sums.sum(1)

    @cached_property
    def smoothing(self) -> Doubles:
        """The prior's weight for each output, by empirical Bayes: the variance within levels over that between."""
        if self.fixed_smoothing is not None:
            return self.fixed_smoothing
        counts = self._totals[:, :1]
        explained = (self._totals[:, 1:] ** 2 / counts).sum(0)
        between = (explained - len(counts)) / max(counts.sum() - len(counts), 1)
        return ((1 - between) / between.clip(min=1e-6)).clip(*SMOOTHING_RANGE)


def _with_ones(targets: Doubles) -> Iterator[Doubles]:
    yield np.ones(len(targets))
    yield from targets.T
