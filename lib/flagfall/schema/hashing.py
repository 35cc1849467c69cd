"""Categories that are stored as hashes, so that no list of their levels is needed."""

import numpy as np
import pyarrow as pa

from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.columns.hashing import hash_strings

HASH_COLUMNS = 2
BITS_PER_COLUMN = 24  # float32 holds such a whole number exactly
MISSING_KEY = -1
INT64_LIMIT = 2.0**63


def level_hashes(batch: Batch, name: str) -> Doubles:
    """The column `name` of `batch` as a (HASH_COLUMNS, row) array of hashes, with NaN for a missing value."""
    return batch.convert(name, "codes", _stored_hashes)


def joined_hashes(stored: Array) -> Array:
    """One int64 key for each row of what `level_hashes` gave. A missing value is `MISSING_KEY`."""
    high, low = stored.astype(float)
    return np.nan_to_num(high * (1 << BITS_PER_COLUMN) + low, nan=MISSING_KEY).astype(np.int64)


def hash_values(column: pa.Array) -> tuple[Array, Array]:
    """A uint64 hash of each value of `column` as `spelt` writes it, and which rows have a value."""
    offsets, data = string_buffers(spelt(column))
    return hash_strings(offsets, data), np.diff(offsets) > 0


def spelt(column: pa.Array) -> pa.Array:
    """`column` as text without surrounding spaces, in which 1, 1.0 and "1" are alike. A missing value is empty."""
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type):
        texts = spelt(column.dictionary).take(column.indices)
    elif arrays.is_text(column.type):
        texts = pc.utf8_trim_whitespace(arrays.to_texts(column))
    elif pa.types.is_integer(column.type):
        texts = column
    elif pa.types.is_floating(column.type) and (integers := _as_integers(column)) is not None:
        texts = integers
    else:  # the slow way, with a Python string for each distinct value
        indices, levels = arrays.to_levels(column)
        texts = arrays.from_texts([level or "" for level in levels]).take(arrays.from_numpy(indices))
    texts = texts.cast(pa.large_string())
    if not texts.null_count:
        return texts
    return pc.coalesce(texts, arrays.from_texts([""]).cast(pa.large_string())[0])


def string_buffers(texts: pa.Array) -> tuple[Array, Array]:
    """The offsets and the bytes of the large strings `texts`, as the hashing kernels take them."""
    if not len(texts):
        return read_only(np.zeros(1, np.int64)), read_only(np.empty(0, np.uint8))
    _, offsets, data = texts.buffers()
    own_offsets = np.frombuffer(offsets, np.int64, texts.offset + len(texts) + 1)[texts.offset :]
    return read_only(own_offsets), read_only(np.frombuffer(data or b"", np.uint8))


def _as_integers(floats: pa.Array) -> pa.Array | None:
    """None unless every finite value is a whole number that int64 holds."""
    values = arrays.to_numbers(floats)
    is_finite = np.isfinite(values)
    values = np.where(is_finite, values, 0)
    if ((values != np.floor(values)) | (np.abs(values) >= INT64_LIMIT)).any():
        return None
    return arrays.from_numpy(values.astype(np.int64), is_finite)


def _stored_hashes(column: pa.Array) -> Doubles:
    hashes, present = hash_values(column)
    high = hashes >> (64 - BITS_PER_COLUMN)
    low = hashes & ((1 << BITS_PER_COLUMN) - 1)
    return read_only(np.where(present, [high, low], np.nan))
