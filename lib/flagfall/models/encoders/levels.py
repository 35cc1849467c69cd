"""The encoder of a hashed category: how common a row's level is, and the target's mean in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.encoders.folds import FOLDS, Folds
from flagfall.models.encoders.level_sums import (
    MAX_CLASSES_ENCODED,
    LevelSums,
    LevelTable,
    encoded_classes,
    standard_targets,
)
from flagfall.schema.features import Feature, Schema
from flagfall.schema.hashing import joined_hashes

MAX_SUMS = 10 << 20  # those of a million levels, if there is one output
NANOSECONDS_PER_ROW = 50  # to sum it, or to encode it

KeyReader = Callable[[Block], Array]  # gives an int64 key for the level of each row


def commonest(sums: LevelSums, limit: int) -> LevelSums:
    """The `limit` levels of `sums` that have the most rows. A tie goes to the lower key, in every merge alike."""
    if len(sums.keys) <= limit:
        return sums
    counts = sums.sums[:, :, 0].sum(1)
    kept = np.sort(np.argsort(-counts, kind="stable")[:limit])
    return LevelSums(sums.keys[kept], sums.sums[kept])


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

    table: LevelTable
    sums: LevelSums | None = None  # only training rows need them

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """The encoder that gave these `arrays`."""
        return cls(LevelTable(**arrays))

    def arrays(self) -> dict[str, Array]:
        """See `Encoder.arrays`."""
        return {"keys": self.table.keys, "encodings": self.table.encodings}

    def column_suffixes(self, schema: Schema) -> list[str]:
        """See `Encoder.column_suffixes`."""
        return ["count", *(f"mean{suffix}" for suffix in output_suffixes(schema, MAX_CLASSES_ENCODED))]

    def for_new_rows(self) -> "LevelEncoder":
        """A smaller encoder, which has no folds."""
        return LevelEncoder(self.table)

    def nanoseconds_per_row(self, slot: slice) -> float:
        """See `Encoder.nanoseconds_per_row`."""
        return NANOSECONDS_PER_ROW

    def encode(self, block: Block, slot: slice, folds: Folds | None) -> Doubles:
        """See `Encoder.encode`."""
        keys = _hashes(slot, block)
        if not folds:
            return self.table.encode(keys).astype(float)
        assert self.sums
        return self.sums.out_of_fold(keys, folds.of_rows(block), folds.are_random(block)).astype(float)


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
    [sums] = sum_levels([partial(_hashes, slot)], schema, matrix, folds)
    note = (
        f"{feature.name} is encoded by how often each of its {len(sums.keys):,} values occurs, and by the "
        "target's mean for it in other training rows."
    )
    return LevelEncoder(sums.table, sums), [note, *rare_level_notes(feature.name, sums, matrix.size)]


def sum_levels(readers: Sequence[KeyReader], schema: Schema, matrix: Matrix, folds: Folds) -> list[LevelSums]:
    """In one pass over `matrix`, sum the targets of `schema` by `folds` and by the levels that each of `readers` gives.

    All of the sums together are held to `MAX_SUMS`, by forgetting the rarest levels.
    """
    if not readers:
        return []
    sums_per_level = FOLDS * (1 + len(output_suffixes(schema, MAX_CLASSES_ENCODED)))
    limit = MAX_SUMS // sums_per_level
    return matrix.reduce(
        "encode",
        partial(_block_sums, readers, schema, folds, limit),
        partial(_merge_each, limit),
        NANOSECONDS_PER_ROW * len(readers),
        result_bytes=8 * sums_per_level * min(limit, matrix.size),
    )


def rare_level_notes(name: str, sums: LevelSums, rows: int) -> list[str]:
    """The note that the `sums` of the column `name` cover fewer than all `rows`, or an empty list."""
    if sums.rows == rows:
        return []
    return [
        f"Only the {len(sums.keys):,} commonest values of {name} are encoded, from {sums.rows:,} of {rows:,} rows. "
        "Any other is taken as new."
    ]


def _hashes(slot: slice, block: Block) -> Array:
    return joined_hashes(block.stored(slot))


def _block_sums(
    readers: Sequence[KeyReader], schema: Schema, folds: Folds, limit: int, block: Block
) -> list[LevelSums]:
    targets = standard_targets(schema, block)
    row_folds = folds.of_rows(block)
    return _within(limit, [LevelSums.of(read(block), targets, row_folds, FOLDS) for read in readers])


def _merge_each(limit: int, left: list[LevelSums], right: list[LevelSums]) -> list[LevelSums]:
    return _within(limit, list(map(LevelSums.merge, left, right)))


def _within(limit: int, tables: list[LevelSums]) -> list[LevelSums]:
    """Cut the longest `tables` to one length, at which all of them together have at most `limit` levels."""
    room = limit
    for position, length in enumerate(sorted(len(table.keys) for table in tables)):
        even_share = room // (len(tables) - position)
        if length > even_share:
            return [commonest(table, even_share) for table in tables]
        room -= length
    return tables
