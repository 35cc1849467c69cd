"""What each `model.effort` tries."""

from typing import Literal, NamedTuple

from flagfall.models.auto.network_part import NetworkPart
from flagfall.models.auto.network_recipe import Recipe
from flagfall.models.auto.tree_part import TreePart

EffortName = Literal["fast", "balanced", "best"]

# LightGBM's parameters. Three ways to grow trees make different mistakes, so a blend of them beats each.
DEEP_TREES = {
    "num_leaves": 24,
    "max_depth": 8,
    "max_bin": 127,
    "min_data_in_leaf": 4,
    "lambda_l2": 2,
    "feature_fraction_bynode": 0.5,
    "bagging_fraction": 0.75,
    "bagging_freq": 1,
}
RANDOM_TREES = {"extra_trees": True, "num_leaves": 32, "max_depth": 8, "min_data_in_leaf": 2, "lambda_l2": 2}
SHALLOW_TREES = DEEP_TREES | {"num_leaves": 10, "max_depth": 4, "max_bin": 255, "bagging_fraction": 0.5}


class Effort(NamedTuple):
    """How much to try.

    Attributes:
        trees: The parts that are boosted trees. The first is the likeliest to be kept.
        networks: The parts that need torch.
        substitutes: What is tried in their place without it.
        folds: How many the training rows are cut into.
        members: Of each part, on a table that is not small: one for each of the first folds.
        min_gain: The share by which a part must lower the blend's loss on the first fold, to get more members.
        max_rows: With more training rows, trees are grown on samples instead.
        samples: How many, unless there are very many rows.
    """

    trees: list[TreePart]
    networks: list[NetworkPart]
    substitutes: list[TreePart]
    folds: int
    members: int
    min_gain: float
    max_rows: int
    samples: int


EFFORTS: dict[EffortName, Effort] = {
    "fast": Effort(
        trees=[TreePart("boosted trees", 0.12, DEEP_TREES)],
        networks=[],
        substitutes=[],
        folds=6,
        members=4,
        min_gain=0,
        max_rows=150_000,
        samples=7,
    ),
    "balanced": Effort(
        trees=[TreePart("boosted trees", 0.08, DEEP_TREES)],
        networks=[NetworkPart("network", Recipe())],
        substitutes=[TreePart("randomised trees", 0.1, RANDOM_TREES, reads_combinations=False)],
        folds=5,
        members=5,
        min_gain=0.004,
        max_rows=150_000,
        samples=14,
    ),
    "best": Effort(
        trees=[
            TreePart("boosted trees", 0.03, DEEP_TREES | {"num_leaves": 40, "max_bin": 255}),
            TreePart("randomised trees", 0.05, RANDOM_TREES, reads_combinations=False),
            TreePart("shallow trees", 0.05, SHALLOW_TREES, reads_combinations=False),
        ],
        networks=[
            NetworkPart("network", Recipe(ramps=24)),
            NetworkPart("large network", Recipe(width=256, ramps=6, steps=1500, max_epochs=100)),
        ],
        substitutes=[],
        folds=8,
        members=8,
        min_gain=0.0005,
        max_rows=500_000,
        samples=56,
    ),
}
