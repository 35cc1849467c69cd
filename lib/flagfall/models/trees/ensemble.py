"""A sum of trees, as a few arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.trees.shapes import from_preorder, to_preorder
from flagfall.kernels.trees.walk import Splits, add_leaves
from flagfall.models.trees.cuts import NEVER

_FLOAT_TYPES = {"base": np.float64, "leaf_values": np.float64, "cuts": np.float32}
_MAX_COUNT = np.iinfo(np.int32).max
_SUM_BITS = 61


@dataclass(frozen=True)
class LinkedTrees:
    """Trees as a library lists them, in any order. Splits and leaves are numbered through all the trees.

    Attributes:
        base: Each output's score before any tree.
        outputs: The output that each tree adds to.
        roots: A link for each tree: a split's number, or `~leaf`.
        children: A (split, side) array of links.
        columns: The column that each split tests.
        missing_goes_right: Whether each split sends NaN right.
        cuts: The cuts of all the splits, as `flagfall.models.trees.cuts` defines them.
        cut_splits: The split that each cut belongs to. A split with none sends every number left.
        leaf_values: What each leaf adds.
    """

    base: Doubles
    outputs: Array
    roots: Array
    children: Array
    columns: Array
    missing_goes_right: Array
    cuts: Floats
    cut_splits: Array
    leaf_values: Array


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """An immutable sum of trees. Make one with `of`, `joined` or `from_arrays`.

    Each tree's splits are in preorder, and its leaves run from left to right. A row goes right at a split if
    its value is greater than an odd number of the split's cuts.

    Attributes:
        base: Each output's score before any tree.
        outputs: The output that each tree adds to.
        split_counts: The number of splits in each tree. It has one more leaf.
        left_sizes: The number of splits in each split's left subtree.
        missing_goes_right: 1 for each split that sends NaN right.
        cut_counts: The number of cuts of each split, at least 1.
        cut_indices: Those cuts end to end, as indices of `cuts`.
        cuts: The distinct cuts, sorted by column and then by value.
        cut_columns: The column of each of `cuts`.
        leaf_values: What each leaf adds.
    """

    base: Doubles
    outputs: Array
    split_counts: Array
    left_sizes: Array
    missing_goes_right: Array
    cut_counts: Array
    cut_indices: Array
    cuts: Floats
    cut_columns: Array
    leaf_values: Doubles

    @classmethod
    def of(cls, trees: LinkedTrees) -> "TreeEnsemble":
        """The ensemble of `trees`. Raises `ValueError` if their links do not form trees."""
        split_counts, splits, left_sizes, leaves = _in_preorder(trees)
        places = np.full(len(trees.children), -1)
        places[splits] = np.arange(len(splits))
        cut_places = places[trees.cut_splits]
        is_reached = cut_places >= 0
        uncut = np.flatnonzero(np.bincount(cut_places[is_reached], minlength=len(splits)) == 0)
        cut_places = np.concatenate([cut_places[is_reached], uncut])
        cuts = np.concatenate([trees.cuts[is_reached], np.full(len(uncut), NEVER)])
        order = np.argsort(cut_places, kind="stable")
        columns = trees.columns[splits]
        arrays = {
            "base": trees.base.astype(np.float64),
            "outputs": trees.outputs,
            "split_counts": split_counts,
            "left_sizes": left_sizes,
            "missing_goes_right": trees.missing_goes_right[splits].astype(np.uint8),
            "cut_counts": np.bincount(cut_places, minlength=len(splits)),
            "leaf_values": trees.leaf_values[leaves].astype(np.float64),
        }
        return cls.from_arrays(arrays | _distinct_cuts(columns[cut_places[order]], cuts[order]))

    @classmethod
    def joined(cls, ensembles: Sequence["TreeEnsemble"], weights: Sequence[float] | Array) -> "TreeEnsemble":
        """The weighted sum of one or more ensembles with the same outputs."""
        if len({len(ensemble.base) for ensemble in ensembles}) != 1:
            raise ValueError("Only one or more ensembles with the same outputs can be joined.")
        weighted = list(zip(ensembles, weights, strict=True))
        arrays = {
            field.name: np.concatenate([getattr(ensemble, field.name) for ensemble in ensembles])
            for field in fields(cls)
        }
        arrays["base"] = np.sum([part.base * weight for part, weight in weighted], axis=0)
        arrays["leaf_values"] = np.concatenate([part.leaf_values * weight for part, weight in weighted])
        distinct = _distinct_cuts(arrays["cut_columns"], arrays["cuts"])
        renumberings = np.split(
            distinct["cut_indices"], np.cumsum([len(part.cuts) for part in ensembles[:-1]], dtype=int)
        )
        distinct["cut_indices"] = np.concatenate(
            [new[part.cut_indices] for part, new in zip(ensembles, renumberings, strict=True)]
        )
        return cls.from_arrays(arrays | distinct)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "TreeEnsemble":
        """The ensemble whose `arrays()` these are. Raises `ValueError` if they are damaged."""
        ensemble = cls(**{field.name: _checked_copy(arrays, field.name) for field in fields(cls)})
        ensemble._check()
        return ensemble

    def arrays(self) -> dict[str, Array]:
        """All that there is to store, as read-only arrays of one dimension."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __reduce__(self) -> tuple[Any, ...]:
        """The kernels' tables are larger than the arrays and quick to make again, so they are not pickled."""
        return type(self).from_arrays, (self.arrays(),)

    @property
    def tree_count(self) -> int:
        """The number of trees, of all outputs together."""
        return len(self.outputs)

    def sums(self, columns: Floats) -> Doubles:
        """The (output, row) raw scores of a (column, row) array, in which NaN is a missing value."""
        if columns.ndim != 2 or (len(self.cuts) and self.cut_columns[-1] >= len(columns)):
            raise ValueError(f"The trees test a column that an array of shape {columns.shape} lacks.")
        columns = read_only(np.ascontiguousarray(columns, np.float32))
        sums = np.zeros((len(self.base), columns.shape[1]), np.int64)
        units, values = self._whole_values
        add_leaves(columns, self._splits, self.outputs.astype(np.int64), values, sums)
        return sums * units[:, None] + self.base[:, None]

    def nanoseconds_per_row(self) -> float:
        """About how long `sums` takes for each of many rows."""
        return 10 + 0.4 * self.tree_count + 0.005 * len(self.cut_indices)

    @cached_property
    def _whole_values(self) -> tuple[Doubles, Array]:
        """Each output's unit, and the leaves as whole numbers of it, whose sum is the same in any order."""
        leaf_outputs = np.repeat(self.outputs, self.split_counts.astype(np.int64) + 1)
        largest = np.maximum.reduceat(
            np.abs(self.leaf_values), _starts(self.split_counts)[:-1] + np.arange(self.tree_count)
        )
        bounds = np.bincount(self.outputs, largest, len(self.base))
        units = np.ldexp(1.0, np.maximum(np.frexp(bounds)[1] - _SUM_BITS, -1000))
        return units, np.rint(self.leaf_values / units[leaf_outputs]).astype(np.int64)

    @cached_property
    def _shape(self) -> tuple[Array, Array]:
        children = np.empty((len(self.left_sizes), 2), np.int32)
        spans = np.empty((len(self.left_sizes), 3), np.int32)
        fits = from_preorder(_starts(self.split_counts), self.left_sizes.astype(np.int64), children, spans)
        _require(fits, "a subtree is larger than its parent")
        return children, spans

    @cached_property
    def _splits(self) -> Splits:
        firsts = _starts(self.split_counts)[:-1]
        roots = np.where(self.split_counts > 0, firsts, ~(firsts + np.arange(self.tree_count)))
        cut_starts = _starts(self.cut_counts)
        return Splits(
            roots.astype(np.int32),
            self._shape[0],
            self.cut_columns[self.cut_indices[cut_starts[:-1]]].astype(np.uint32),
            self.cuts[self.cut_indices],
            cut_starts.astype(np.uint32),
            self.missing_goes_right.astype(bool),
        )

    def _check(self) -> None:
        """The kernels check no index, so damaged arrays must not reach them."""
        split_count = self.split_counts.sum(dtype=np.int64)
        sizes_agree = (
            len(self.split_counts) == self.tree_count
            and len(self.left_sizes) == len(self.missing_goes_right) == len(self.cut_counts) == split_count
            and len(self.leaf_values) == split_count + self.tree_count
            and len(self.cut_indices) == self.cut_counts.sum(dtype=np.int64)
            and len(self.cuts) == len(self.cut_columns)
        )
        _require(sizes_agree, "the sizes of the arrays disagree")
        _require((self.outputs < len(self.base)).all(), "a tree has no output")
        _require(self.cut_counts.all() and (self.cut_indices < len(self.cuts)).all(), "a split has no cut")
        _require(not np.isnan(self.cuts).any(), "a cut is not a number")
        column_steps = np.diff(self.cut_columns.astype(np.int64))
        rises = (column_steps > 0) | ((column_steps == 0) & (self.cuts[1:] > self.cuts[:-1]))
        _require(rises.all(), "the cuts are out of order")
        with np.errstate(over="ignore"):
            total = np.abs(self.leaf_values).sum() + np.abs(self.base).sum()
        _require(np.isfinite(total), "a score is not finite")
        _ = self._shape


def _in_preorder(trees: LinkedTrees) -> tuple[Array, Array, Array, Array]:
    """The arrays that `to_preorder` fills in, without the splits and leaves that no root leads to."""
    tree_count = len(trees.roots)
    split_counts = np.empty(tree_count, np.int64)
    splits, left_sizes = np.empty((2, len(trees.children)), np.int64)
    leaves = np.empty(len(trees.children) + tree_count, np.int64)
    roots = trees.roots.astype(np.int64)
    children = trees.children.astype(np.int64, order="C")
    _require(to_preorder(roots, children, split_counts, splits, left_sizes, leaves), "a link leads nowhere")
    reached = split_counts.sum()
    leaves = leaves[: reached + tree_count]
    _require((leaves < len(trees.leaf_values)).all(), "a link leads nowhere")
    return split_counts, splits[:reached], left_sizes[:reached], leaves


def _distinct_cuts(columns: Array, cuts: Floats) -> dict[str, Array]:
    """The distinct pairs of a column and a cut, and the index among them of each given pair."""
    values, ranks = np.unique(cuts, return_inverse=True)
    stride = max(len(values), 1)
    keys, indices = np.unique(columns.astype(np.int64) * stride + ranks, return_inverse=True)
    return {"cut_indices": indices, "cuts": values[keys % stride], "cut_columns": keys // stride}


def _checked_copy(arrays: Mapping[str, Array], name: str) -> Array:
    """A read-only copy of one array. Whole numbers get the narrowest type that holds them."""
    _require(name in arrays, f"{name} is missing")
    array = np.asarray(arrays[name])
    _require(array.ndim == 1 and len(array) < _MAX_COUNT, f"{name} has the wrong shape")
    if name in _FLOAT_TYPES:
        _require(array.dtype.kind == "f", f"{name} has the wrong type")
        return read_only(array.astype(_FLOAT_TYPES[name]))
    _require(array.dtype.kind in "iu", f"{name} has the wrong type")
    largest = int(array.max(initial=0))
    _require(array.min(initial=0) >= 0 and largest < _MAX_COUNT, f"{name} is out of range")
    return read_only(array.astype(np.min_scalar_type(largest)))


def _starts(counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(f"The trees are damaged: {fault}.")
