"""Choose rows at random in exact numbers, and gather them."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def deal(classes: Array, draws: Doubles, quotas: Array, hand: int, wanted: bool) -> Array:
    """Deal rows so that hand `h` gets `quotas[c, h]` of class `c`, with every such deal equally likely.

    Returns the rows that went to `hand`, or all others if it is not `wanted`. Uses up `quotas`.
    """
    left = np.zeros(len(quotas), np.int64)
    for group in range(len(quotas)):
        for each in range(quotas.shape[1]):
            left[group] += quotas[group, each]
    chosen, count = np.empty(len(classes), np.int64), np.uint64(0)
    for i in range(len(classes)):
        group = np.uint32(classes[i])
        ticket, to, passed = np.int64(draws[i] * left[group]), np.uint64(0), 0
        for each in range(quotas.shape[1] - 1):
            passed += quotas[group, each]
            to += np.uint64(ticket >= passed)
        quotas[group, to] -= 1
        left[group] -= 1
        chosen[count] = i
        count += np.uint64((to == hand) == wanted)
    return chosen[:count]


@kernel
def gather(values: Array, rows: Array) -> Array:
    """`values[:, rows]`, several times as fast."""
    taken = np.empty((len(values), len(rows)), values.dtype)
    for column in range(len(values)):
        source, target = values[column], taken[column]
        for i in range(len(rows)):
            target[i] = source[rows[i]]
    return taken
