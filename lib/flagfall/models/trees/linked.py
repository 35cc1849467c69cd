"""Trees as the libraries list them, with links from each split to its children."""

from dataclasses import dataclass

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.trees.shapes import to_preorder
from flagfall.models.trees.cuts import NEVER
from flagfall.models.trees.ensemble import TreeEnsemble
from flagfall.models.trees.tree_arrays import distinct_cuts, require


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

    def ensemble(self) -> TreeEnsemble:
        """The sum of the trees. Raises `ValueError` if their links do not form trees."""
        split_counts, splits, left_sizes, leaves = _in_preorder(self)
        cut_places, cuts = _cuts_in_order(self, splits)
        arrays = {
            "base": self.base,
            "outputs": self.outputs,
            "split_counts": split_counts,
            "left_sizes": left_sizes,
            "missing_goes_right": self.missing_goes_right[splits].astype(np.uint8),
            "cut_counts": np.bincount(cut_places, minlength=len(splits)),
            "leaf_values": self.leaf_values[leaves].astype(np.float64),
        }
        return TreeEnsemble.from_arrays(arrays | distinct_cuts(self.columns[splits][cut_places], cuts))


def _in_preorder(trees: LinkedTrees) -> tuple[Array, Array, Array, Array]:
    """The arrays that `to_preorder` fills in, without the splits and leaves that no root leads to."""
    tree_count = len(trees.roots)
    split_counts = np.empty(tree_count, np.int64)
    splits, left_sizes = np.empty((2, len(trees.children)), np.int64)
    leaves = np.empty(len(trees.children) + tree_count, np.int64)
    roots = trees.roots.astype(np.int64)
    children = trees.children.astype(np.int64, order="C")
    require(to_preorder(roots, children, split_counts, splits, left_sizes, leaves), "a link leads nowhere")
    reached = split_counts.sum()
    leaves = leaves[: reached + tree_count]
    require((leaves < len(trees.leaf_values)).all(), "a link leads nowhere")
    return split_counts, splits[:reached], left_sizes[:reached], leaves


def _cuts_in_order(trees: LinkedTrees, splits: Array) -> tuple[Array, Floats]:
    """The cuts of `splits`, at least one for each, and the place in `splits` that each cut belongs to."""
    split_places = np.full(len(trees.children), -1)
    split_places[splits] = np.arange(len(splits))
    places = split_places[trees.cut_splits]
    is_reached = places >= 0
    uncut = np.flatnonzero(np.bincount(places[is_reached], minlength=len(splits)) == 0)
    places = np.concatenate([places[is_reached], uncut])
    cuts = np.concatenate([trees.cuts[is_reached], np.full(len(uncut), NEVER)])
    order = np.argsort(places, kind="stable")
    return places[order], cuts[order]
