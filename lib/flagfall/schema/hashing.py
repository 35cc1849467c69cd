"""Categories that are stored as hashes, so that no list of their levels is needed."""

from hashlib import blake2b

import numpy as np

from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, Doubles, read_only

HASH_COLUMNS = 2
BITS_PER_COLUMN = 24  # float32 holds such a whole number exactly
HASH_BYTES = HASH_COLUMNS * BITS_PER_COLUMN // 8
MISSING_KEY = -1


def level_hashes(batch: Batch, name: str) -> Doubles:
    """The column `name` of `batch` as a (HASH_COLUMNS, row) array of hashes, with NaN for a missing value."""
    indices, levels = batch.levels(name)
    digests = b"".join(
        blake2b((level or "").strip().encode(), digest_size=HASH_BYTES).digest() for level in levels
    )
    by_byte = np.frombuffer(digests, np.uint8).reshape(len(levels), HASH_COLUMNS, -1)
    hashes = (by_byte @ 256.0 ** np.arange(by_byte.shape[2])).T
    hashes[:, [not level for level in levels]] = np.nan
    return read_only(np.ascontiguousarray(hashes[:, indices]))


def joined_hashes(stored: Array) -> Array:
    """One int64 key for each row of what `level_hashes` gave. A missing value is `MISSING_KEY`."""
    high, low = stored.astype(float)
    return np.nan_to_num(high * (1 << BITS_PER_COLUMN) + low, nan=MISSING_KEY).astype(np.int64)
