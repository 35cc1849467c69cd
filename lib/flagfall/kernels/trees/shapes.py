"""Convert between two descriptions of the shapes of binary trees.

As links, each tree has a root, and each split has two children. A link of 0 or more is the number of a split,
and a link below 0 is `~leaf`. Splits and leaves are numbered through all the trees.

In preorder, a split comes before its left subtree, and that before its right one. The number of splits in each
left subtree then gives the whole shape, and the leaves are numbered from left to right.
"""

import numpy as np

from flagfall.kernels.arrays import Array
from flagfall.kernels.jit import kernel


@kernel
def to_preorder(
    roots: Array, children: Array, split_counts: Array, splits: Array, left_sizes: Array, leaves: Array
) -> bool:
    """Fill in the last four arguments, and return False if the links leave the arrays or go round in a circle.

    Args:
        roots: A link for each tree.
        children: A (split, side) array of links.
        split_counts: Gets the number of splits that each root leads to.
        splits: Gets the numbers of those splits, in preorder. It is as long as `children`.
        left_sizes: Gets the number of splits in the left subtree of each of them.
        leaves: Gets the numbers of the leaves. It has room for one more in each tree than there are splits.
    """
    waiting = np.empty(len(children), np.int64)  # the places of the splits whose right side is still to come
    split_count = 0
    for tree in range(len(roots)):
        first = split_count
        leaf_count = first + tree
        depth = 0
        link = roots[tree]
        while True:
            if link >= 0:
                if link >= len(children) or split_count == len(children):
                    return False
                splits[split_count] = link
                waiting[depth] = split_count
                depth += 1
                split_count += 1
                link = children[link, 0]
                continue
            leaves[leaf_count] = ~link
            leaf_count += 1
            if depth == 0:
                break
            depth -= 1
            parent = waiting[depth]
            left_sizes[parent] = split_count - parent - 1
            link = children[splits[parent], 1]
        split_counts[tree] = split_count - first
    return True


@kernel
def from_preorder(split_starts: Array, left_sizes: Array, children: Array, spans: Array) -> bool:
    """Fill in `children` and `spans`, and return False if a subtree does not fit inside its parent.

    Args:
        split_starts: Each tree's first split, and then the number of splits.
        left_sizes: The number of splits in each split's left subtree. None is negative.
        children: Gets a (split, side) array of links.
        spans: Gets three leaves for each split, counted within its tree: the first of its left subtree, the
            first of its right subtree, and the one after its last.
    """
    for tree in range(len(split_starts) - 1):
        first = split_starts[tree]
        end = split_starts[tree + 1]
        if first < end:
            spans[first, 0] = 0
            spans[first, 2] = end - first + 1
        for split in range(first, end):
            low = spans[split, 0]
            high = spans[split, 2]
            if left_sizes[split] >= high - low - 1:
                return False
            spans[split, 1] = low + left_sizes[split] + 1
            for side in range(2):
                child = split + 1 + side * left_sizes[split]
                child_low = spans[split, side]
                child_high = spans[split, side + 1]
                if child_high - child_low == 1:
                    children[split, side] = ~(first + tree + child_low)
                else:
                    children[split, side] = child
                    spans[child, 0] = child_low
                    spans[child, 2] = child_high
    return True
