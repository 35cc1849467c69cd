"""Predict by walking from each root to a leaf, which suits few rows or very large trees.

One walk is a chain of loads that wait for each other, and of branches that cannot be predicted. So many walks
take a step in turn, without a branch, and those that have ended are dropped every few steps.
"""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.jit import inlined, kernel

WALKS = 2048  # that advance together
_STEPS_BETWEEN_DROPS = 4


class Splits(NamedTuple):
    """Trees as links, which `shapes` describes.

    A row goes right at a split if its value is greater than an odd number of the split's cuts. The last split is a
    sink, with links of 0. A walk that has ended waits there, which costs less than a branch.

    Attributes:
        roots: An int32 link for each tree.
        children: Each split's left and right int32 link, end to end.
        columns: The uint32 column that each split tests.
        cuts: The splits' cuts, end to end.
        cut_starts: Each split's first cut, and then the number of cuts, as uint32. It is empty if each split
            has one cut and sends NaN left.
        missing_goes_right: Whether each split sends NaN right. It is not read if `cut_starts` is empty.
    """

    roots: Array
    children: Array
    columns: Array
    cuts: Floats
    cut_starts: Array
    missing_goes_right: Array

    @classmethod
    def of(
        cls,
        roots: Array,
        children: Array,
        columns: Array,
        cuts: Floats,
        cut_starts: Array | None = None,
        missing_goes_right: Array | None = None,
    ) -> "Splits":
        """Add the sink, and give each array its type. Rows must then have at least one column."""
        return cls(
            roots.astype(np.int32),
            np.append(children, [0, 0]).astype(np.int32),
            np.append(columns, 0).astype(np.uint32),
            np.append(cuts, np.float32(0)),
            np.array([] if cut_starts is None else np.append(cut_starts, len(cuts) + 1), np.uint32),
            np.array([] if missing_goes_right is None else np.append(missing_goes_right, False), bool),
        )


@kernel
def add_leaves(columns: Floats, splits: Splits, outputs: Array, values: Array, sums: Array) -> None:
    """Add the value of the leaf that each row reaches in each tree to the (output, row) array `sums`.

    `columns` is a (column, row) array, and `outputs` has the output that each tree adds to.
    """
    lists = np.empty((4, WALKS), np.int32)
    for start in range(0, columns.shape[1], WALKS):
        size = min(WALKS, columns.shape[1] - start)
        trees_at_once = WALKS // size
        for first in range(0, len(splits.roots), trees_at_once):
            roots = splits.roots[first : first + trees_at_once]
            leaves = _find_leaves(columns, start, size, roots, splits, lists)
            for tree in range(len(roots)):
                output = outputs[first + tree]
                for i in range(size):
                    sums[output, start + i] += values[np.uint32(leaves[tree * size + i])]


@kernel
def sum_of_dense_leaves(columns: Floats, splits: Splits, values: Doubles) -> Doubles:
    """Sum the rows of the (leaf, output) array `values` that each row reaches, into a (row, output) array."""
    sums = np.zeros((columns.shape[1], values.shape[1]))
    lists = np.empty((4, WALKS), np.int32)
    for start in range(0, columns.shape[1], WALKS):
        size = min(WALKS, columns.shape[1] - start)
        trees_at_once = WALKS // size
        for first in range(0, len(splits.roots), trees_at_once):
            roots = splits.roots[first : first + trees_at_once]
            leaves = _find_leaves(columns, start, size, roots, splits, lists)
            for tree in range(len(roots)):
                for output in range(values.shape[1]):
                    for i in range(size):
                        sums[start + i, output] += values[np.uint32(leaves[tree * size + i]), output]
    return sums


@kernel
def sum_of_sparse_leaves(
    columns: Floats, splits: Splits, starts: Array, classes: Array, shares: Floats, class_count: int
) -> Doubles:
    """Return (row, class) sums, from leaves that list only the classes that they hold.

    As in a CSR matrix, leaf `n` has the `classes` and `shares` from `starts[n]` to `starts[n + 1]`.
    """
    sums = np.zeros((columns.shape[1], class_count))
    lists = np.empty((4, WALKS), np.int32)
    for start in range(0, columns.shape[1], WALKS):
        size = min(WALKS, columns.shape[1] - start)
        trees_at_once = WALKS // size
        for first in range(0, len(splits.roots), trees_at_once):
            roots = splits.roots[first : first + trees_at_once]
            leaves = _find_leaves(columns, start, size, roots, splits, lists)
            for tree in range(len(roots)):
                for i in range(size):
                    leaf = leaves[tree * size + i]
                    for entry in range(starts[leaf], starts[leaf + 1]):
                        sums[start + i, classes[entry]] += shares[entry]
    return sums


@kernel
def _find_leaves(columns: Floats, start: int, size: int, roots: Array, splits: Splits, lists: Array) -> Array:
    """The leaf of each tree in turn, for each of the `size` rows from `start`. It is a view of `lists`."""
    leaves = lists[0]
    links = lists[1]  # of the walks that go on
    walks = lists[2]
    rows = lists[3].view(np.uint32)
    for tree in range(len(roots)):
        for i in range(size):
            walk = np.uint32(tree * size + i)
            links[walk] = roots[tree]
            walks[walk] = walk
            rows[walk] = start + i
    sink = np.uint32(len(splits.columns) - 1)
    count = len(roots) * size
    while count:
        for _ in range(_STEPS_BETWEEN_DROPS):
            for place in range(count):
                link = links[place]
                split = min(np.uint32(link), sink)
                value = columns[splits.columns[split], rows[place]]
                side = np.uint32(_goes_right(value, split, splits))
                links[place] = min(link, 0) | splits.children[np.uint32(2 * split + side)]
        kept = 0
        for place in range(count):
            link = links[place]
            walk = walks[place]
            row = rows[place]
            leaves[np.uint32(walk)] = ~link
            links[np.uint32(kept)] = link
            walks[np.uint32(kept)] = walk
            rows[np.uint32(kept)] = row
            kept += int(link >= 0)
        count = kept
    return leaves


@inlined
def _goes_right(value: float, split: np.uint32, splits: Splits) -> bool:
    if len(splits.cut_starts) == 0:
        return value > splits.cuts[split]
    first = splits.cut_starts[split]
    end = splits.cut_starts[split + np.uint32(1)]
    goes_right = value > splits.cuts[first]
    if end - first > 1:
        for cut in range(first + np.uint32(1), end):
            goes_right ^= value > splits.cuts[cut]
    return goes_right | (np.isnan(value) & splits.missing_goes_right[split])
