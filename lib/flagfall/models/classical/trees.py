"""Decision trees and random forests."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from flagfall.errors import UserError
from flagfall.events import Advanced, PassStarted
from flagfall.kernels.arrays import Array, Floats, read_only
from flagfall.kernels.trees.walk import Splits, sum_of_dense_leaves, sum_of_sparse_leaves
from flagfall.models.classical.sampled import ArrayModel, SampledSettings, TrainingSample
from flagfall.models.contract import Count
from flagfall.models.trees.cuts import rounded_down

# Full trees on many rows would fill hundreds of megabytes, so by default their leaves are limited.
MAX_ROWS_FOR_FULL_TREES = 20_000
DEFAULT_MAX_LEAVES = 4096
# scikit-learn holds a number for each node and class. This many may be held for the trees that grow at once.
MAX_NODE_VALUES = 1 << 25
TREES_PER_THREAD = 5  # between reports of progress
NANOSECONDS_PER_TREE = 25
NANOSECONDS_PER_CLASS = 3
NODE_ARRAYS = ("roots", "children", "columns", "cuts")
SPARSE_LEAF_ARRAYS = ("leaf_starts", "leaf_classes", "leaf_shares")


@dataclass(frozen=True)
class Forest(ArrayModel):
    """One tree or many, with all their nodes in one list. Its arrays are:

    - "roots": each tree's first node.
    - "children": each node's left and right child, which come after it. A leaf has 0 for both.
    - "columns", "cuts": the column that each node splits on, and its threshold.
    - "leaf_starts", "leaf_classes", "leaf_shares": the classes in each leaf and their probabilities, as a
      (node, class) matrix in compressed sparse row form.
    - "values", in place of those three for regression and in format 1: a dense (node, output) matrix.
    """

    def outputs(self, rows: Floats) -> Array:
        """See `ArrayModel.outputs`."""
        # The kernels check no index, so a damaged file must not get that far.
        is_valid = self._nodes_are_valid and self._leaves_are_valid
        if not is_valid or self.arrays["columns"].max() >= rows.shape[1]:
            raise UserError("The stored trees are damaged. Run the job again.")
        columns = read_only(rows).T
        if "values" in self.arrays:
            sums = sum_of_dense_leaves(columns, self._splits, read_only(self.arrays["values"]))
            return sums / len(self.arrays["roots"])
        starts, classes, shares = (read_only(self.arrays[name]) for name in SPARSE_LEAF_ARRAYS)
        class_count = len(self.arrays["classes"])
        sums = sum_of_sparse_leaves(columns, self._splits, starts, classes, shares, class_count)
        return sums / sums.sum(axis=1, keepdims=True)

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        tree_count = len(self.arrays["roots"])
        return NANOSECONDS_PER_TREE * tree_count + NANOSECONDS_PER_CLASS * len(self.schema.classes)

    @cached_property
    def _splits(self) -> Splits:
        """Each node keeps its number, as a split or as a leaf."""
        roots, children, columns, cuts = (self.arrays[name] for name in NODE_ARRAYS)
        nodes = np.arange(len(children), dtype=np.int32)
        links = np.where(children[:, 0] == 0, ~nodes, nodes)
        return Splits.of(links[roots], links[children], columns, rounded_down(cuts))

    @cached_property
    def _nodes_are_valid(self) -> bool:
        """Whether every walk from a root stays inside the arrays and ends in a leaf."""
        roots, children, columns, cuts = (self.arrays[name] for name in NODE_ARRAYS)
        node_count = len(children)
        if children.shape != (node_count, 2) or columns.min() < 0:
            return False
        parents = np.arange(node_count)[:, None]
        is_later_node = (children > parents) & (children < node_count)
        children_come_later = ((children == 0) | is_later_node).all()
        have_two_children_or_none = (children.all(axis=1) == children.any(axis=1)).all()
        sizes_agree = len(columns) == len(cuts) == node_count
        return bool(
            children_come_later and have_two_children_or_none and sizes_agree and roots.max() < node_count
        )

    @cached_property
    def _leaves_are_valid(self) -> bool:
        node_count = len(self.arrays["children"])
        if "values" in self.arrays:
            return len(self.arrays["values"]) == node_count
        starts, classes, shares = (self.arrays[name] for name in SPARSE_LEAF_ARRAYS)
        if len(starts) != node_count + 1 or len(classes) != len(shares):
            return False
        starts_are_in_range = starts.min() >= 0 and starts.max() <= len(classes)
        return bool(starts_are_in_range and classes.max() < len(self.arrays["classes"]))


class TreeSettings(SampledSettings):
    """The `tree` kind. The fields are scikit-learn's, whose name for `max_leaves` is `max_leaf_nodes`."""

    model_type: ClassVar[type[ArrayModel]] = Forest
    max_depth: Count | None = None
    min_samples_leaf: Count = 1
    max_leaves: Count | None = None

    def train(self, sample: TrainingSample) -> dict[str, Any]:
        """See `SampledSettings.train`."""
        max_leaves = self.max_leaves
        if max_leaves is None and len(sample.rows) > MAX_ROWS_FOR_FULL_TREES:
            max_leaves = DEFAULT_MAX_LEAVES
        options = {
            "max_depth": self.max_depth,
            "min_samples_leaf": self.min_samples_leaf,
            "max_leaf_nodes": max_leaves,
            # One stream for all batches of trees, so that their size does not change the forest.
            "random_state": np.random.RandomState(sample.seed),
        }
        return _concatenate_trees(list(self._grow(sample, options)))

    def _grow(self, sample: TrainingSample, options: dict[str, Any]) -> Iterator[dict[str, Array]]:
        """Yield each tree's arrays. `options` are for scikit-learn."""
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        estimator_type = DecisionTreeClassifier if sample.has_classes else DecisionTreeRegressor
        sample.listener(PassStarted("fit", 1, unit="trees"))
        estimator = estimator_type(**options).fit(sample.rows, sample.targets, sample.weights)
        yield _as_arrays(estimator.tree_, sample)
        sample.listener(Advanced(1))


class ForestSettings(TreeSettings):
    """The `forest` kind: a random forest of `trees` trees."""

    trees: Count = 100
    max_rows: Count = 200_000

    def _grow(self, sample: TrainingSample, options: dict[str, Any]) -> Iterator[dict[str, Array]]:
        """A few trees at a time, each batch reduced to its arrays before the next one grows."""
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        estimator_type = RandomForestClassifier if sample.has_classes else RandomForestRegressor
        batch_size = _trees_per_batch(sample, options["max_leaf_nodes"])
        sample.listener(PassStarted("fit", self.trees, unit="trees"))
        for trees_done in range(0, self.trees, batch_size):
            count = min(batch_size, self.trees - trees_done)
            forest = estimator_type(n_estimators=count, n_jobs=sample.threads, **options)
            forest.fit(sample.rows, sample.targets, sample.weights)
            yield from (_as_arrays(estimator.tree_, sample) for estimator in forest.estimators_)
            sample.listener(Advanced(count))


def _trees_per_batch(sample: TrainingSample, max_leaves: int | None) -> int:
    leaves = max_leaves or len(sample.rows)
    max_nodes = 2 * leaves
    values_per_tree = max_nodes * max(len(sample.classes), 1)
    affordable = MAX_NODE_VALUES // values_per_tree
    return int(np.clip(affordable, 1, TREES_PER_THREAD * sample.threads))


def _as_arrays(tree: Any, sample: TrainingSample) -> dict[str, Array]:
    """One of scikit-learn's trees, in copies that let it be freed."""
    # scikit-learn marks a leaf's children and column with negative numbers.
    children = np.column_stack([tree.children_left, tree.children_right]).clip(min=0)
    arrays = {
        "children": children.astype(np.uint32),
        "columns": tree.feature.clip(min=0).astype(np.uint32),
        "cuts": tree.threshold.copy(),
    }
    values = tree.value.reshape(tree.node_count, -1)
    if not sample.has_classes:
        return arrays | {"values": values.copy()}
    is_leaf = children[:, 0] == 0
    return arrays | _sparse_leaves(values, is_leaf, sample.class_weights)


def _sparse_leaves(values: Array, is_leaf: Array, class_weights: Array) -> dict[str, Array]:
    """The entries of a (node, class) matrix that are in leaves and not 0, as weighted probabilities."""
    leaves, classes = np.nonzero((values > 0) & is_leaf[:, None])
    votes = values[leaves, classes] * class_weights[classes]
    leaf_totals = np.bincount(leaves, weights=votes)
    return {
        "leaf_sizes": np.bincount(leaves, minlength=len(values)),
        "leaf_classes": classes.astype(np.uint16),
        "leaf_shares": (votes / leaf_totals[leaves]).astype(np.float32),
    }


def _concatenate_trees(trees: list[dict[str, Array]]) -> dict[str, Array]:
    """The trees' arrays end to end. Their children are renumbered, in place, through the whole forest."""
    node_counts = [len(tree["children"]) for tree in trees]
    roots = np.cumsum([0, *node_counts[:-1]]).astype(np.uint32)
    for tree, root in zip(trees, roots, strict=True):
        children = tree["children"]
        children[children > 0] += root
    arrays = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
    if "leaf_sizes" in arrays:
        leaf_sizes = arrays.pop("leaf_sizes")
        arrays["leaf_starts"] = np.append(0, np.cumsum(leaf_sizes))
    arrays["roots"] = roots
    return arrays
