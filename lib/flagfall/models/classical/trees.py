"""Decision trees and random forests."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from flagfall.errors import UserError
from flagfall.events import Advanced, PassStarted
from flagfall.kernels.arrays import Array, Floats, read_only
from flagfall.kernels.trees.traversal import mean_of_leaves, mean_of_sparse_leaves
from flagfall.models.classical.sampled import ArrayModel, SampledSettings, Training
from flagfall.models.contract import Count

MANY_ROWS, MAX_LEAVES = 20_000, 4096  # full trees on many rows would fill hundreds of megabytes
# scikit-learn holds a number for each node and class. This many may be held for the trees that grow at once.
MAX_NODE_VALUES = 1 << 25
TREES_PER_THREAD = 5  # between reports of progress
NODES = ("roots", "children", "columns", "cuts")
SPARSE_LEAVES = ("leaf_starts", "leaf_classes", "leaf_shares")


@dataclass(frozen=True)
class Forest(ArrayModel):
    """All trees' nodes in one list. A node's children come after it, and a leaf has 0 for them.

    A leaf lists only the classes that it holds. For numbers, and for classes in format 1, each node has a
    line of `values` instead.
    """

    def outputs(self, rows: Floats) -> Array:
        # The kernels check no index, so a damaged file must not get that far.
        if not (
            self._nodes_are_sound and self._leaves_are_sound and self.arrays["columns"].max() < rows.shape[1]
        ):
            raise UserError("The stored trees are damaged. Run the job again.")
        roots, children, columns, cuts = (read_only(self.arrays[name]) for name in NODES)
        if "values" in self.arrays:
            return mean_of_leaves(rows, roots, children, columns, cuts, read_only(self.arrays["values"]))
        starts, classes, shares = (read_only(self.arrays[name]) for name in SPARSE_LEAVES)
        class_count = len(self.arrays["classes"])
        return mean_of_sparse_leaves(
            rows, roots, children, columns, cuts, starts, classes, shares, class_count
        )

    def nanoseconds_per_row(self) -> float:
        return 50 * len(self.arrays["roots"]) + 3 * len(self.schema.classes)

    @cached_property
    def _nodes_are_sound(self) -> bool:
        roots, children, columns, cuts = (self.arrays[name] for name in NODES)
        nodes = np.arange(len(children))[:, None]
        point_onwards = (children == 0) | ((children > nodes) & (children < len(children)))
        both_or_neither = children.all(1) == children.any(1)
        sizes_agree = roots.max() < len(children) == len(columns) == len(cuts)
        return bool(point_onwards.all() and both_or_neither.all() and sizes_agree)

    @cached_property
    def _leaves_are_sound(self) -> bool:
        nodes = len(self.arrays["children"])
        if "values" in self.arrays:
            return len(self.arrays["values"]) == nodes
        starts, classes, shares = (self.arrays[name] for name in SPARSE_LEAVES)
        sizes_agree = len(starts) == nodes + 1 and starts.max() <= len(classes) == len(shares)
        return bool(sizes_agree and starts.min() >= 0 and classes.max() < len(self.arrays["classes"]))


class TreeSettings(SampledSettings):
    model_type: ClassVar[type[ArrayModel]] = Forest
    max_depth: Count | None = None
    min_samples_leaf: Count = 1
    max_leaves: Count | None = None

    def train(self, training: Training) -> dict[str, Any]:
        usual_leaves = MAX_LEAVES if len(training.rows) > MANY_ROWS else None
        options = {
            "max_depth": self.max_depth,
            "min_samples_leaf": self.min_samples_leaf,
            "max_leaf_nodes": self.max_leaves or usual_leaves,
            # One stream for all batches of trees, so that their size does not change the forest.
            "random_state": np.random.RandomState(training.seed),
        }
        return _joined(list(self._grow(training, options)))

    def _grow(self, training: Training, options: dict[str, Any]) -> Iterator[dict[str, Array]]:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        estimator = DecisionTreeClassifier if training.classifies else DecisionTreeRegressor
        training.listener(PassStarted("fit", 1, unit="trees"))
        yield _as_arrays(estimator(**options).fit(training.rows, training.targets).tree_, training)
        training.listener(Advanced(1))


class ForestSettings(TreeSettings):
    trees: Count = 100
    max_rows: Count = 200_000

    def _grow(self, training: Training, options: dict[str, Any]) -> Iterator[dict[str, Array]]:
        """A few trees at a time, each batch reduced to its arrays before the next one grows."""
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        estimator = RandomForestClassifier if training.classifies else RandomForestRegressor
        nodes = 2 * (options["max_leaf_nodes"] or len(training.rows))
        affordable = MAX_NODE_VALUES // (nodes * max(len(training.classes), 1))
        batch = int(np.clip(affordable, 1, TREES_PER_THREAD * training.threads))
        training.listener(PassStarted("fit", self.trees, unit="trees"))
        for done in range(0, self.trees, batch):
            count = min(batch, self.trees - done)
            forest = estimator(count, n_jobs=training.threads, **options)
            forest.fit(training.rows, training.targets)
            yield from (_as_arrays(each.tree_, training) for each in forest.estimators_)
            training.listener(Advanced(count))


def _as_arrays(tree: Any, training: Training) -> dict[str, Array]:
    """One of scikit-learn's trees, in copies that let it be freed."""
    children = np.column_stack([tree.children_left, tree.children_right]).clip(0)
    nodes = {
        "children": children.astype(np.uint32),
        "columns": tree.feature.clip(0).astype(np.uint32),
        "cuts": tree.threshold.copy(),
    }
    values = tree.value.reshape(tree.node_count, -1)
    if not training.classifies:
        return nodes | {"values": values.copy()}
    is_leaf = children[:, 0] == 0
    leaves, classes = np.nonzero((values > 0) & is_leaf[:, None])
    votes = values[leaves, classes] * training.class_weights[classes]
    return nodes | {
        "leaf_sizes": np.bincount(leaves, minlength=tree.node_count),
        "leaf_classes": classes.astype(np.uint16),
        "leaf_shares": (votes / np.bincount(leaves, votes)[leaves]).astype(np.float32),
    }


def _joined(trees: list[dict[str, Array]]) -> dict[str, Array]:
    """The trees' arrays end to end, with nodes numbered through the whole forest."""
    sizes = [len(tree["children"]) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]]).astype(np.uint32)
    for tree, root in zip(trees, roots, strict=True):
        tree["children"][tree["children"] > 0] += root
    arrays = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
    if "leaf_sizes" in arrays:
        arrays["leaf_starts"] = np.append(0, np.cumsum(arrays.pop("leaf_sizes")))
    return arrays | {"roots": roots}
