"""Split a dataset, and measure its training rows."""

from dataclasses import dataclass, replace
from functools import reduce
from math import ceil
from pathlib import Path
from typing import Self

import numpy as np

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.features.dataset import Dataset
from flagfall.features.encoding import Encoding
from flagfall.features.matrix import Block, BlockHandle, Matrix
from flagfall.features.schema import Schema
from flagfall.features.settings import DataSettings
from flagfall.features.statistics import block_moments, with_statistics
from flagfall.features.subsets import Subset
from flagfall.kernels.arrays import Array
from flagfall.kernels.moments import Moments

QUANTILE_ROWS = 500_000


@dataclass(frozen=True)
class Problem:
    """The training rows, and all else that a model may know. The test rows are not in it."""

    rows: Subset
    matrix: Matrix
    schema: Schema
    seed: int = 0
    work: Path | None = None  # a folder that outlives a killed run, for checkpoints

    @classmethod
    def of(
        cls,
        rows: Subset,
        data: DataSettings,
        seed: int,
        engine: Engine,
        listener: Listener = ignore,
        scratch: Path | None = None,
        by_codes: bool = False,
    ) -> Self:
        dataset = rows.dataset
        moments = dataset.moments
        if rows.size < dataset.size:
            blocks = rows.matrix(_no_encoding(), engine, listener)
            moments = reduce(Moments.merge, blocks.map("split", block_moments, 10 + 2 * len(moments.mean)))
        schema = with_statistics(dataset.manifest.schema, moments, rows.size)
        schema.scale = data.scale
        if schema.classes:
            schema.targets[0].counts = rows.class_counts(engine).sum(0).tolist()
        encoding = replace(Encoding.of(schema), by_codes=by_codes)
        return cls(rows, rows.matrix(encoding, engine, listener, scratch), schema, seed)

    def matrix_of(self, rows: Subset) -> Matrix:
        return rows.matrix(self.matrix.encoding, self.matrix.engine, self.matrix.listener)

    def with_validation(self, share: float, wanted: bool) -> tuple[Matrix, list[BlockHandle], list[str]]:
        """The rows to train on, the blocks held out to decide when to stop, and the note that says so."""
        if not wanted:
            return self.matrix, [], []
        rest, held = self.rows.hold_out(share, self.seed + 1, self.matrix.engine)
        if not rest.size:
            raise UserError(
                f"{self.rows.size} training rows are too few to stop early on. Unset model.patience."
            )
        note = f"{held.size:,} training rows were held out to decide when to stop."
        return self.matrix_of(rest), list(self.matrix_of(held).blocks), [note]


def split_rows(dataset: Dataset, data: DataSettings, seed: int, engine: Engine) -> tuple[Subset, Subset]:
    """The training and the test rows."""
    manifest, everything = dataset.manifest, Subset.whole(dataset)
    if data.test_input:
        train, test = everything.cut(
            dataset.rows[: sum(manifest.portion_blocks[: manifest.training_portions])].sum()
        )
    elif not (data.target and data.test_fraction):
        return everything.cut(dataset.size)
    elif data.split_by:
        column = manifest.schema.stored_names.index(data.split_by)
        values = sample_rows(everything.matrix(_no_encoding(), engine), QUANTILE_ROWS, 0).stored(column)
        limit = (
            np.nanquantile(values, 1 - data.test_fraction, method="higher")
            if dataset.present(data.split_by)
            else np.inf
        )
        # Halfway to the value before, so that rounding cannot part equal values.
        train, test = everything.cut_at(
            column,
            (limit + values[values < limit - 1e-6 * np.nanstd(values)].max(initial=-np.inf)) / 2,
            engine,
        )
    elif data.shuffle:
        train, test = everything.hold_out(data.test_fraction, seed, engine)
    else:
        train, test = everything.cut(dataset.size - ceil(dataset.size * data.test_fraction - 1e-9))
    if train.size < 2 or not test.size:
        raise UserError(
            f"The split leaves {train.size:,} rows to train on and {test.size:,} to test on. "
            "Give more rows, or change data.test_fraction, data.split_by or data.test_input."
        )
    return train, test


def sample_rows(matrix: Matrix, size: int, seed: int) -> Block:
    """At most `size` rows as one block, each block giving its share at random."""
    shares = np.diff(
        np.cumsum([0, *(block.size for block in matrix.blocks)]) * min(size, matrix.size) // matrix.size
    )
    parts = list(matrix.map("sample", _Sampler(shares.tolist(), seed), 10))
    values = np.hstack(parts)
    return Block(0, values.shape[1], values, np.zeros(len(values)), matrix.encoding)


@dataclass(frozen=True)
class _Sampler:
    shares: list[int]
    seed: int

    def __call__(self, block: Block) -> Array:
        rng = np.random.default_rng([self.seed, block.index])
        rows = np.sort(rng.choice(block.size, self.shares[block.index], replace=False, shuffle=False))
        return block.values[:, rows] + block.offsets[:, None]


def _no_encoding() -> Encoding:
    return Encoding.plain(np.zeros(1), np.ones(1))
