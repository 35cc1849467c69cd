"""A series of samples that share no row until every row has been in one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.samples import in_own_units, joined_block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.encoders.folds import Folds
from flagfall.schema.features import Schema

MAX_RATE = 0.75  # so that samples differ even if they could hold every row
MAX_VALUES_AT_ONCE = 1 << 24
NANOSECONDS_PER_ROW = 40


class Sample(NamedTuple):
    """One of the series."""

    block: Block
    folds: Array  # of each row, as the encodings have them
    new_rows: int  # that were in no earlier sample


@dataclass(frozen=True)
class FreshSamples:
    """Each row has a random place on a circle, and each sample takes the next arc of it.

    Attributes:
        rates: The length of an arc, as a share of the circle: one for each class, or one for all rows.
        at_once: How many samples one pass draws.
        folds: Of the matrix that is sampled.
        seed: For the places.
    """

    rates: Doubles
    at_once: int
    folds: Folds
    seed: int

    @classmethod
    def of(cls, schema: Schema, rows: int, size: int, folds: Folds, seed: int) -> Self:
        """Samples of about `size` from so many `rows` under `schema`, which have these `folds`, drawn by `seed`.

        A class's share of a sample follows the square root of its share of the rows, so a rare one is not starved.
        """
        counts = np.array(schema.targets[0].counts or [rows]).clip(min=1)
        class_rows = counts * (rows / counts.sum())
        quotas = size * np.sqrt(counts) / np.sqrt(counts).sum()
        at_once = max(MAX_VALUES_AT_ONCE // (size * schema.stored_width), 1)
        return cls((quotas / class_rows).clip(max=MAX_RATE), at_once, folds, seed)

    def draw(self, matrix: Matrix, numbers: range) -> Iterator[Sample]:
        """Yield the samples of `matrix` with these `numbers`. One pass draws as many as `MAX_VALUES_AT_ONCE` allows."""
        for start in range(0, len(numbers), self.at_once):
            together = numbers[start : start + self.at_once]
            by_block = matrix.gather("sample", partial(self._draw_block, together), NANOSECONDS_PER_ROW)
            for _ in together:
                values, folds, new_rows = zip(*(samples.pop(0) for samples in by_block), strict=True)
                yield Sample(joined_block(matrix, values), np.concatenate(folds), sum(new_rows))

    def score_offsets(self) -> Doubles:
        """How much higher each output's true score is in a sample than in all rows, as a column.

        Trees that start from it are right for all rows, and need no weights to undo the sampling.
        """
        logs = np.log(self.rates / self.rates.max())
        return (np.diff(logs) if len(logs) == 2 else logs)[:, None]

    def _draw_block(self, numbers: range, block: Block) -> list[tuple[Doubles, Array, int]]:
        """The fields of each sample's share of `block`."""
        rates = self.rates[block.targets()[:, 0].astype(int)] if len(self.rates) > 1 else self.rates
        places = np.random.default_rng([self.seed, block.index, 2]).random(block.size)
        folds = self.folds.of_rows(block)
        samples = []
        for number in numbers:
            along_arc = places - number * rates
            laps = np.floor(along_arc)
            rows = np.flatnonzero(along_arc - laps < rates)
            samples.append((in_own_units(block, rows), folds[rows], int((laps[rows] == 0).sum())))
        return samples
