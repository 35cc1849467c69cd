"""Measure a training as it goes: the points of its learning curves, and each epoch's figures."""

from copy import deepcopy
from math import isfinite
from typing import Any

import torch
from torch import nn

from flagfall.engine.gang.rank import Rank
from flagfall.errors import UserError
from flagfall.models.network.batches import BatchLoader
from flagfall.models.network.checkpoint import TrainingState
from flagfall.models.network.losses import Criterion, LossAccumulator, LossSums
from flagfall.models.network.plan import TrainingPlan
from flagfall.models.network.rendezvous import sum_over_ranks

CURVE_POINTS = 40  # a training of few epochs is also measured within them, to have about this many
MIN_STEPS_PER_POINT = 10
# The limits on values matter for wide rows, such as large images.
FIRST_POINT_ROWS = 8192
FIRST_POINT_VALUES = 1 << 23
EVALUATION_BATCH_ROWS = 1024
EVALUATION_BATCH_VALUES = 1 << 22


class Diverged(Exception):
    """The loss or a weight is NaN or infinite."""


class LearningCurves:
    """Records the history and the best epoch in `state`.

    It adds up the ranks' figures, so all ranks must make the same calls. A method that measures raises
    `Diverged` if the loss is not finite. `validation` loads the held-out rows, if there are any. `recent`
    holds a checkpoint's sums since the history's last point.

    Attributes:
        accumulator: Where the trainer adds this rank's batches. It is replaced at each point.
    """

    def __init__(
        self,
        rank: Rank,
        plan: TrainingPlan,
        module: nn.Module,
        criterion: Criterion,
        validation: BatchLoader | None,
        state: TrainingState,
        recent: LossSums,
    ) -> None:
        self._rank = rank
        self._plan = plan
        self._module = module
        self._criterion = criterion
        self._state = state
        self._has_classes = bool(plan.architecture.schema.classes)
        self._epoch_rows = plan.rows
        max_points_per_epoch = self._epoch_rows // (MIN_STEPS_PER_POINT * plan.batch_size)
        self._points_per_epoch = max(1, min(CURVE_POINTS // plan.epochs, max_points_per_epoch))
        self._validation = validation
        # `recent` is already summed over the ranks, so only one of them may start from it.
        self.accumulator = LossAccumulator(self._has_classes, recent if rank.index == 0 else None)

    def add_first_point(self, loader: BatchLoader) -> None:
        """Measure the untrained module on a sample of the training rows, which `loader` holds."""
        rows = min(FIRST_POINT_ROWS, FIRST_POINT_VALUES // self._plan.architecture.width)
        self._add_point(self._evaluate(loader, rows))

    def after_step(self, step_rows: int) -> None:
        """Add a point if one became due in a step of `step_rows` rows. One always does as an epoch ends."""
        state = self._state
        if self._points_due(state.rows) == self._points_due(state.rows - step_rows):
            return
        recent = self.recent_sums()
        self.accumulator = LossAccumulator(self._has_classes)
        state.epoch_totals = state.epoch_totals.plus(recent)
        self._add_point(recent)

    def end_epoch(self) -> dict[str, Any]:
        """Start a new epoch's sums, and return the last point with the whole epoch's training figures."""
        state = self._state
        figures: dict[str, Any] = {name: values[-1] for name, values in state.history.items()}
        figures.update(self._means("train", state.epoch_totals))
        figures["epoch"] = state.rows // self._epoch_rows
        state.epoch_totals = LossSums()
        return figures

    def recent_sums(self) -> LossSums:
        """The sums over all ranks' training rows since the last point."""
        return self._sum_over_ranks(self.accumulator)

    def _points_due(self, rows: int) -> int:
        return rows * self._points_per_epoch // self._epoch_rows

    def _add_point(self, train_sums: LossSums) -> None:
        state = self._state
        epoch, rows_into_epoch = divmod(state.rows, self._epoch_rows)
        point: dict[str, Any] = {"epoch": state.rows / self._epoch_rows}
        point.update(self._means("train", train_sums))
        if self._validation and rows_into_epoch:
            # Validation runs only between epochs. The gaps keep all the curves one length.
            for name in self._means("validation", train_sums):
                point[name] = None
        elif self._validation:
            validation_sums = self._evaluate(self._validation, self._validation.size)
            if not validation_sums.rows:
                raise UserError(
                    "Every row that was held out to decide when to stop has the weight 0. "
                    "Drop such rows with a keep rule, or unset model.patience."
                )
            point.update(self._means("validation", validation_sums))
            self._keep_if_best(epoch, point["validation loss"])
        for name, value in point.items():
            state.history.setdefault(name, []).append(value)

    def _keep_if_best(self, epoch: int, validation_loss: float) -> None:
        state = self._state
        if validation_loss < state.best_loss:
            state.best_loss = validation_loss
            state.best_epoch = epoch
            state.best_weights = deepcopy(self._module.state_dict())

    def _evaluate(self, loader: BatchLoader, enough_rows: int) -> LossSums:
        """The sums in evaluation mode, over batches until there are enough rows."""
        plan = self._plan
        affordable_rows = max(EVALUATION_BATCH_VALUES // plan.architecture.width, plan.batch_size)
        batch_size = min(EVALUATION_BATCH_ROWS, affordable_rows)
        accumulator = LossAccumulator(self._has_classes)
        rows_seen = 0
        self._module.eval()
        with torch.no_grad():
            for batch in loader.batches(epoch=0, batch_size=batch_size):
                self._criterion.loss(self._module, batch, accumulator)
                rows_seen += batch.global_size
                if rows_seen >= enough_rows:
                    break
        self._module.train()
        return self._sum_over_ranks(accumulator)

    def _sum_over_ranks(self, accumulator: LossAccumulator) -> LossSums:
        sums = LossSums(*sum_over_ranks(self._rank, accumulator.sums()))
        if not isfinite(sums.loss):
            raise Diverged
        return sums

    def _means(self, split: str, sums: LossSums) -> dict[str, float]:
        rows = sums.rows or 1  # a few batches may have only rows of weight 0
        means = {f"{split} loss": sums.loss / rows}
        if self._has_classes:
            means[f"{split} accuracy"] = sums.correct / rows
        return means
