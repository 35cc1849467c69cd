"""Decide when boosting stops, for a job that does not say how many rounds it wants."""

from typing import NamedTuple

import numpy as np

from flagfall.dataset.problem import Problem
from flagfall.dataset.splits import Split, is_ordered, order_text

MAX_ROUNDS = 200
PATIENCE = 20
FOLDS = 5
MAX_ROWS_FOR_FOLDS = 10_000  # with more, one held-out part is steady enough
MAX_WORK_FOR_FOLDS = 1_000_000  # stored values times trees in a round: beyond it, the folds take too long
MAX_ROWS_REFITTED = 200_000  # with more, the held-out rows are not worth a second fit
ENOUGH_ROWS, ENOUGH_SHARE = 10_000, 0.02  # no more than the greater of them is held out


class Stopping(NamedTuple):
    splits: list[Split]  # none if the rows cannot be split
    refit: bool  # whether the rounds that the splits choose are then run on all training rows


def plan_stopping(problem: Problem, validation_fraction: float) -> Stopping:
    schema = problem.schema
    rows = problem.rows.size
    trees_per_round = len(schema.classes) if len(schema.classes) > 2 else len(schema.targets)
    work = rows * len(schema.stored_names) * trees_per_round
    if rows <= MAX_ROWS_FOR_FOLDS and work <= MAX_WORK_FOR_FOLDS:
        return Stopping(problem.folds(FOLDS), refit=True)
    rest, held = problem.hold_out(min(validation_fraction, max(ENOUGH_ROWS / rows, ENOUGH_SHARE)))
    if not (rest.size and held.size):
        return Stopping([], refit=True)
    # The last rows of ordered data are the most like the rows to come, so the model must see them.
    return Stopping([(rest, held)], refit=rows <= MAX_ROWS_REFITTED or is_ordered(problem.data))


def best_round(history: dict[str, list[float]]) -> int:
    return int(history["round"][np.argmin(history["validation loss"])])


def refit_note(problem: Problem, stopping: Stopping, rounds: int) -> str:
    if not stopping.splits:
        return f"No training rows could be held out to decide when to stop, so all {rounds} rounds were run."
    if len(stopping.splits) > 1:
        judge = f"{len(stopping.splits)} folds of the training rows"
    else:
        [(_, held)] = stopping.splits
        judge = f"{held.size:,} held-out training rows, {order_text(problem.data)}"
    if not rounds:
        return f"No round of boosting did clearly better than the baseline on {judge}, so the model has no trees."
    return f"The number of rounds, {rounds}, was chosen on {judge}. The model was then fitted on all training rows."
