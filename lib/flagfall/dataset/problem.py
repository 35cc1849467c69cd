"""What a model is given to fit: the training rows, measured and encoded."""

from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import ClassVar, Protocol, Self

import numpy as np

from flagfall.dataset import splits
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import BlockHandle, Matrix
from flagfall.dataset.statistics import block_moments, with_statistics
from flagfall.dataset.subsets import Subset
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.inputs.config import DataSettings
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.features import Schema


class CategoryReader(Protocol):
    """How a kind of model takes its categories."""

    by_codes: ClassVar[bool]

    def most_indicators(self, schema: Schema) -> int: ...


@dataclass(frozen=True)
class Problem:
    """The training rows, and all else that a model may know. The test rows are not in it."""

    rows: Subset
    matrix: Matrix
    schema: Schema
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
        scratch: Path | None = None,
    ) -> Self:
        dataset = rows.dataset
        moments = dataset.moments
        if rows.size < dataset.size:
            blocks = rows.matrix(Encoding.plain(np.zeros(1), np.ones(1)), engine, listener)
            # Making a block's moments costs as much as reading some dozens of its rows.
            cost = 10 + len(moments.mean) * (2 + 100 / dataset.manifest.capacity)
            moments = reduce(Moments.merge, blocks.map("split", block_moments, cost))
        schema = with_statistics(dataset.manifest.schema, moments, rows.size)
        schema.scale = data.scale
        schema.most_indicators = model.most_indicators(schema)
        if schema.classes:
            schema.targets[0].counts = rows.class_counts(engine).sum(0).tolist()
        encoding = replace(Encoding.of(schema), by_codes=model.by_codes)
        return cls(rows, rows.matrix(encoding, engine, listener, scratch), schema, moments, data, seed)

    def on(self, engine: Engine) -> Self:
        return replace(self, matrix=self.matrix.on(engine))

    def matrix_of(self, rows: Subset) -> Matrix:
        return rows.matrix(self.matrix.encoding, self.matrix.engine, self.matrix.listener)

    def hold_out(self, share: float) -> splits.Split:
        """The training rows, split as the test rows were split from them."""
        return splits.hold_out(self.rows, share, self.data, self.seed + 1, self.matrix.engine.host)

    def folds(self, count: int) -> list[splits.Split]:
        return splits.folds(self.rows, count, self.data, self.seed + 1, self.matrix.engine.host)

    def with_validation(self, share: float, wanted: bool) -> tuple[Matrix, list[BlockHandle], list[str]]:
        """The rows to train on, the blocks held out to decide when to stop, and the note that says so."""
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
        return f"{held.size:,} training rows, {splits.order_text(self.data)}, were held out to decide when to stop."
