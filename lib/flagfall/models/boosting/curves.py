"""Measure a booster as it trains, for its learning curves and for early stopping."""

from math import ceil, isfinite

import xgboost

from flagfall.errors import UserError
from flagfall.models.boosting.plan import BoostingPlan, History
from flagfall.models.boosting.stopping import MAX_ROWS_REFITTED

CURVE_POINTS = 40
MANY_ROWS = 1_000_000
SPARSE_INTERVAL = 5  # rounds between measurements on many rows


def measurement_interval(plan: BoostingPlan) -> int:
    """The rounds between measurements in `plan`. Each is a pass over the rows, so a large fit takes few."""
    if plan.measure_every_round:
        return 1
    if plan.patience:
        return SPARSE_INTERVAL if plan.rows > MAX_ROWS_REFITTED else 1
    min_interval = SPARSE_INTERVAL if plan.rows > MANY_ROWS else 1
    return max(ceil(plan.rounds / CURVE_POINTS), min_interval)


def record(
    history: History, booster: xgboost.Booster, matrices: dict[str, xgboost.DMatrix], rounds_done: int
) -> None:
    """Add to `history` what `measure` gives for `booster` on `matrices` after `rounds_done` rounds."""
    history.setdefault("round", []).append(rounds_done)
    for name, value in measure(booster, matrices, rounds_done).items():
        history.setdefault(name, []).append(value)


def measure(
    booster: xgboost.Booster, matrices: dict[str, xgboost.DMatrix], rounds_done: int
) -> dict[str, float]:
    """Evaluate `booster`, which has run `rounds_done` rounds, on each of the named `matrices`.

    Returns:
        Each matrix's loss, and for classes its accuracy, under keys such as "train loss".

    Raises:
        UserError: A loss is NaN or infinite.
    """
    # XGBoost answers in text: "[3] train-logloss:0.41 train-error:0.2".
    text = booster.eval_set([(matrix, name) for name, matrix in matrices.items()], rounds_done)
    figures = {}
    for entry in text.split()[1:]:
        label, _, number = entry.partition(":")
        name, _, metric = label.partition("-")
        value = float(number)
        if not isfinite(value):
            raise UserError(
                f"The loss became NaN or infinite by round {rounds_done}. "
                "Lower model.learning_rate, or drop wild rows."
            )
        if metric.endswith("error"):
            figures[f"{name} accuracy"] = 1 - value
        else:
            figures[f"{name} loss"] = value
    return figures
