"""The objective of logistic regression, and its derivatives. Each evaluation is one pass.

Weights are an (output, intercept and column) array. Two classes have one output: the second's log odds.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.events import Measured
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.linear.design import Design
from flagfall.models.linear.model import probabilities
from flagfall.models.linear.tiles import weighted, weights_of


class LossDerivatives(NamedTuple):
    """A loss at some weights."""

    loss: float
    gradient: Doubles  # shaped like the weights
    hessian: Doubles  # over the flattened weights. It is empty if it was not asked for.

    @classmethod
    def zero(cls, weights: Doubles, with_hessian: bool) -> "LossDerivatives":
        """Those of no rows, shaped for `weights`, with room for a Hessian if `with_hessian`."""
        side = weights.size if with_hessian else 0
        return cls(0.0, np.zeros_like(weights), np.zeros((side, side)))

    def merge(self, other: "LossDerivatives") -> "LossDerivatives":
        """Those of these rows and those of `other` together."""
        return LossDerivatives(
            self.loss + other.loss, self.gradient + other.gradient, self.hessian + other.hessian
        )


@dataclass(frozen=True)
class PenalisedLogLoss:
    """The rows' total log loss plus an L2 penalty on all but the intercepts, over the rows' total weight."""

    matrix: Matrix
    design: Design
    strength: float  # of the penalty: 1 / C
    mean_weight: float = 1  # of the rows
    losses: list[float] = field(default_factory=list)  # the mean log loss of each evaluation so far

    def evaluate(self, weights: Doubles, with_hessian: bool) -> LossDerivatives:
        """The objective and its gradient at `weights`, and its Hessian if `with_hessian`. It adds to `losses`."""
        rows = self.matrix.size * self.mean_weight
        loss, gradient, hessian = self._sum_over_rows(weights, with_hessian)
        if not np.isfinite(gradient).all():
            raise ValueError("Input contains NaN, infinity or a value too large.")
        self.losses.append(loss / rows)
        self.matrix.listener(Measured("loss", len(self.losses), self.losses[-1]))

        penalties = np.full(weights.shape, self.strength)
        penalties[:, 0] = 0
        loss += (penalties * weights**2).sum() / 2
        gradient += penalties * weights
        if with_hessian:
            hessian += np.diag(penalties.ravel())
        return LossDerivatives(loss / rows, gradient / rows, hessian / rows)

    def rough_curvature(self, outputs: int) -> Doubles:
        """The Hessian's diagonal for a model of so many `outputs` that gives every row the classes' shares."""
        rows = self.matrix.size * self.mean_weight
        of_block = partial(_block_squares, self.design, max(outputs, 2))
        counts, squares = self.matrix.reduce("fit", of_block, _add_pairs, 40, "scaling")
        shares = counts[-outputs:] / rows
        return (np.outer(shares * (1 - shares), squares) + self.strength) / rows

    def _sum_over_rows(self, weights: Doubles, with_hessian: bool) -> LossDerivatives:
        nanoseconds_per_row: float = 40 + weights.size
        if with_hessian:
            nanoseconds_per_row += weights.size**2 / 40
        of_block = partial(_block_derivatives, self.design, weights, with_hessian)
        detail = f"pass {len(self.losses) + 1}"
        result_bytes = weights.nbytes * (weights.size if with_hessian else 1)
        return self.matrix.reduce(
            "fit", of_block, LossDerivatives.merge, nanoseconds_per_row, detail, result_bytes
        )


def _add_pairs(left: tuple[Array, Doubles], right: tuple[Array, Doubles]) -> tuple[Array, Doubles]:
    return left[0] + right[0], left[1] + right[1]


def _block_squares(design: Design, classes: int, block: Block) -> tuple[Array, Doubles]:
    """Each class's rows, and each column's sum of squares. Both are weighted."""
    row_weights = weights_of(block)
    squares = np.zeros(1 + len(design.names))
    for tile in design.tiles(block):
        ones = np.ones((1, tile.numbers.shape[1]))
        squares += tile._replace(numbers=tile.numbers**2).sums(weighted(ones, row_weights[tile.part]))[0]
    counts = np.bincount(block.targets()[:, 0].astype(int), block.fit_weights(), classes)
    return counts, squares


def _block_derivatives(design: Design, weights: Doubles, with_hessian: bool, block: Block) -> LossDerivatives:
    """Of the block's total log loss, with no penalty."""
    loss, gradient, half_hessian = LossDerivatives.zero(weights, with_hessian)
    classes = block.targets()[:, 0]
    is_binary = len(weights) == 1
    block_weights = weights_of(block)
    for tile in design.tiles(block):
        row_weights = block_weights[tile.part]
        scores = tile.scores(weights)
        if is_binary:
            predicted, log_normaliser = _sigmoid(scores, row_weights)
            observed = classes[None, tile.part]
        else:
            predicted, log_normaliser = _softmax(scores, row_weights)
            observed = classes[tile.part] == np.arange(len(weights))[:, None]
        loss += log_normaliser
        loss -= weighted(scores * observed, row_weights).sum()
        gradient += tile.sums(weighted(predicted - observed, row_weights))
        if with_hessian and is_binary:
            tile.add_gram(half_hessian, weighted(predicted * (1 - predicted), row_weights)[0])
        elif with_hessian:
            _add_multinomial_hessian(weighted(tile.filled(), np.sqrt(row_weights)), predicted, half_hessian)
    return LossDerivatives(loss, gradient, half_hessian + half_hessian.T)


def _sigmoid(scores: Doubles, row_weights: Doubles) -> tuple[Doubles, float]:
    """The second class's probabilities, and the weighted sum of `log(1 + exp(scores))`. Neither can overflow."""
    lesser_odds = np.exp(-np.abs(scores))
    predicted = np.where(scores > 0, 1, lesser_odds) / (1 + lesser_odds)
    log_terms = weighted(np.log1p(lesser_odds), row_weights)
    linear_terms = weighted(np.maximum(scores, 0), row_weights)
    return predicted, log_terms.sum() + linear_terms.sum()


def _softmax(scores: Doubles, row_weights: Doubles) -> tuple[Doubles, float]:
    """The (class, row) probabilities, and the weighted sum of the rows' log-sum-exp."""
    predicted = probabilities(scores)
    return predicted, weighted(scores.max(0) - np.log(predicted.max(0)), row_weights).sum()


def _add_multinomial_hessian(columns: Doubles, predicted: Doubles, half: Doubles) -> None:
    """Add to `half`, so that `half + half.T` gains `kron(diag(p) - outer(p, p), outer(x, x))` for each row."""
    width = len(columns)
    by_class = (predicted[:, None] * columns).reshape(len(half), -1)
    half -= by_class @ by_class.T / 2
    for start in range(0, len(half), width):
        of_class = slice(start, start + width)
        half[of_class, of_class] += by_class[of_class] @ columns.T / 2
