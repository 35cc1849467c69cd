"""XGBoost's trees as a `TreeEnsemble`, from the UBJSON that it saves them as."""

from typing import Any

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.trees.cuts import cuts_around_codes, just_below
from flagfall.models.trees.ensemble import TreeEnsemble
from flagfall.models.trees.linked import LinkedTrees
from flagfall.models.trees.ubjson import read_ubjson

_OBJECTIVES = ("reg:squarederror", "binary:logistic", "multi:softprob")


def from_xgboost(raw: bytes) -> TreeEnsemble:
    """The ensemble whose sums are the margins of the booster that `save_raw("ubj")` saved as `raw`.

    Raises:
        ValueError: The bytes are damaged, or the booster is not one that the `xgboost` kind trains.
    """
    try:
        return _linked_trees(read_ubjson(raw)["learner"]).ensemble()
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise ValueError("a part of the XGBoost model is missing") from error


def _linked_trees(learner: dict[str, Any]) -> LinkedTrees:
    """Each of XGBoost's nodes gets the same number as a split and as a leaf. The links tell which it is."""
    if learner["gradient_booster"]["name"] != "gbtree" or learner["objective"]["name"] not in _OBJECTIVES:
        raise ValueError("the XGBoost model's booster or objective is not supported")
    model = learner["gradient_booster"]["model"]
    trees = model["trees"]
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        raise ValueError("XGBoost trees with a vector in each leaf are not supported")

    def of_all_trees(name: str) -> Array:
        return np.concatenate([np.empty(0, np.int8), *(tree[name] for tree in trees)])

    node_counts = np.array([len(tree["left_children"]) for tree in trees], np.int64)
    firsts = np.cumsum(node_counts) - node_counts
    children = np.column_stack([of_all_trees("left_children"), of_all_trees("right_children")])
    is_leaf = children[:, 0] < 0
    links = np.where(is_leaf, ~np.arange(len(is_leaf)), np.arange(len(is_leaf)))
    conditions = of_all_trees("split_conditions")  # a split's threshold, or a leaf's value

    numeric = np.flatnonzero(of_all_trees("split_type") == 0)
    categorical = of_all_trees("categories_nodes") + np.repeat(
        firsts, [len(tree["categories_nodes"]) for tree in trees]
    )
    set_sizes = of_all_trees("categories_sizes")
    codes = of_all_trees("categories")
    if set_sizes.sum() != len(codes):
        raise ValueError("the XGBoost model's categories are damaged")
    code_splits, code_cuts = cuts_around_codes(np.repeat(categorical, set_sizes), codes)
    return LinkedTrees(
        base=_base_margins(learner),
        outputs=np.array(model["tree_info"], np.int64),
        roots=links[firsts],
        children=links[children + np.repeat(firsts, node_counts)[:, None]],
        columns=of_all_trees("split_indices"),
        missing_goes_right=of_all_trees("default_left") == 0,
        cuts=np.concatenate([just_below(conditions[numeric]), code_cuts]),
        cut_splits=np.concatenate([numeric, code_splits]),
        leaf_values=conditions,
    )


def _base_margins(learner: dict[str, Any]) -> Doubles:
    """XGBoost 3.0 stores one base score for all outputs, and later versions a list."""
    parameters = learner["learner_model_param"]
    scores = np.array(parameters["base_score"].strip("[]").split(","), np.float32).astype(np.float64)
    if learner["objective"]["name"] == "binary:logistic":  # stored as a probability
        scores = np.log(scores / (1 - scores))
    return np.broadcast_to(scores, max(int(parameters["num_class"]), int(parameters["num_target"])))
