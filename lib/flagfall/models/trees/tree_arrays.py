"""The arrays that a sum of trees is stored and sent as, and their checks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.trees.shapes import from_preorder

_FLOAT_TYPES = {"base": np.float64, "leaf_values": np.float64, "cuts": np.float32}
_MAX_COUNT = 1 << 29  # so that the kernels' tables can be indexed in 32 bits


class TreeArrays(NamedTuple):
    """Each tree's splits are in preorder, and its leaves run from left to right. The trees are end to end.

    Attributes:
        base: Each output's score before any tree.
        outputs: The output that each tree adds to.
        split_counts: The number of splits in each tree. It has one more leaf.
        left_sizes: The number of splits in each split's left subtree.
        missing_goes_right: 1 for each split that sends NaN right.
        cut_counts: The number of cuts of each split, at least 1. `flagfall.models.trees.cuts` defines them.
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


def checked(arrays: Mapping[str, Array]) -> TreeArrays:
    """Read-only copies of `arrays`, or `ValueError` if they are damaged, since the kernels check no index."""
    trees = TreeArrays(*(_checked_copy(arrays, name) for name in TreeArrays._fields))
    split_count = trees.split_counts.sum(dtype=np.int64)
    sizes_agree = (
        len(trees.split_counts) == len(trees.outputs)
        and len(trees.left_sizes) == len(trees.missing_goes_right) == len(trees.cut_counts) == split_count
        and len(trees.leaf_values) == split_count + len(trees.outputs)
        and len(trees.cut_indices) == trees.cut_counts.sum(dtype=np.int64)
        and len(trees.cuts) == len(trees.cut_columns)
    )
    require(sizes_agree, "the sizes of the arrays disagree")
    require((trees.outputs < len(trees.base)).all(), "a tree has no output")
    require(trees.cut_counts.all() and (trees.cut_indices < len(trees.cuts)).all(), "a split has no cut")
    _check_cuts(trees)
    with np.errstate(over="ignore"):
        total = np.abs(trees.leaf_values).sum() + np.abs(trees.base).sum()
    require(np.isfinite(total), "a score is not finite")
    children_and_spans(trees)
    return trees


def children_and_spans(trees: TreeArrays) -> tuple[Array, Array]:
    """The arrays that `shapes.from_preorder` fills in."""
    children = np.empty((len(trees.left_sizes), 2), np.int32)
    spans = np.empty((len(trees.left_sizes), 3), np.int32)
    fits = from_preorder(starts_of(trees.split_counts), trees.left_sizes.astype(np.int64), children, spans)
    require(fits, "a subtree is larger than its parent")
    return children, spans


def distinct_cuts(columns: Array, cuts: Floats) -> dict[str, Array]:
    """The distinct pairs of a column and a cut, and the index among them of each given pair."""
    values, ranks = np.unique(cuts, return_inverse=True)
    stride = max(len(values), 1)
    keys, indices = np.unique(columns.astype(np.int64) * stride + ranks, return_inverse=True)
    return {"cut_indices": indices, "cuts": values[keys % stride], "cut_columns": keys // stride}


def starts_of(counts: Array) -> Array:
    """Where each run starts when runs of these lengths are end to end, and then where the last ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def require(condition: Any, fault: str) -> None:
    """Raise a `ValueError` that names the `fault`, unless `condition` holds."""
    if not condition:
        raise ValueError(f"the trees are damaged: {fault}")


def _checked_copy(arrays: Mapping[str, Array], name: str) -> Array:
    """Whole numbers get the narrowest type that holds them."""
    require(name in arrays, f"{name} is missing")
    array = np.asarray(arrays[name])
    require(array.ndim == 1 and len(array) < _MAX_COUNT, f"{name} has the wrong shape")
    if name in _FLOAT_TYPES:
        require(array.dtype.kind == "f", f"{name} has the wrong type")
        return read_only(array.astype(_FLOAT_TYPES[name]))
    require(array.dtype.kind in "iu", f"{name} has the wrong type")
    largest = int(array.max(initial=0))
    require(array.min(initial=0) >= 0 and largest < _MAX_COUNT, f"{name} is out of range")
    return read_only(array.astype(np.min_scalar_type(largest)))


def _check_cuts(trees: TreeArrays) -> None:
    require(not np.isnan(trees.cuts).any(), "a cut is not a number")
    column_steps = np.diff(trees.cut_columns.astype(np.int64))
    # Equal cuts are allowed, because two tiny ones compare as equal on a thread that flushes denormals.
    is_sorted = (column_steps > 0) | ((column_steps == 0) & (trees.cuts[1:] >= trees.cuts[:-1]))
    require(is_sorted.all(), "the cuts are out of order")
    columns = trees.cut_columns[trees.cut_indices]
    split_columns = columns[starts_of(trees.cut_counts)[:-1]]
    require((columns == np.repeat(split_columns, trees.cut_counts)).all(), "a split tests two columns")
