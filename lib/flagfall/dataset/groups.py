"""Splits and folds that keep together the rows with one value of `data.group_by`.

A seeded hash puts each group in one of a fixed number of buckets. One pass counts each bucket's rows, and the
driver shares the buckets out, so nothing grows with the number of groups. A row with no value is a group of its own.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.dataset.stored_blocks import SelectedRows
from flagfall.dataset.subsets import Subset
from flagfall.engine.passes import Engine
from flagfall.kernels.arrays import Array, Doubles
from flagfall.schema.hashing import HASH_COLUMNS, MISSING_KEY, joined_hashes
from flagfall.store.chunked import BlockArray

BUCKET_BITS = 10
BUCKETS = 1 << BUCKET_BITS
HASH_ATTEMPTS = 3  # a few groups can fall into fewer buckets than there are parts
MAX_CLASSES_BALANCED = 100
HOLD_OUT_DRAWS = 16
SHARE_TOLERANCE = 0.1  # a draw is good enough if it misses the share that was asked for by this much of it
SIZE_PRIORITY = 10  # of the share of all rows, over the shares of the classes together
LARGE_SHARE = 0.25  # of a fold: a bucket that fills more is placed before the others
SECONDS_PER_ROW = 2e-8


@dataclass(frozen=True)
class GroupPartition:
    """Assigns every group to a numbered part, such as a fold."""

    column: int  # the first stored column of the groups' hashes
    seed: tuple[int, ...]
    parts: Array  # of each bucket

    @classmethod
    def hold_out(cls, rows: Subset, share: float, seed: int, engine: Engine) -> Self:
        """Part 1 is about `share` of `rows` and of each class, drawn by `seed`. It takes a pass on `engine`.

        Part 1 is empty if there is only one group.
        """
        buckets, shares = cls._measure(rows, 2, seed, engine)
        return replace(buckets, parts=_choose_held_out(shares, share, np.random.default_rng(seed)))

    @classmethod
    def folds(cls, rows: Subset, count: int, seed: int, engine: Engine) -> Self:
        """The parts are `count` like folds of `rows`, drawn by `seed`. It takes a pass on `engine`.

        With fewer groups than that, the last folds are empty.
        """
        buckets, shares = cls._measure(rows, count, seed, engine)
        return replace(buckets, parts=_choose_folds(shares, count))

    @classmethod
    def _measure(cls, rows: Subset, parts: int, seed: int, engine: Engine) -> tuple[Self, Doubles]:
        """A partition whose parts are the buckets themselves, and what `_shares` gives for those."""
        dataset = rows.dataset
        column = dataset.manifest.schema.group_column
        assert column is not None
        class_count = len(dataset.manifest.schema.classes)
        if not 0 < class_count <= MAX_CLASSES_BALANCED:
            class_count = 1
        attempts = []
        for attempt in range(HASH_ATTEMPTS):
            # The size keeps a split of a split from repeating its draws.
            buckets = cls(column, (seed, rows.size, attempt), np.arange(BUCKETS))
            count = partial(_count_rows, dataset.arrays.features, buckets, dataset.class_column, class_count)
            seconds = rows.size * SECONDS_PER_ROW
            counts = engine.reduce("split", count, add, rows.chunks, seconds, pinned=dataset.is_cached)
            filled = np.count_nonzero(counts.any(1))
            attempts.append((filled, buckets, counts))
            if filled >= parts:
                break
        _, buckets, counts = max(attempts, key=lambda attempt: attempt[0])
        return buckets, _shares(counts)

    @property
    def count(self) -> int:
        """The number of parts that have rows."""
        return int(self.parts.max()) + 1

    def of_rows(self, chunk: int, values: Array, rows: Array) -> Array:
        """The part of each of the `rows` of the numbered `chunk`, whose (stored column, row) array is `values`."""
        keys = joined_hashes(values[self.column : self.column + HASH_COLUMNS].take(rows, axis=1))
        # Multiply-shift hashing: any two keys share a bucket with a chance of at most 2 / BUCKETS.
        multiplier = np.random.default_rng(self.seed).integers(1 << 64, dtype=np.uint64) | np.uint64(1)
        buckets = (keys.view(np.uint64) * multiplier >> np.uint64(64 - BUCKET_BITS)).view(np.int64)
        ungrouped = np.flatnonzero(keys == MISSING_KEY)
        buckets[ungrouped] = np.random.default_rng([*self.seed, chunk]).integers(BUCKETS, size=len(ungrouped))
        return self.parts[buckets]

    def of_block(self, block: Block) -> Array:
        """The part of each row of `block`, which may have more columns than are stored."""
        located = replace(self, column=block.encoding.group_column or self.column)
        return located.of_rows(block.index, block.values, np.arange(block.size))


def _count_rows(
    array: BlockArray,
    buckets: GroupPartition,
    class_column: int | None,
    class_count: int,
    selected: SelectedRows,
) -> Array:
    """A (bucket, class) array of the rows of one chunk."""
    values = array.read(selected.chunk)
    rows = selected.rows(values)
    cells = buckets.of_rows(selected.chunk, values, rows) * class_count
    if class_count > 1:
        cells += values[class_column, rows].astype(int)
    return np.bincount(cells, minlength=BUCKETS * class_count).reshape(BUCKETS, class_count)


def _shares(counts: Array) -> Doubles:
    """For each bucket: its share of all rows, and then its share of each class that has rows."""
    counts = np.column_stack([counts.sum(1), counts[:, counts.any(0)]])
    return counts / counts.sum(0).clip(min=1)


def _priorities(shares: Doubles) -> Doubles:
    """What a squared miss in each column of `shares` costs."""
    class_count = shares.shape[1] - 1
    return np.array([SIZE_PRIORITY * class_count] + [1] * class_count, float)


def _choose_held_out(shares: Doubles, target: float, rng: np.random.Generator) -> Array:
    """1 for each bucket that is held out. The first draw that is near enough is taken, so that seeds differ."""
    filled = np.flatnonzero(shares[:, 0])
    parts = np.zeros(BUCKETS, np.int8)
    if len(filled) < 2:
        return parts
    least_miss = np.inf
    for _ in range(HOLD_OUT_DRAWS):
        drawn = _draw_held_out(shares, target, rng.permutation(filled))
        miss = abs(shares[drawn, 0].sum() - target)
        if miss < least_miss:
            least_miss = miss
            held_out = drawn
        if miss <= SHARE_TOLERANCE * min(target, 1 - target):
            break
    parts[held_out] = 1
    return parts


def _draw_held_out(shares: Doubles, target: float, order: Array) -> list[int]:
    """Take each bucket in `order` that brings the held-out shares nearer to `target`: at least one, and not all."""
    priorities = _priorities(shares)
    lacking = np.full(shares.shape[1], target)
    taken: list[int] = []
    for bucket in order.tolist():
        comes_nearer = (priorities * shares[bucket]) @ (2 * lacking - shares[bucket]) > 0
        if comes_nearer and len(taken) < len(order) - 1:
            taken.append(bucket)
            lacking -= shares[bucket]
    return taken or [int(order[shares[order, 0].argmin()])]


def _choose_folds(shares: Doubles, count: int) -> Array:
    """Each bucket's fold: the one that so far has least of what the bucket holds. Their order is already random."""
    sizes = shares[:, 0]
    filled = np.flatnonzero(sizes)
    large_first = filled[np.argsort(-sizes[filled].clip(min=LARGE_SHARE / count), kind="stable")]
    priorities = _priorities(shares)
    loads = np.zeros((count, shares.shape[1]))
    parts = np.zeros(BUCKETS, np.int8)
    for bucket in large_first.tolist():
        fold = (loads @ (priorities * shares[bucket])).argmin()
        parts[bucket] = fold
        loads[fold] += shares[bucket]
    return parts
