"""A temporary dataset that holds some rows of another, with other columns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from msgspec.structs import replace

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.offsets import columns_with_offsets
from flagfall.dataset.statistics import block_moments
from flagfall.dataset.stored import BlockArrays, Dataset, write_small_arrays
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.features import Schema
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray
from flagfall.store.files import remove


class _Written(NamedTuple):
    """What some consecutive chunks hold."""

    offsets: Doubles  # by chunk, of the columns that have one
    moments: Moments

    def merge(self, other: "_Written") -> "_Written":
        return _Written(np.vstack([self.offsets, other.offsets]), self.moments.merge(other.moments))


@contextmanager
def derived_dataset(
    source: Dataset,
    matrix: Matrix,
    schema: Schema,
    derive: Callable[[Block], Block],
    nanoseconds_per_row: float,
) -> Iterator[Dataset]:
    """Write a dataset in one pass, and remove it when the context ends.

    Args:
        source: The dataset that `matrix` reads. The new one goes in its scratch folder, or else in this machine's.
        matrix: The rows. Each block becomes a chunk.
        schema: The new dataset's columns.
        derive: Gives a block with those columns.
        nanoseconds_per_row: The rough cost of `derive`.

    Yields:
        The dataset, which has features but no record of the input's rows.
    """
    name = f"derived-{uuid4().hex}"  # the fits of a search run side by side
    path = (source.scratch or Path(gettempdir())) / name
    rows = matrix.block_sizes.tolist()
    manifest = replace(source.manifest, fingerprint=name, schema=schema, capacity=max(rows))
    features = BlockArrays.at(path, manifest.dtype, schema.stored_width, manifest.capacity).features
    try:
        features.declare(len(rows), ["block", "feature", "slot"], "NaN")
        write = partial(_write_chunk, features, columns_with_offsets(schema), derive)
        written = matrix.reduce("encode", write, _Written.merge, nanoseconds_per_row, detail="rows")
        write_small_arrays(path, schema, rows, rows, written.offsets, written.moments)
        chunked.write_group(path, manifest)
        yield Dataset(path, source.cache, scratch=source.scratch)
    finally:
        remove(path)


def _write_chunk(
    features: BlockArray, offset_columns: Array, derive: Callable[[Block], Block], block: Block
) -> _Written:
    derived = derive(block)
    chunk = np.full(features.block_shape, np.nan, features.dtype)
    chunk[:, : derived.size] = derived.values[:, : derived.size]
    features.write(block.index, chunk)
    return _Written(derived.offsets[None, offset_columns], block_moments(derived))
