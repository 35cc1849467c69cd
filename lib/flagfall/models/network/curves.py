"""Measure a training as it goes: the points of its learning curves, and each epoch's figures."""

from copy import deepcopy
from math import isfinite
from typing import Any

import torch
from torch import nn

from flagfall.engine.gang.rank import Rank
from flagfall.models.network.batches import Batches
from flagfall.models.network.checkpoint import Progress
from flagfall.models.network.estimator import Training
from flagfall.models.network.losses import Objective, Tally, Totals
from flagfall.models.network.rendezvous import sum_over_ranks

CURVE_POINTS = 40  # at least, so short trainings are also measured within an epoch
FIRST_POINT_ROWS, MEASURE_ROWS = 8192, 1024
FIRST_POINT_VALUES, MEASURE_VALUES = 1 << 23, 1 << 22  # wide rows, such as large images, are fewer


class Diverged(Exception):
    """The loss or a weight is NaN or infinite."""


class Curves:
    """It adds the ranks' figures up, so all ranks must make the same calls."""

    def __init__(
        self,
        rank: Rank,
        training: Training,
        module: nn.Module,
        objective: Objective,
        progress: Progress,
        recent: Totals,
    ) -> None:
        self.rank = rank
        self.training = training
        self.module = module
        self.objective = objective
        self.progress = progress
        self.has_classes = bool(training.schema.classes)
        self.epoch_rows = sum(block.size for block in training.blocks)
        most_points = self.epoch_rows // (10 * training.batch_size)
        self.points_per_epoch = max(1, min(CURVE_POINTS // training.epochs, most_points))
        self.validation = None
        if training.validation:
            self.validation = Batches(training.validation, training.schema, training.width, rank)
        # Of this rank's rows since the last point. A checkpoint has those of all ranks.
        self.tally = Tally(self.has_classes, recent if rank.index == 0 else None)

    def add_first_point(self, batches: Batches) -> None:
        rows = min(FIRST_POINT_ROWS, FIRST_POINT_VALUES // self.training.width)
        self._record(self._measure(batches, rows))

    def after_step(self, step_rows: int) -> None:
        """Add a point if one is due. One always is at the end of an epoch."""
        rows = self.progress.rows
        points_before = (rows - step_rows) * self.points_per_epoch // self.epoch_rows
        if rows * self.points_per_epoch // self.epoch_rows == points_before:
            return
        recent = self.recent()
        self.tally = Tally(self.has_classes)
        self.progress.epoch_totals = self.progress.epoch_totals.plus(recent)
        self._record(recent)

    def end_epoch(self) -> dict[str, Any]:
        """The last point, but with the training figures of the whole epoch."""
        progress = self.progress
        figures: dict[str, Any] = {name: values[-1] for name, values in progress.history.items()}
        figures |= self._means("train", progress.epoch_totals)
        figures["epoch"] = progress.rows // self.epoch_rows
        progress.epoch_totals = Totals()
        return figures

    def recent(self) -> Totals:
        """Of all ranks' training rows since the last point."""
        return self._of_all_ranks(self.tally)

    def _record(self, recent: Totals) -> None:
        """The training rows since the last point, and after an epoch the held-out rows."""
        progress = self.progress
        epoch, within = divmod(progress.rows, self.epoch_rows)
        point = {"epoch": progress.rows / self.epoch_rows} | self._means("train", recent)
        if self.validation and within:
            point |= dict.fromkeys(self._means("validation", recent))
        elif self.validation:
            point |= self._means("validation", self._measure(self.validation, self.validation.size))
            if point["validation loss"] < progress.best_loss:
                progress.best_loss = point["validation loss"]
                progress.best_epoch = epoch
                progress.best_weights = deepcopy(self.module.state_dict())
        for name, value in point.items():
            progress.history.setdefault(name, []).append(value)

    def _measure(self, batches: Batches, most_rows: int) -> Totals:
        tally = Tally(self.has_classes)
        affordable = max(MEASURE_VALUES // self.training.width, self.training.batch_size)
        seen = 0
        self.module.eval()
        with torch.no_grad():
            for batch in batches.epoch((self.training.seed, 0), min(MEASURE_ROWS, affordable)):
                self.objective.loss(self.module, batch, tally)
                seen += batch.size
                if seen >= most_rows:
                    break
        self.module.train()
        return self._of_all_ranks(tally)

    def _of_all_ranks(self, tally: Tally) -> Totals:
        totals = Totals(*sum_over_ranks(self.rank, tally.totals()))
        if not isfinite(totals.loss):
            raise Diverged
        return totals

    def _means(self, part: str, totals: Totals) -> dict[str, Any]:
        means = {f"{part} loss": totals.loss / totals.rows}
        if self.has_classes:
            means[f"{part} accuracy"] = totals.right / totals.rows
        return means
