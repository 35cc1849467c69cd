"""What every part of the model predicts, and how its error is measured.

A part gives scores: an (output, row) array of what it adds to the baseline. They are log odds for two classes, a
logit for each of more, or standardised targets. Parts are therefore averaged and blended by adding their scores.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.linear.model import probabilities
from flagfall.schema.features import Schema

PRIOR_ROWS = 0.1  # added to each class, so that one with no training row has a finite score
MIN_PROBABILITY = 1e-15


class Truth(NamedTuple):
    """What some rows' scores are compared with."""

    labels: Doubles  # (target, row): a class's index, or standardised targets
    weights: Doubles

    def take(self, rows: Array | slice) -> "Truth":
        """The truth of only these `rows`."""
        return Truth(self.labels[:, rows], self.weights[rows])

    def with_mean_weight_1(self) -> "Truth":
        """The same truth, with weights that leave the strength of a penalty as it is."""
        return Truth(self.labels, self.weights / (self.weights.mean() or 1))


@dataclass(frozen=True)
class Objective:
    """Log loss if `schema` has classes, and otherwise squared error. `base` holds the baseline's own scores."""

    classes: int
    base: Doubles
    means: Doubles
    stds: Doubles

    @classmethod
    def of(cls, schema: Schema, class_weights: tuple[float, ...] = ()) -> Self:
        """The objective for the targets of `schema`, whose classes weigh `class_weights` in the fit."""
        if not schema.classes:
            return cls(0, np.zeros(len(schema.targets)), *schema.target_scaling())
        target = schema.targets[0]
        totals = np.multiply(target.class_totals, class_weights or 1.0)
        logits = np.log(totals / totals.sum() + PRIOR_ROWS / sum(target.counts))
        base = np.diff(logits) if len(logits) == 2 else logits
        return cls(len(logits), base, np.zeros(1), np.ones(1))

    @property
    def outputs(self) -> int:
        """The number of scores for each row."""
        return len(self.base)

    @property
    def metric(self) -> str:
        """The name of what `error` gives."""
        return "log_loss" if self.classes else "rmse"

    def truth(self, block: Block) -> Truth:
        """The labels and the weights of the rows in `block`."""
        labels = ((block.targets() - self.means) / self.stds).T
        weights = block.fit_weights()
        return Truth(labels, np.ones(block.size) if weights is None else weights)

    def predictions(self, scores: Doubles) -> Doubles:
        """What `Model.predict` gives for these `scores`."""
        if self.classes:
            return probabilities(scores + self.base[:, None]).T
        return scores.T * self.stds + self.means

    def loss_and_gradient(self, scores: Doubles, truth: Truth) -> tuple[float, Doubles]:
        """The mean loss of `scores` against `truth`, and its derivative by each score."""
        shares = truth.weights / (truth.weights.sum() or 1)
        if not self.classes:
            residuals = scores - truth.labels
            return float((residuals**2).mean(0) @ shares), residuals * (2 * shares / self.outputs)
        chances = self.predictions(scores).T
        true_cells = truth.labels[0].astype(int), np.arange(len(shares))
        loss = -np.log(chances[true_cells].clip(MIN_PROBABILITY)) @ shares
        chances[true_cells] -= 1
        return float(loss), chances[-self.outputs :] * shares

    def loss(self, scores: Doubles, truth: Truth) -> float:
        """The mean loss of `scores` against `truth`. Each target of a regression counts alike, whatever its unit."""
        return self.loss_and_gradient(scores, truth)[0]

    def error(self, scores: Doubles, truth: Truth) -> float:
        """The same for users: the log loss, or the RMSE in the targets' own units."""
        if self.classes:
            return self.loss(scores, truth)
        units = self.stds[:, None]
        return self.loss(scores * units, truth._replace(labels=truth.labels * units)) ** 0.5
