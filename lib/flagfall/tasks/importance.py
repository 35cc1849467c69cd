"""Permutation importance, on as many rows as a fraction of a second allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.schema.features import Schema
from flagfall.tasks.findings import Importance
from flagfall.tasks.probe import Probe, weights_or_ones

MAX_MEASURED = 12  # features. If there are more, a smaller sample picks these first.
SCREENING_SHARE = 0.35  # of the time
SCREENING_ROWS = (30, 1000)  # the fewest and the most
MEASURING_ROWS = (200, 5000)


class Loss(NamedTuple):
    """A task's error, as the mean of a loss for each row."""

    of_rows: Callable[[Block, Array], Doubles]  # from the rows and the model's outputs
    from_mean: Callable[[float], float]


class _Shuffled(NamedTuple):
    """The losses of some rows, before and after each of some features is shuffled."""

    shares: Doubles  # of each row in the mean
    before: Doubles
    after: dict[str, Doubles]


def permutation_importance(probe: Probe, schema: Schema, loss: Loss, seconds: float, seed: int) -> Importance:
    """Measure how much the error rises when one feature's values are shuffled between rows.

    Args:
        probe: The model, and the rows to draw from.
        schema: Their columns.
        loss: Gives the error.
        seconds: About how long to predict for, which sizes the samples.
        seed: For the draws.

    Returns:
        The rise for each feature that was measured.
    """
    shuffler = _Shuffler(probe, loss, bool(schema.classes), np.random.default_rng(seed))
    slots = {feature.name: columns for feature, columns in list(schema.slots())[: len(schema.inputs)]}
    predictions = probe.affordable(seconds)
    screened_rows = 0
    if len(slots) > MAX_MEASURED:
        size = np.clip(SCREENING_SHARE * predictions / len(slots), *SCREENING_ROWS)
        shares, before, after = shuffler.losses(slots, size)
        # How far the losses move either way is much less noisy than how far their mean rises.
        moved_most = sorted(slots, key=lambda name: -(shares @ np.abs(after[name] - before)))
        slots = {name: slots[name] for name in moved_most[:MAX_MEASURED]}
        screened_rows = len(before)
        predictions = int((1 - SCREENING_SHARE) * predictions)

    shares, before, after = shuffler.losses(slots, np.clip(predictions / (len(slots) + 1), *MEASURING_ROWS))
    error = loss.from_mean(float(shares @ before))
    rises = {name: loss.from_mean(float(shares @ losses)) - error for name, losses in after.items()}
    return Importance(rises, len(before), screened_rows)


@dataclass(frozen=True)
class _Shuffler:
    probe: Probe
    loss: Loss
    has_classes: bool
    rng: np.random.Generator

    def losses(self, slots: dict[str, slice], size: float) -> _Shuffled:
        """Shuffle the features in these `slots`, one at a time, in about `size` rows."""
        sample = self.probe.sample
        rows, weights = self._draw(size)
        donors = self.rng.permutation(sample.size)[: rows.size]
        changes = ((columns, sample.values[columns][:, donors]) for columns in slots.values())
        outputs = self.probe.predict_changed(rows, changes)
        after = {name: self.loss.of_rows(rows, each) for name, each in zip(slots, outputs, strict=True)}
        before = self.loss.of_rows(rows, self.probe.model.predict(rows))
        return _Shuffled(weights / weights.sum(), before, after)

    def _draw(self, size: float) -> tuple[Block, Doubles]:
        """About `size` rows, with the weights that undo giving a rare class more than its share of them."""
        sample = self.probe.sample
        chances = np.ones(sample.size)
        if self.has_classes and size < sample.size:
            _, classes, counts = np.unique(sample.targets()[:, 0], return_inverse=True, return_counts=True)
            chances = 1 / np.sqrt(counts[classes])
        chances = np.minimum(chances * size / chances.sum(), 1)
        # Systematic sampling: a row is taken where the running sum of the chances passes a whole number.
        taken = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 0.5), prepend=0))
        return sample.take(taken), weights_or_ones(sample)[taken] / chances[taken]
