"""Decide when boosting stops, for a job that does not say how many rounds it wants."""

from typing import NamedTuple

import numpy as np

from flagfall.dataset.problem import Problem
from flagfall.dataset.splits import Split, is_ordered, order_text
from flagfall.models.boosting.plan import History, trees_per_round

MAX_ROUNDS = 200
PATIENCE = 20
FOLDS = 5
MAX_ROWS_FOR_FOLDS = 10_000  # with more, one held-out part is steady enough
MAX_WORK_FOR_FOLDS = 1_000_000  # stored values times trees in a round: beyond it, the folds take too long
MAX_ROWS_REFITTED = 200_000  # with more, the held-out rows are not worth a second fit
# No more than the greater of these is held out.
ENOUGH_VALIDATION_ROWS = 10_000
ENOUGH_VALIDATION_FRACTION = 0.02


class StoppingPlan(NamedTuple):
    """How the number of rounds is chosen."""

    splits: list[Split]  # the folds, or one hold-out split, or none if the rows cannot be split
    refit: bool  # whether the rounds that the splits choose are then run on all training rows


def plan_stopping(problem: Problem, validation_fraction: float) -> StoppingPlan:
    """Cross-validate a small `problem`, and hold out at most `validation_fraction` of a larger one."""
    rows = problem.rows.size
    work = rows * len(problem.schema.stored_names) * trees_per_round(problem.schema)
    if rows <= MAX_ROWS_FOR_FOLDS and work <= MAX_WORK_FOR_FOLDS:
        return StoppingPlan(problem.folds(FOLDS), refit=True)
    enough_fraction = max(ENOUGH_VALIDATION_ROWS / rows, ENOUGH_VALIDATION_FRACTION)
    train, held_out = problem.hold_out(min(validation_fraction, enough_fraction))
    if not (train.size and held_out.size):
        return StoppingPlan([], refit=True)
    # The last rows of ordered data are the most like the rows to come, so the model must see them.
    refit = rows <= MAX_ROWS_REFITTED or is_ordered(problem.data)
    return StoppingPlan([(train, held_out)], refit)


def best_round(history: History) -> int:
    """The measured round of `history` with the least validation loss."""
    return int(history["round"][np.argmin(history["validation loss"])])


def refit_note(problem: Problem, stopping: StoppingPlan, rounds: int) -> str:
    """The note that says how `stopping` chose `rounds` rounds for `problem`."""
    if not stopping.splits:
        return f"No training rows could be held out to decide when to stop, so all {rounds} rounds were run."
    if len(stopping.splits) > 1:
        chosen_on = f"{len(stopping.splits)} folds of the training rows"
    else:
        [(_, held_out)] = stopping.splits
        chosen_on = f"{held_out.size:,} held-out training rows, {order_text(problem.data)}"
    if not rounds:
        return (
            f"No round of boosting did clearly better than the baseline on {chosen_on}, "
            "so the model has no trees."
        )
    return (
        f"The number of rounds, {rounds}, was chosen on {chosen_on}. "
        "The model was then fitted on all training rows."
    )
