"""A sum of trees, as a few arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.models.trees.predictor import TreePredictor
from flagfall.models.trees.tree_arrays import TreeArrays, checked, distinct_cuts, starts_of


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """An immutable sum of trees. It comes from `from_lightgbm`, `from_xgboost`, `joined` or `from_arrays`."""

    _trees: TreeArrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "TreeEnsemble":
        """The ensemble whose `arrays()` these are. Raises `ValueError` if they are damaged."""
        return cls(checked(arrays))

    @classmethod
    def joined(cls, ensembles: Sequence["TreeEnsemble"], weights: Sequence[float] | Array) -> "TreeEnsemble":
        """The weighted sum of one or more ensembles with the same outputs."""
        parts = [ensemble._trees for ensemble in ensembles]
        if len({len(part.base) for part in parts}) != 1:
            raise ValueError("only one or more ensembles with the same outputs can be joined")
        weighted = list(zip(parts, weights, strict=True))
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in TreeArrays._fields
        }
        arrays["base"] = np.sum([part.base * weight for part, weight in weighted], axis=0)
        arrays["leaf_values"] = np.concatenate([part.leaf_values * weight for part, weight in weighted])

        first_cuts = starts_of(np.array([len(part.cuts) for part in parts]))[:-1]
        old_indices = arrays["cut_indices"] + np.repeat(first_cuts, [len(part.cut_indices) for part in parts])
        arrays |= distinct_cuts(arrays["cut_columns"], arrays["cuts"])
        arrays["cut_indices"] = arrays["cut_indices"][old_indices]
        return cls.from_arrays(arrays)

    @classmethod
    def stacked(cls, ensembles: Sequence["TreeEnsemble"]) -> "TreeEnsemble":
        """The ensemble with an output for each of these, which have one output each."""
        arrays = cls.joined(ensembles, np.ones(len(ensembles))).arrays()
        arrays["base"] = np.concatenate([ensemble._trees.base for ensemble in ensembles])
        tree_counts = [ensemble.tree_count for ensemble in ensembles]
        arrays["outputs"] = np.repeat(np.arange(len(ensembles)), tree_counts).astype(arrays["outputs"].dtype)
        return cls.from_arrays(arrays)

    def arrays(self) -> dict[str, Array]:
        """All that there is to store, as read-only arrays of one dimension."""
        return self._trees._asdict()

    @property
    def tree_count(self) -> int:
        """The number of trees, of all outputs together."""
        return len(self._trees.outputs)

    def sums(self, columns: Floats) -> Doubles:
        """The (output, row) raw scores of a (column, row) array, in which NaN is a missing value.

        A row's scores are the same to the last bit, whatever other rows come with it.
        """
        tested = self._trees.cut_columns
        if columns.ndim != 2 or (len(tested) and tested[-1] >= len(columns)):
            raise ValueError(f"the trees test a column that an array of shape {columns.shape} lacks")
        return self._predictor.sums(read_only(np.ascontiguousarray(columns, np.float32)))

    def nanoseconds_per_row(self) -> float:
        """About how long `sums` takes for each of many rows."""
        return self._predictor.nanoseconds_per_row()

    def __reduce__(self) -> tuple[Any, ...]:
        """The predictor's tables are larger than the arrays and quick to make again, so they are not pickled."""
        return type(self).from_arrays, (self.arrays(),)

    @cached_property
    def _predictor(self) -> TreePredictor:
        return TreePredictor(self._trees)
