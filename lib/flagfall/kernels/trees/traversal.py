"""Walk decision trees."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.jit import inlined, kernel


@kernel
def mean_of_leaves(
    rows: Floats, roots: Array, children: Array, columns: Array, cuts: Doubles, values: Doubles
) -> Doubles:
    """Tree by tree, so that one tree stays in the cache."""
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
    """Node `n` has the `classes` and `shares` from `starts[n]` to `starts[n + 1]`, as in a CSR matrix."""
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
        node = children[node, np.uint32(rows[i, columns[node]] > cuts[node])]
    return node
