"""The encoder of a hashed category: how common a row's level is, and the target's mean in it."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.encoders.folds import FOLDS, Folds
from flagfall.models.encoders.level_sums import MAX_CLASSES_ENCODED, LevelSums, standard_targets
from flagfall.schema.features import Feature, Schema
from flagfall.schema.hashing import joined_hashes

MAX_SUMS = 10 << 20  # in one table: those of a million levels, if there is one output
NANOSECONDS_PER_ROW = 150  # to sum it, or to encode it


def commonest(sums: LevelSums, limit: int) -> LevelSums:
    """The `limit` levels of `sums` that have the most rows. A tie goes to the lower key, in every merge alike."""
    if len(sums.keys) <= limit:
        return sums
    counts = sums.sums[:, :, 0].sum(1)
    kept = np.sort(np.argsort(-counts, kind="stable")[:limit])
    return LevelSums(sums.keys[kept], sums.sums[kept])


def merge_commonest(limit: int, left: LevelSums, right: LevelSums) -> LevelSums:
    """Merge `left` and `right`, and forget all but `limit` levels, so that memory does not grow with the rows."""
    return commonest(left.merge(right), limit)


def encoded_classes(schema: Schema, limit: int) -> Array:
    """The classes of `schema` that get a column each: the second of two, or else the `limit` commonest."""
    counts = np.array(schema.targets[0].counts)
    return np.array([1]) if len(counts) == 2 else np.argsort(-counts, kind="stable")[:limit]


def output_suffixes(schema: Schema, max_classes: int) -> list[str]:
    """What tells apart the columns for each target of `schema`, or for each of at most `max_classes` classes."""
    if schema.classes:
        outputs = [schema.classes[index] for index in encoded_classes(schema, max_classes)]
    else:
        outputs = [target.name for target in schema.targets]
    return [f"[{output}]" for output in outputs] if len(outputs) > 1 else [""]


@dataclass(frozen=True)
class LevelEncoder:
    """Gives the logarithm of one more than the level's rows, and its smoothed mean of each standardised target."""

    sums: LevelSums

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """The encoder that gave these `arrays`."""
        return cls(LevelSums(**arrays))

    def arrays(self) -> dict[str, Array]:
        """See `Encoder.arrays`."""
        return self.sums._asdict()

    def column_suffixes(self, schema: Schema) -> list[str]:
        """See `Encoder.column_suffixes`."""
        return ["count", *(f"mean{suffix}" for suffix in output_suffixes(schema, MAX_CLASSES_ENCODED))]

    def for_new_rows(self) -> "LevelEncoder":
        """A smaller encoder, which has no folds."""
        return LevelEncoder(self.sums.pooled())

    def nanoseconds_per_row(self, slot: slice) -> float:
        """See `Encoder.nanoseconds_per_row`."""
        return NANOSECONDS_PER_ROW

    def encode(self, block: Block, slot: slice, folds: Folds | None) -> Doubles:
        """See `Encoder.encode`."""
        keys = joined_hashes(block.stored(slot))
        columns = self._out_of_fold(keys, block, folds) if folds else self.sums.encode(keys)
        columns[0] = np.log1p(columns[0])
        return columns

    def _out_of_fold(self, keys: Array, block: Block, folds: Folds) -> Doubles:
        row_folds = folds.of_rows(block)
        levels = np.searchsorted(self.sums.keys, keys).clip(max=len(self.sums.keys) - 1)
        is_known = self.sums.keys[levels] == keys  # else it was too rare to keep
        columns = np.zeros((self.sums.sums.shape[2], block.size))
        columns[:, is_known] = self.sums.encode(keys[is_known], row_folds[is_known])
        if not folds.are_random(block):  # a new row's own group or period is not in training either
            columns[0, is_known] -= self.sums.sums[levels, row_folds, 0][is_known] - 1
        return columns


def fit_levels(
    feature: Feature, slot: slice, schema: Schema, matrix: Matrix, folds: Folds
) -> tuple[LevelEncoder, list[str]]:
    """Sum the targets by level, in one pass.

    Args:
        feature: A hashed category.
        slot: Its stored columns.
        schema: Has the targets' statistics.
        matrix: The training rows.
        folds: Their folds.

    Returns:
        The encoder, and the notes that say what it does.
    """
    sums_per_level = FOLDS * (1 + len(output_suffixes(schema, MAX_CLASSES_ENCODED)))
    limit = MAX_SUMS // sums_per_level
    sums = matrix.reduce(
        "encode",
        partial(_block_sums, slot, schema, folds, limit),
        partial(merge_commonest, limit),
        NANOSECONDS_PER_ROW,
        detail=feature.name,
        result_bytes=8 * sums_per_level * min(limit, feature.distinct or matrix.size),
    )
    note = (
        f"{feature.name} is encoded by how often each of its {len(sums.keys):,} values occurs, and by the "
        "target's mean for it in other training rows."
    )
    counted = round(sums.sums[:, :, 0].sum())
    if counted < matrix.size:
        note += (
            f" Those are only its commonest values, counted in {counted:,} of {matrix.size:,} rows. "
            "Any other is taken as new."
        )
    return LevelEncoder(sums), [note]


def _block_sums(slot: slice, schema: Schema, folds: Folds, limit: int, block: Block) -> LevelSums:
    keys = joined_hashes(block.stored(slot))
    return commonest(LevelSums.of(keys, standard_targets(schema, block), folds.of_rows(block), FOLDS), limit)
