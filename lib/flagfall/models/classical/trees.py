"""Decision trees and random forests."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from flagfall.errors import UserError
from flagfall.kernels.arrays import Array, Floats, read_only
from flagfall.kernels.trees import mean_of_leaves
from flagfall.models.classical.sampled import ArrayModel, SampledSettings
from flagfall.models.contract import Count

MANY_ROWS, MOST_LEAVES = 20_000, 4096  # full trees on many rows would fill hundreds of megabytes


@dataclass(frozen=True)
class Forest(ArrayModel):
    """All trees' nodes in one list. A node's children come after it, and a leaf has 0 for them."""

    def outputs(self, rows: Floats) -> Array:
        roots, children, columns, cuts, values = (
            read_only(self.arrays[name]) for name in ("roots", "children", "columns", "cuts", "values")
        )
        nodes = np.arange(len(children))[:, None]
        # The kernel checks no index, so a damaged file must not get that far.
        is_tree = ((children == 0) | ((children > nodes) & (children < len(children)))).all() and (
            children.all(1) == children.any(1)
        ).all()
        if not (
            is_tree
            and roots.max() < len(children) == len(columns) == len(cuts) == len(values)
            and columns.max() < rows.shape[1]
        ):
            raise UserError("The stored trees are damaged. Run the job again.")
        return mean_of_leaves(rows, roots, children, columns, cuts, values)

    def nanoseconds_per_row(self) -> float:
        return 50 * len(self.arrays["roots"])


class TreeSettings(SampledSettings):
    model_type: ClassVar[type[ArrayModel]] = Forest
    max_depth: Count | None = None
    min_samples_leaf: Count = 1
    max_leaves: Count | None = None

    def train(
        self, rows: Floats, targets: Array, classifies: bool, seed: int, threads: int
    ) -> dict[str, Any]:
        options = {
            "max_depth": self.max_depth,
            "min_samples_leaf": self.min_samples_leaf,
            "max_leaf_nodes": self.max_leaves or (MOST_LEAVES if len(rows) > MANY_ROWS else None),
            "random_state": seed,
        }
        fitted = self._estimator(classifies, threads, options).fit(rows, targets)
        trees = [each.tree_ for each in getattr(fitted, "estimators_", [fitted])]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
        return {
            "roots": roots.astype(np.uint32),
            "children": np.vstack(
                [np.where(each < 0, 0, each + root) for each, root in zip(children, roots, strict=True)]
            ).astype(np.uint32),
            "columns": np.concatenate([tree.feature.clip(0) for tree in trees]).astype(np.uint32),
            "cuts": np.concatenate([tree.threshold for tree in trees]),
            "values": np.vstack([tree.value.reshape(tree.node_count, -1) for tree in trees]),
        }

    def _estimator(self, classifies: bool, threads: int, options: dict[str, Any]) -> Any:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        return (DecisionTreeClassifier if classifies else DecisionTreeRegressor)(**options)


class ForestSettings(TreeSettings):
    trees: Count = 100
    max_rows: Count = 200_000

    def _estimator(self, classifies: bool, threads: int, options: dict[str, Any]) -> Any:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        return (RandomForestClassifier if classifies else RandomForestRegressor)(
            self.trees, n_jobs=threads, **options
        )
