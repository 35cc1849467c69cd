"""Grow trees with LightGBM. A fitted model holds them as a `TreeEnsemble`, and needs no LightGBM."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from flagfall.errors import UserError, first_line
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.auto.objective import Objective, Truth
from flagfall.models.trees.ensemble import TreeEnsemble
from flagfall.models.trees.from_lightgbm import from_lightgbm

FIXED_PARAMETERS = {
    "verbose": -1,
    "boost_from_average": False,  # each row comes with its starting score
    "deterministic": True,  # with the next, the trees do not depend on the number of threads
    "force_col_wise": True,
    "min_data_in_bin": 1,
    "min_data_per_group": 10,  # of a category's levels. The default of 100 suits only large tables.
    "num_threads": 1,
}


class Examples(NamedTuple):
    """Rows to grow trees on."""

    columns: Floats  # (column, row)
    truth: Truth
    categories: Sequence[int] = ()  # the columns whose levels are split into sets, and not at a threshold
    scores: Doubles | None = None  # that earlier trees give them


class Booster:
    """LightGBM's boosters for one objective: one for classes, or one for each target of a regression.

    Args:
        objective: What is fitted.
        parameters: LightGBM's own.
        examples: The rows.
        split: The indices of the rows to learn from, and of those that `held_out_loss` measures. By default the
            trees learn from all.
    """

    def __init__(
        self,
        objective: Objective,
        parameters: Mapping[str, Any],
        examples: Examples,
        split: tuple[Array, Array] | None = None,
    ) -> None:
        lightgbm = _import_lightgbm()
        self._objective = objective
        self._boosters = []
        parameters = {**FIXED_PARAMETERS, **_objective_parameters(objective), **parameters}
        for target in range(len(examples.truth.labels)):
            # The bins come from all rows, so that the trees of all folds share their cuts, which predict faster.
            dataset = lightgbm.Dataset(**self._fields(examples, target), params=parameters).construct()
            booster = lightgbm.Booster(parameters, dataset.subset(split[0]) if split else dataset)
            if split:
                booster.add_valid(dataset.subset(split[1]), "held out")
            self._boosters.append(booster)

    def grow(self) -> None:
        """Add one round: a tree for each output."""
        for booster in self._boosters:
            booster.update()

    def held_out_loss(self) -> float:
        """The `Objective.loss` of all rounds so far."""
        return sum(booster.eval_valid()[0][2] for booster in self._boosters) / len(self._boosters)

    def trees(self, rounds: int = 0) -> TreeEnsemble:
        """The trees of the first `rounds`, or of all."""
        ensembles = [from_lightgbm(booster, rounds) for booster in self._boosters]
        return ensembles[0] if len(ensembles) == 1 else TreeEnsemble.stacked(ensembles)

    def column_gains(self) -> Doubles:
        """How much the splits on each column have lowered the training loss."""
        return np.sum([booster.feature_importance("gain") for booster in self._boosters], axis=0)

    def _fields(self, examples: Examples, target: int) -> dict[str, Any]:
        labels, weights = examples.truth
        scores = (
            np.zeros((self._objective.outputs, len(weights))) if examples.scores is None else examples.scores
        )
        scores = scores + self._objective.base[:, None]
        return {
            "data": examples.columns.T,
            "categorical_feature": list(examples.categories),
            "label": labels[target],
            "weight": weights if np.ptp(weights) else None,
            "init_score": scores.ravel() if self._objective.classes else scores[target],
        }


def _objective_parameters(objective: Objective) -> dict[str, Any]:
    if not objective.classes:
        return {"objective": "regression"}
    if objective.classes == 2:
        return {"objective": "binary"}
    return {"objective": "multiclass", "num_class": objective.classes}


def _import_lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise UserError(
            f"LightGBM cannot be loaded: {first_line(error)}. It needs the system's OpenMP library: install "
            "libgomp1 on Debian or Ubuntu, or libomp with Homebrew on macOS."
        ) from error
    return lightgbm
