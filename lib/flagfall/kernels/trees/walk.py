"""Predict by walking from each root to a leaf, which suits few rows or very large trees.

One walk is a chain of loads that wait for each other, and of branches that cannot be predicted. So many walks
take a step in turn, and those that have ended are dropped from the list without a branch.
"""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.jit import inlined, kernel

WALKS = 2048  # that advance together


class Splits(NamedTuple):
    """Trees as links, which `shapes` describes.

    A row goes right at a split if its value is greater than an odd number of the split's cuts.

    Attributes:
        roots: An int32 link for each tree.
        children: A (split, side) array of int32 links.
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
    rows = lists[3]
    count = 0
    for tree in range(len(roots)):
        for i in range(size):
            leaves[tree * size + i] = ~roots[tree]
            links[count] = roots[tree]
            walks[count] = tree * size + i
            rows[count] = i
            count += roots[tree] >= 0
    while count:
        kept = np.uint64(0)
        for place in range(count):
            split = np.uint32(links[place])
            walk = walks[place]
            row = rows[place]
            value = columns[splits.columns[split], np.uint64(start + row)]
            link = splits.children[split, np.uint32(_goes_right(value, split, splits))]
            leaves[np.uint32(walk)] = ~link
            links[kept] = link
            walks[kept] = walk
            rows[kept] = row
            kept += np.uint64(link >= 0)
        count = int(np.int64(kept))
    return leaves


@inlined
def _goes_right(value: float, split: np.uint32, splits: Splits) -> bool:
    if len(splits.cut_starts) == 0:
        return value > splits.cuts[split]
    first = splits.cut_starts[split]
    goes_right = value > splits.cuts[first]
    for cut in range(first + 1, splits.cut_starts[split + 1]):
        goes_right ^= value > splits.cuts[cut]
    return goes_right | (np.isnan(value) & splits.missing_goes_right[split])
