"""A sum over blocks of a large array, most of whose entries are 0 in any one block."""

from math import prod
from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles


class SparseSum(NamedTuple):
    """The terms are kept as a list until that is as long as the array, and only then added up."""

    shape: tuple[int, ...]
    flat_indices: Array | None  # of the terms, with repeats. None means that `values` is the whole array.
    values: Doubles

    @classmethod
    def of(cls, array: Doubles) -> Self:
        """The nonzero entries of `array`."""
        flat_indices = np.flatnonzero(array != 0)
        return cls(array.shape, flat_indices.astype(np.uint32), array.take(flat_indices))

    def merge(self, other: Self) -> "SparseSum":
        """The sum of this and `other`."""
        if self.flat_indices is None or other.flat_indices is None:
            return SparseSum(self.shape, None, self.dense() + other.dense())
        flat_indices = np.concatenate([self.flat_indices, other.flat_indices])
        terms = SparseSum(self.shape, flat_indices, np.concatenate([self.values, other.values]))
        if terms.values.nbytes + flat_indices.nbytes < terms.values.itemsize * prod(self.shape):
            return terms
        return SparseSum(self.shape, None, terms.dense())

    def dense(self) -> Doubles:
        """The array."""
        if self.flat_indices is None:
            return self.values
        sums = np.bincount(self.flat_indices, self.values, prod(self.shape))
        return sums.astype(float, copy=False).reshape(self.shape)
