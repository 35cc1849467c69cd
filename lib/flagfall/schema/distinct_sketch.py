"""An estimate of how many distinct values a column has, from the k minimum values of their hashes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.schema.hashing import hash_values

SKETCH_SIZE = 4096  # the estimate's relative error is about one over its square root: 1.6%
MIXER = np.uint64(0x9E3779B97F4A7C15)


class DistinctSketch(NamedTuple):
    """The smallest distinct hashes of some values. The order in which they were added makes no difference."""

    hashes: Array = read_only(np.empty(0, np.uint64))  # ascending

    def with_texts(self, column: pa.Array) -> "DistinctSketch":
        """The sketch of these values and those of `column`."""
        hashes, present = hash_values(column)
        return self._with_hashes(hashes[present])

    def with_numbers(self, values: Doubles) -> "DistinctSketch":
        """The sketch of these values and the finite numbers `values`."""
        hashes = values.view(np.uint64)
        for _ in range(3):
            hashes = (hashes ^ (hashes >> 32)) * MIXER
        return self._with_hashes(hashes)

    def merge(self, other: "DistinctSketch") -> "DistinctSketch":
        """The sketch of these values and those of `other`."""
        return self._with_hashes(other.hashes)

    def estimate(self) -> int:
        """The number of distinct values, which is exact below `SKETCH_SIZE`."""
        if len(self.hashes) < SKETCH_SIZE:
            return len(self.hashes)
        return round((SKETCH_SIZE - 1) * 2**64 / int(self.hashes[-1]))

    def _with_hashes(self, hashes: Array) -> "DistinctSketch":
        if len(self.hashes) == SKETCH_SIZE:
            hashes = hashes[hashes < self.hashes[-1]]
        # Asked for counts, NumPy sorts, which is far faster than its hash table.
        distinct, _ = np.unique(np.concatenate([self.hashes, hashes]), return_counts=True)
        return DistinctSketch(distinct[:SKETCH_SIZE].copy())
