"""Gradient-boosted trees as a part of the blend."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, sqrt
from typing import Any, ClassVar

import numpy as np

from flagfall.models.auto.lightgbm_trees import Booster, Examples
from flagfall.models.auto.parts import Member
from flagfall.models.auto.selection import Keys
from flagfall.models.auto.table import Table

# Times the learning rate, these are numbers of rounds.
PATIENCE = 2.5
MAX_PROGRESS = 100
MAX_RATE = 0.3
USUAL_VALUES = 500_000  # rows times columns times outputs. With more, the rate rises to save rounds.
RATE_EXPONENT = 0.25
USUAL_COLUMNS = 100  # with more, each tree sees only some, in fewer bins
FEW_BINS = 63
MIN_BAGGED_ROWS = 10  # a share of fewer could be no row at all
# With many classes, most rows are soon sure of each. Their small Hessians need a weak penalty, and a limit on steps.
MANY_CLASSES = {
    "lambda_l2": 0.1,
    "min_sum_hessian_in_leaf": 0.02,
    "min_data_in_leaf": 10,
    "max_delta_step": 1.5,
}
MANY_CLASSES_RATE = 1.5  # times the usual one
SECONDS_PER_VALUE = 1.5e-9  # of one tree, for each row and column
SECONDS_PER_COLUMN = 4e-5


@dataclass(frozen=True)
class TreePart:
    """Its `parameters` are LightGBM's. Unless it `reads_combinations`, it has only each column's own encoding."""

    unit: ClassVar[str] = "round"

    name: str
    learning_rate: float
    parameters: Mapping[str, Any]
    reads_combinations: bool = True

    def fit(self, table: Table, keys: Keys, folds: list[int]) -> list[Member]:
        """See `Part.fit`."""
        boosters = []
        held_outs = []
        for fold in folds:
            columns = table.columns(keys.all if self.reads_combinations else keys.singles, fold)
            columns = table.numbers.without_codes(columns)
            parameters = self._parameters(table, len(columns)) | {"seed": (table.seed + fold) % (1 << 31)}
            examples = Examples(columns, table.truth, table.numbers.plain_categories)
            train, held_out = table.split(fold)
            boosters.append(Booster(table.objective, parameters, examples, (train, held_out)))
            held_outs.append(columns[:, held_out])

        best, grown = _grow_until_no_gain(boosters, parameters["learning_rate"])
        tree_seconds = len(columns) * (table.size * SECONDS_PER_VALUE + SECONDS_PER_COLUMN)
        work = grown * table.objective.outputs * tree_seconds
        members = []
        for fold, booster, held_out_columns in zip(folds, boosters, held_outs, strict=True):
            trees = booster.trees(best)
            members.append(Member(fold, trees, trees.sums(held_out_columns), best, work))
        return members

    def _parameters(self, table: Table, columns: int) -> dict[str, Any]:
        size = table.size * min(columns, USUAL_COLUMNS) * table.objective.outputs / USUAL_VALUES
        rate = self.learning_rate * max(size, 1) ** RATE_EXPONENT
        parameters = {**self.parameters, **wide_table_parameters(columns)}
        if table.size < MIN_BAGGED_ROWS:
            parameters["bagging_fraction"] = 1
        if table.objective.classes > 2:
            parameters |= MANY_CLASSES
            rate *= MANY_CLASSES_RATE
        return parameters | {"learning_rate": min(rate, MAX_RATE)}


def wide_table_parameters(columns: int) -> dict[str, Any]:
    """LightGBM's parameters that keep a tree cheap on so many `columns`."""
    if columns <= USUAL_COLUMNS:
        return {}
    return {"feature_fraction": sqrt(USUAL_COLUMNS / columns), "max_bin": FEW_BINS}


def _grow_until_no_gain(boosters: list[Booster], rate: float) -> tuple[int, int]:
    """Returns the number of rounds with the least held-out loss, and the number that were grown."""
    best = 0
    least_loss = np.inf
    for rounds in range(1, ceil(MAX_PROGRESS / rate) + 1):
        for booster in boosters:
            booster.grow()
        loss = sum(booster.held_out_loss() for booster in boosters)
        if loss < least_loss:
            least_loss = loss
            best = rounds
        if rounds - best > PATIENCE / rate:
            break
    return best, rounds
