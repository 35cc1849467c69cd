"""Walk decision trees."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.jit import kernel


@kernel
def mean_of_leaves(
    rows: Floats, roots: Array, children: Array, columns: Array, cuts: Doubles, values: Doubles
) -> Doubles:
    """Tree by tree, so that one tree stays in the cache."""
    means = np.zeros((len(rows), values.shape[1]))
    for root in roots:
        for i in range(len(rows)):
            node = root
            while children[node, 0]:
                node = children[node, np.uint32(rows[i, columns[node]] > cuts[node])]
            for output in range(values.shape[1]):
                means[i, output] += values[node, output] / len(roots)
    return means
