"""Choose the number of rounds for a small table by cross-validation, on one rank."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xgboost

from flagfall.engine.gang.rank import Rank
from flagfall.events import Advanced, PassStarted
from flagfall.models.boosting.curves import measure
from flagfall.models.boosting.gpus import training_on
from flagfall.models.boosting.matrices import BlockIterator, feature_types
from flagfall.models.boosting.parameters import booster_parameters
from flagfall.models.boosting.plan import BoostingPlan
from flagfall.models.boosting.ranks import with_useful_threads
from flagfall.models.boosting.storage import MatrixStorage


class _FoldBooster(NamedTuple):
    """A fold's booster, with the rows that it trains on and those that it is measured on."""

    booster: xgboost.Booster
    train: xgboost.DMatrix
    validation: xgboost.DMatrix

    @property
    def validation_weight(self) -> float:
        weights = self.validation.get_weight()
        return float(weights.sum()) if len(weights) else self.validation.num_row()

    def validation_loss(self, rounds_done: int) -> float:
        return measure(self.booster, {"validation": self.validation}, rounds_done)["validation loss"]


def cross_validate(rank: Rank, folds: list[BoostingPlan]) -> int:
    """Boost the `folds` side by side, in the memory of `rank`.

    Returns:
        The number of rounds with the least loss over all folds, or 0 if that is not clearly below the baseline's.
    """
    rank = with_useful_threads(rank, folds[0])
    with training_on(rank.gpu) as cupy:
        mean_losses, fold_losses = _validation_curves(rank, folds, cupy)
    best = int(np.argmin(mean_losses))
    # Among many rounds, some beat the baseline by chance. A gain must exceed its standard error to count.
    gains = np.subtract(fold_losses[0], fold_losses[best])
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    if mean_losses[0] - mean_losses[best] > standard_error:
        return best
    return 0


def _validation_curves(
    rank: Rank, folds: list[BoostingPlan], cupy: Any
) -> tuple[list[float], list[list[float]]]:
    """After 0, 1, 2... rounds: the loss over all held-out rows, and each fold's own loss."""
    max_rounds = folds[0].rounds
    patience = folds[0].patience
    types = feature_types(folds[0].schema)
    boosters = [_start_fold(rank, plan, types, cupy) for plan in folds]
    fold_sizes = [fold.validation_weight for fold in boosters]
    rows_per_round = sum(plan.rows for plan in folds)
    mean_losses: list[float] = []
    fold_losses: list[list[float]] = []
    rank.report(PassStarted("fit", max_rounds * rows_per_round, f"{len(folds)} folds"))
    for rounds_done in range(max_rounds + 1):
        losses = [fold.validation_loss(rounds_done) for fold in boosters]
        fold_losses.append(losses)
        mean_losses.append(float(np.average(losses, weights=fold_sizes)))
        rounds_since_best = rounds_done - np.argmin(mean_losses)
        if rounds_done == max_rounds or rounds_since_best == patience:
            break
        for fold in boosters:
            fold.booster.update(fold.train, rounds_done)
        rank.report(Advanced(rows_per_round))
    return mean_losses, fold_losses


def _start_fold(rank: Rank, plan: BoostingPlan, types: list[str], cupy: Any) -> _FoldBooster:
    in_memory = partial(
        BlockIterator, types=types, cupy=cupy, storage=MatrixStorage(), mean_weight=plan.mean_weight
    )
    train = in_memory(plan.blocks).binned(rank.threads)
    validation = in_memory(plan.validation).binned(rank.threads, train)
    booster = xgboost.Booster(booster_parameters(rank, plan), [train, validation])
    return _FoldBooster(booster, train, validation)
