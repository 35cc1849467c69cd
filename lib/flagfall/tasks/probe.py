"""Predict altered copies of a sample of rows, to see what a model does with each column."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.contract import Model

ENCODING_NANOSECONDS = 3  # for a value
MAX_STACKED_VALUES = 1 << 21  # of the rows and outputs of one call
STORED_PRECISION = 1e-5  # of a column's spread, with room to spare for float32

# Some stored columns, and the values that they get: a (column, row) array, or a (column, 1) array for all rows.
Change = tuple[slice, Doubles]


@dataclass(frozen=True)
class Probe:
    """A model, with a random sample of rows in their own units and in random order."""

    model: Model
    sample: Block
    output_width: int

    def affordable(self, seconds: float) -> int:
        """How many rows can be predicted in about so many `seconds`."""
        nanoseconds_per_row = self.model.nanoseconds_per_row() + ENCODING_NANOSECONDS * self._row_width
        return int(seconds * 1e9 / nanoseconds_per_row)

    def predict_changed(self, rows: Block, changes: Iterable[Change]) -> Iterator[Array]:
        """Yield the outputs for `rows` after each of the `changes`.

        Several copies are predicted at once, because a call of a blend costs as much as hundreds of rows.
        """
        copies = max(MAX_STACKED_VALUES // (rows.size * self._row_width), 1)
        remaining = iter(changes)
        while batch := list(islice(remaining, copies)):
            values = np.tile(rows.values, len(batch))
            for index, (columns, new_values) in enumerate(batch):
                values[columns, index * rows.size : (index + 1) * rows.size] = new_values
            outputs = self.model.predict(replace(rows, size=values.shape[1], values=values))
            yield from np.split(outputs, len(batch))

    @property
    def _row_width(self) -> int:
        encoding = self.sample.encoding
        encoded_width = 0 if encoding.by_codes else encoding.width
        return max(len(self.sample.values), encoded_width) + self.output_width


def known_values(stored: Doubles) -> Doubles:
    """The finite values of a `stored` column, without the rounding that differs from block to block."""
    values = stored[np.isfinite(stored)]
    if not len(values):
        return values
    spread = np.ptp(np.quantile(values, [0.05, 0.95]))
    if spread < STORED_PRECISION * np.ptp(values):  # nearly all rows have one value
        spread = np.ptp(values)
    return values.round(-int(np.log10(STORED_PRECISION * spread))) if spread else values


def weights_or_ones(block: Block) -> Doubles:
    """Each row's weight in the metrics."""
    weights = block.row_weights()
    return np.ones(block.size) if weights is None else weights
