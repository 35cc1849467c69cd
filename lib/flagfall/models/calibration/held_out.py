"""The rows that calibration learns from: training rows, each predicted by a model that was not fitted to it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset import splits
from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.dataset.subsets import Subset
from flagfall.errors import UserError
from flagfall.events import Notice
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.contract import HeldOut, Model, Settings
from flagfall.store.files import make_folder

FOLDS = 5
ORDERED_FOLDS = 3  # the latest. An earlier one is fitted on under half of the rows, and errs far more.
ENOUGH_ROWS = 10_000  # no further fold is fitted once this many are held out
ENOUGH_CLASS_ROWS = 1000  # and this many of each class
INNER_FOLDS = 4  # of the held-out rows, for the models of their errors


class HeldOutRows(NamedTuple):
    """What calibration needs of some held-out rows. The first axis of each array is the rows."""

    targets: Doubles  # (row, target)
    predictions: Array  # as `Model.predict` gives them
    weights: Doubles  # all above zero
    inputs: Doubles  # (row, column): the stored columns that were asked for
    folds: Array  # among `INNER_FOLDS`
    times: Doubles  # of `data.split_by`, or else zero

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """The rows of all `parts`, in order."""
        return cls._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.weights)


class Wanted(NamedTuple):
    """How much of the held-out rows to keep."""

    max_rows: int  # about, and of each class if there are classes. Above that they are sampled.
    columns: list[int]  # stored


@dataclass(frozen=True)
class _Sampler:
    """Takes a block's share of the held-out rows. It is sent to the workers."""

    shares: Doubles  # the chance that a row is kept: one for each class, or one for all rows
    columns: list[int]
    time_column: int | None
    seed: int

    @classmethod
    def of(cls, problem: Problem, wanted: Wanted, class_rows: Array) -> Self:
        """For held-out rows of `problem`, of which each class has about `class_rows`."""
        split_by = problem.data.split_by
        time_column = problem.schema.stored_names.index(split_by) if split_by else None
        shares = (wanted.max_rows / class_rows.clip(1)).clip(max=1)
        return cls(shares, wanted.columns, time_column, problem.seed)

    def predicted_by(self, model: Model, block: Block) -> list[HeldOutRows]:
        """The sample of `block`, as `model` predicts it. The list is empty if the sample is."""
        sample = block.take(self.draw(block))
        return [self.describe(sample, model.predict(sample))] if sample.size else []

    def draw(self, block: Block) -> Array:
        """The indices of the sampled rows of `block`."""
        # The last number keeps these draws apart from those of `Block.folds`.
        draws = np.random.default_rng([self.seed, block.index, 1]).random(block.size)
        return np.flatnonzero((draws < self._chances(block)) & (_weights(block) > 0))

    def describe(self, sample: Block, predictions: Array) -> HeldOutRows:
        """What calibration needs of the rows in `sample`, which have these `predictions`."""
        return HeldOutRows(
            targets=sample.targets(),
            predictions=predictions,
            weights=_weights(sample) / self._chances(sample),
            inputs=sample.stored(self.columns).T,
            folds=sample.folds(INNER_FOLDS, self.seed + 2),
            times=np.zeros(sample.size) if self.time_column is None else sample.stored(self.time_column),
        )

    def _chances(self, block: Block) -> Doubles:
        if len(self.shares) == 1:
            return self.shares
        return self.shares[block.targets()[:, 0].astype(int)]


def from_kind(held_out: HeldOut, problem: Problem, wanted: Wanted) -> HeldOutRows:
    """What is `wanted` of the rows that a kind has itself `held_out` of `problem`."""
    block = held_out.rows
    class_rows = np.array([block.size])
    if problem.schema.classes:
        class_rows = np.bincount(block.targets()[:, 0].astype(int), minlength=len(problem.schema.classes))
    sampler = _Sampler.of(problem, wanted, class_rows)
    kept = sampler.draw(block)
    return _with_folds(sampler.describe(block.take(kept), held_out.predictions[kept]), problem)


def cross_fit(settings: Settings, problem: Problem, wanted: Wanted) -> tuple[HeldOutRows, str]:
    """Fit the kind again without some folds, one at a time, and predict each of them.

    Args:
        settings: Of the kind.
        problem: The training rows.
        wanted: What to keep of the folds' rows.

    Returns:
        Those rows, and the note that says how they were held out.

    Raises:
        UserError: No rows can be held out, or the kind cannot be fitted without them.
    """
    folds = _choose_folds(problem)
    held_rows = sum(fold.size for _, fold in folds)
    sampler = _Sampler.of(problem, wanted, _class_shares(problem) * held_rows)
    parts = []
    for number, (rest, fold) in enumerate(folds, start=1):
        problem.matrix.listener(Notice(f"Fitting again to calibrate: fold {number} of {len(folds)}."))
        model, fold_problem = _fit_without_fold(settings, problem, rest, number)
        predict = partial(sampler.predicted_by, model)
        with model.running():
            by_block = fold_problem.matrix_of(fold).gather("calibrate", predict, model.nanoseconds_per_row())
        parts += [part for block_parts in by_block for part in block_parts]
    if not parts:
        raise UserError(
            "No training row with a weight can be held out to calibrate on. Give more rows, or leave out "
            "model.threshold and model.quantiles."
        )
    return _with_folds(HeldOutRows.joined(parts), problem), _cross_fit_note(problem, len(folds), held_rows)


def _choose_folds(problem: Problem) -> list[splits.Split]:
    """The fewest folds that hold enough rows: all on a small table, and one on a large."""
    folds = problem.folds(FOLDS)
    if not folds:
        raise UserError(
            f"The {problem.rows.size:,} training rows cannot be cut into folds to calibrate on. Give more "
            "rows, or more values of data.split_by or data.group_by."
        )
    if splits.is_ordered(problem.data):
        folds = folds[-ORDERED_FOLDS:]
    enough = max(ENOUGH_ROWS, ENOUGH_CLASS_ROWS / _class_shares(problem).min())
    while sum(fold.size for _, fold in folds[1:]) >= enough:
        folds = folds[1:]
    return folds


def _fit_without_fold(
    settings: Settings, problem: Problem, rest: Subset, number: int
) -> tuple[Model, Problem]:
    """The scaling and the imputed values come from the `rest` too."""
    matrix = problem.matrix
    fold_problem = Problem.of(rest, problem.data, settings, problem.seed, matrix.engine.host, matrix.listener)
    fold_problem = fold_problem.on(matrix.engine)
    if problem.work:
        # In the main fit's own folder, this fit would resume from that one's checkpoints.
        make_folder(problem.work)
        fold_problem = replace(fold_problem, work=problem.work / f"calibration-{number}")
    try:
        return settings.fit(fold_problem).model, fold_problem
    except UserError as error:
        raise UserError(
            f"Calibration fits the model again to {rest.size:,} of the training rows, which failed. {error}"
        ) from error


def _with_folds(rows: HeldOutRows, problem: Problem) -> HeldOutRows:
    """Ordered rows get periods as their folds. With random ones, a model would learn each period's errors."""
    if not splits.is_ordered(problem.data):
        return rows
    order = np.argsort(np.nan_to_num(rows.times, nan=-np.inf), kind="stable")
    return rows._replace(folds=order.argsort() * INNER_FOLDS // max(rows.size, 1))


def _class_shares(problem: Problem) -> Doubles:
    """Of the training rows. Rows without classes are all of one."""
    if not problem.schema.classes:
        return np.ones(1)
    return np.array(problem.schema.targets[0].counts) / problem.rows.size


def _weights(block: Block) -> Doubles:
    weights = block.row_weights()
    return np.ones(block.size) if weights is None else weights


def _cross_fit_note(problem: Problem, fits: int, held_rows: int) -> str:
    times = "once more" if fits == 1 else f"{fits} more times"
    order = splits.order_text(problem.data)
    return (
        f"To calibrate it, the model was fitted {times}, which held out {held_rows:,} training rows, {order}. "
        "That does not change the saved model."
    )
