"""Which rank of a gang reads each block."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, cast

from flagfall.dataset.matrix import BlockHandle
from flagfall.dataset.stored_blocks import StoredBlock


class Readers(NamedTuple):
    """For each block, the index of the one rank that reads it."""

    train: list[int]
    validation: list[int]


def assign_readers(train: Sequence[BlockHandle], validation: Sequence[BlockHandle], ranks: int) -> Readers:
    """Share the stored chunks out among `ranks` ranks.

    Loading a block reads its whole chunk, so all of a chunk's `train` and `validation` blocks go to one rank.
    The chunks go to the ranks in turn, the fullest first, which evens out both bytes and rows. Every rank
    gets some of each list that has at least `ranks` chunks.
    """
    train_rows = _rows_by_chunk(train)
    validation_rows = _rows_by_chunk(validation)
    in_both = [chunk for chunk, _ in train_rows.most_common() if chunk in validation_rows]
    reader_of_chunk = {}
    for rows, other_rows in ((train_rows, validation_rows), (validation_rows, train_rows)):
        in_one = [chunk for chunk, _ in rows.most_common() if chunk not in other_rows]
        for turn, chunk in enumerate(in_both + in_one):
            reader_of_chunk[chunk] = turn % ranks
    return Readers(
        train=[reader_of_chunk[_chunk_of(block)] for block in train],
        validation=[reader_of_chunk[_chunk_of(block)] for block in validation],
    )


def blocks_read_by(
    rank_index: int, blocks: Sequence[BlockHandle], readers: Sequence[int]
) -> list[BlockHandle]:
    """Those of `blocks` whose entry in `readers` is `rank_index`, in their order."""
    return [block for block, reader in zip(blocks, readers, strict=True) if reader == rank_index]


def _rows_by_chunk(blocks: Sequence[BlockHandle]) -> Counter[int]:
    rows: Counter[int] = Counter()
    for block in blocks:
        rows[_chunk_of(block)] += block.size
    return rows


def _chunk_of(block: BlockHandle) -> int:
    """A gang always trains on a `Problem`, whose blocks are stored."""
    return cast(StoredBlock, block).selected.chunk
