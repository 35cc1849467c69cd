"""What a model is given to fit: the training rows, measured and encoded."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Protocol, Self

import numpy as np

from flagfall.dataset import splits
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.groups import GroupPartition
from flagfall.dataset.matrix import BlockHandle, Matrix
from flagfall.dataset.statistics import block_moments, with_statistics
from flagfall.dataset.subsets import Subset
from flagfall.dataset.weights import WeightSums
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.inputs.config import DataSettings
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.features import Schema
from flagfall.store.caches import Cache


class CategoryReader(Protocol):
    """How a kind of model takes its categories. Every kind's `Settings` is one."""

    by_codes: ClassVar[bool]

    def max_indicators(self, schema: Schema) -> int:
        """How many levels of each of `schema`'s category columns get an indicator."""

    def class_weights(self, schema: Schema) -> tuple[float, ...]:
        """The weight of each of `schema`'s classes in the fit, or none if they count alike."""


@dataclass(frozen=True)
class Problem:
    """The training rows, and all else that a model may know. The test rows are not in it."""

    rows: Subset
    matrix: Matrix  # the same rows, encoded
    schema: Schema  # with their statistics
    moments: Moments  # of the training rows' stored columns
    data: DataSettings
    seed: int = 0
    work: Path | None = None  # a folder that outlives a killed run, for checkpoints

    @classmethod
    def of(
        cls,
        rows: Subset,
        data: DataSettings,
        model: CategoryReader,
        seed: int,
        engine: Engine,
        listener: Listener = ignore,
        scratch: Cache | None = None,
    ) -> Self:
        """Measure the training rows, and choose their encoding.

        Args:
            rows: The training rows. Unless they are the whole dataset, measuring them takes a pass.
            data: The job's `[data]` table.
            model: The settings of the kind that will be fitted.
            seed: The job's.
            engine: Where passes run.
            listener: Hears of their progress.
            scratch: Where blocks can keep arrays from one pass to the next.

        Returns:
            The problem, with no `work` folder.
        """
        moments = _measure(rows, engine, listener)
        schema = with_statistics(rows.dataset.manifest.schema, moments, rows.size)
        schema.scale = data.scale
        schema.max_indicators = model.max_indicators(schema)
        if schema.classes:
            schema.targets[0].counts = rows.class_counts(engine).sum(0).tolist()
        if schema.weight_column is not None:
            _weigh_targets(schema, rows.matrix(Encoding.of(schema), engine, listener))
        encoding = replace(
            Encoding.of(schema), by_codes=model.by_codes, class_weights=model.class_weights(schema)
        )
        matrix = rows.matrix(encoding, engine, listener, scratch)
        return cls(rows, matrix, schema, moments, data, seed)

    def on(self, engine: Engine) -> Self:
        """The same problem, with passes that run on `engine`."""
        return replace(self, matrix=self.matrix.on(engine))

    def matrix_of(self, rows: Subset) -> Matrix:
        """Other `rows`, encoded as the training rows are."""
        return rows.matrix(self.matrix.encoding, self.matrix.engine, self.matrix.listener)

    def hold_out(self, share: float) -> splits.Split:
        """Hold out a `share` of the training rows, in the way that the test rows were held out."""
        return splits.hold_out(self.rows, share, self.data, self.seed + 1, self.matrix.engine.host)

    def folds(self, count: int) -> list[splits.Split]:
        """At most `count` folds of the training rows. See `splits.folds`."""
        return splits.folds(self.rows, count, self.data, self.seed + 1, self.matrix.engine.host)

    def group_folds(self, count: int) -> GroupPartition | None:
        """The groups of the training rows in at most `count` folds of like sizes, or None if there are no groups."""
        if not self.data.group_by:
            return None
        return GroupPartition.folds(self.rows, count, self.seed + 1, self.matrix.engine.host)

    def with_validation(self, share: float, wanted: bool) -> tuple[Matrix, list[BlockHandle], list[str]]:
        """Hold out rows for early stopping.

        Args:
            share: Of the training rows.
            wanted: If false, none are held out.

        Returns:
            The rows to train on, the blocks held out, and the notes that say so.

        Raises:
            UserError: Either part would be empty.
        """
        if not wanted:
            return self.matrix, [], []
        rest, held = self.hold_out(share)
        if not (rest.size and held.size):
            raise UserError(
                f"{self.rows.size:,} training rows are too few to stop early on: {held.size:,} would be held "
                f"out, {splits.order_text(self.data)}. Unset model.patience."
            )
        return self.matrix_of(rest), list(self.matrix_of(held).blocks), [self.held_out_note(held)]

    def held_out_note(self, held: Subset) -> str:
        """The note that tells the user which rows were `held` out for early stopping."""
        order = splits.order_text(self.data)
        return f"{held.size:,} training rows, {order}, were held out to decide when to stop."


def _weigh_targets(schema: Schema, matrix: Matrix) -> None:
    """Put the rows' weights into the targets' statistics, from which a baseline predicts."""
    sums = WeightSums.of(matrix, len(schema.classes))
    if not sums.total:
        raise UserError(
            f"The weight {schema.weight!r} is 0 in every training row. Give more rows a weight, or change the split."
        )
    if schema.classes:
        schema.targets[0].weighted_counts = sums.targets.tolist()
        return
    for target, weighted_sum in zip(schema.targets, sums.targets.tolist(), strict=True):
        target.mean = weighted_sum / sums.total


def _measure(rows: Subset, engine: Engine, listener: Listener) -> Moments:
    """The moments of the rows' stored columns."""
    dataset = rows.dataset
    if rows.size == dataset.size:
        return dataset.moments
    # The pass reads only stored values, so any encoding that needs no windows will do.
    matrix = rows.matrix(Encoding.plain(np.zeros(1), np.ones(1)), engine, listener)
    # Making a block's moments costs as much as reading some dozens of its rows.
    nanoseconds_per_row = 10 + len(dataset.moments.mean) * (2 + 100 / dataset.manifest.capacity)
    return matrix.reduce("split", block_moments, Moments.merge, nanoseconds_per_row)
