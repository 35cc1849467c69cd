"""Predict with a forest. The outer loop is over the trees, so that one tree stays in the cache."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.jit import inlined, kernel


@kernel
def mean_of_leaves(
    rows: Floats, roots: Array, children: Array, columns: Array, cuts: Doubles, values: Doubles
) -> Doubles:
    """Average, over the trees, the values of the leaf that each row reaches.

    Args:
        rows: A (row, column) array.
        roots: Each tree's first node. The nodes of all trees are numbered together.
        children: Each node's left and right child. A leaf has 0 for both.
        columns: The column that each node tests.
        cuts: Each node's threshold. A row goes right if its value is greater, so NaN goes left.
        values: A (node, output) array.

    Returns:
        A (row, output) array.
    """
    means = np.zeros((len(rows), values.shape[1]))
    for root in roots:
        for i in range(len(rows)):
            node = _leaf(rows, i, root, children, columns, cuts)
            for output in range(values.shape[1]):
                means[i, output] += values[node, output] / len(roots)
    return means


@kernel
def mean_of_sparse_leaves(
    rows: Floats,
    roots: Array,
    children: Array,
    columns: Array,
    cuts: Doubles,
    starts: Array,
    classes: Array,
    shares: Floats,
    class_count: int,
) -> Doubles:
    """Return (row, class) probabilities, from leaves that list only the classes that they hold.

    `rows`, `roots`, `children`, `columns` and `cuts` are as in `mean_of_leaves`. As in a CSR matrix, node `n`
    has the `classes` and `shares` from `starts[n]` to `starts[n + 1]`. There are `class_count` classes in all.
    """
    means = np.zeros((len(rows), class_count))
    for root in roots:
        for i in range(len(rows)):
            node = _leaf(rows, i, root, children, columns, cuts)
            for entry in range(starts[node], starts[node + 1]):
                means[i, classes[entry]] += shares[entry]
    for i in range(len(rows)):
        means[i] /= means[i].sum()
    return means


@inlined
def _leaf(rows: Floats, i: int, root: int, children: Array, columns: Array, cuts: Doubles) -> int:
    node = root
    while children[node, 0]:
        goes_right = rows[i, columns[node]] > cuts[node]
        node = children[node, np.uint32(goes_right)]
    return node
