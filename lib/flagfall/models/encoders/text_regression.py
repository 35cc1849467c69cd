"""Fit the linear models of a text column: logistic for each class against the rest, or ridge for numbers.

There is a model for each fold and output, and all are fitted at once, as a (term, fold, output) array of weights. The
penalty is chosen on a sample in memory. If there are more rows than that, passes over all of them finish the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar
from uuid import uuid4

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.kernels.arrays import Array, Floats
from flagfall.models.encoders.folds import FOLDS, Folds
from flagfall.models.encoders.lbfgs import minimise
from flagfall.models.encoders.level_sums import encoded_classes, standard_targets
from flagfall.models.encoders.vocabulary import NANOSECONDS_PER_WORD, Vocabulary
from flagfall.schema.features import Schema

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_CLASSES_SCORED = 32  # the commonest
SAMPLE_WORDS = 1 << 20
SAMPLE_SCORES = 1 << 22  # over all rows, folds and outputs
PENALTIES = (64, 16, 4, 1, 1 / 4, 1 / 16)  # in units of a row's curvature, from the strongest
MAX_EVALUATIONS = 25  # for one penalty, or passes over all rows
TOLERANCE = 1e-4
PRODUCT_NANOSECONDS = 3  # for a word, a fold and an output
MIN_LOG_RATIO = 0.1  # a term that says nothing by itself can still correct others
Sums = TypeVar("Sums")


class _Rows(NamedTuple):
    """Some training rows."""

    tf_idf: "csr_array"
    targets: Floats  # (row, output): whether it is of the class, or the standardised number
    folds: Array

    def merge(self, other: "_Rows") -> "_Rows":
        from scipy.sparse import vstack

        tf_idf = vstack([self.tf_idf, other.tf_idf], format="csr")
        return _Rows(tf_idf, np.vstack([self.targets, other.targets]), np.append(self.folds, other.folds))


class _Gradient(NamedTuple):
    """The loss of every fold's model on the rows outside that fold, and its gradient."""

    loss: float
    gradient: Floats

    def merge(self, other: "_Gradient") -> "_Gradient":
        return _Gradient(self.loss + other.loss, self.gradient + other.gradient)


class _TermSums(NamedTuple):
    """For each term, sums over some rows."""

    squares: Floats  # of its TF-IDF
    # (term, fold, output): its rows outside the fold that are of the class or above the mean, and its others there
    high_rows: Floats
    low_rows: Floats

    @classmethod
    def of(cls, rows: _Rows) -> Self:
        tf_idf = rows.tf_idf
        terms = tf_idf.shape[1]
        outputs = rows.targets.shape[1]
        has_term = tf_idf.sign().T
        is_outside = (rows.folds[:, None] != np.arange(FOLDS)).astype(np.float32)
        is_high = is_outside[:, :, None] * (rows.targets[:, None] > 0)
        high_rows = (has_term @ is_high.reshape(-1, FOLDS * outputs)).reshape(terms, FOLDS, outputs)
        low_rows = (has_term @ is_outside)[:, :, None] - high_rows
        return cls(np.bincount(tf_idf.indices, tf_idf.data**2, terms).astype(np.float32), high_rows, low_rows)

    def merge(self, other: "_TermSums") -> "_TermSums":
        return _TermSums(*map(np.add, self, other))

    def prior_variances(self) -> Floats:
        """What each weight's penalty is divided by. It grows with the term's naive Bayes log-count ratio."""
        high = self.high_rows + 1
        low = self.low_rows + 1
        ratios = high / low * (low.sum(0) / high.sum(0))
        variances = np.abs(np.log(ratios)) + MIN_LOG_RATIO
        return variances / variances.mean(0)


def fold_scores(tf_idf: "csr_array", weights: Floats) -> Floats:
    """A (row, fold, output) array from the rows `tf_idf` and the (term, fold, output) `weights`."""
    return (tf_idf @ weights.reshape(len(weights), -1)).reshape(-1, *weights.shape[1:])


@dataclass(frozen=True)
class TextRegression:
    """The fit for one text column. It is sent to the workers.

    Attributes:
        vocabulary: The column's terms.
        slot: Its stored columns.
        schema: Only the targets, with their statistics.
        folds: Of the training rows.
        classes: Those that are scored, or None for numbers.
        shares: Of the training rows, for each of those classes. Their logits are the models' fixed intercepts.
        scratch_name: Under which a block keeps its TF-IDF between passes.
    """

    vocabulary: Vocabulary
    slot: slice
    schema: Schema
    folds: Folds
    classes: Array | None
    shares: Floats
    scratch_name: str

    @classmethod
    def of(cls, vocabulary: Vocabulary, slot: slice, schema: Schema, folds: Folds) -> Self:
        """The class describes `vocabulary`, `slot`, `schema` and `folds`."""
        classes = None
        shares = np.empty(0, np.float32)
        if schema.classes:
            classes = encoded_classes(schema, MAX_CLASSES_SCORED)
            counts = np.array(schema.targets[0].counts)
            shares = ((counts[classes] + 0.5) / (counts.sum() + 1)).astype(np.float32)
        targets_only = Schema([], schema.targets)
        return cls(vocabulary, slot, targets_only, folds, classes, shares, f"tf-idf-{uuid4().hex}")

    def fit(self, matrix: Matrix, words: int, name: str) -> Floats | None:
        """Fit to the rows of `matrix`, in which the column `name` has so many `words`.

        Returns:
            The weights, or None if no penalty makes them better than none on held-out rows.
        """
        words_per_row = words / matrix.size
        models = FOLDS * self._outputs
        share = min(1, SAMPLE_WORDS / words, SAMPLE_SCORES / (models * matrix.size))
        draw = partial(self._sampled_rows, share)
        cost = 10 + share * words_per_row * NANOSECONDS_PER_WORD
        sample = matrix.reduce("encode", draw, _Rows.merge, cost, f"{name}, sample", 16 * SAMPLE_WORDS)
        best = self._choose_penalty(sample)
        if best is None:
            return None
        penalty, weights = best
        if share == 1:
            return weights

        def over_all_rows(function: Callable[[_Rows], Sums], merge: Callable[[Sums, Sums], Sums]) -> Sums:
            of_block = partial(self._of_block, function)
            cost = words_per_row * models * PRODUCT_NANOSECONDS
            return matrix.reduce("encode", of_block, merge, cost, f"{name}, model", 2 * weights.nbytes)

        def gradient_at(weights: Floats) -> _Gradient:
            return over_all_rows(partial(self._gradient, weights=weights), _Gradient.merge)

        sums = over_all_rows(_TermSums.of, _TermSums.merge)
        return self._minimise(gradient_at, weights, penalty / sums.prior_variances(), sums.squares)

    @property
    def _outputs(self) -> int:
        return len(self.schema.targets if self.classes is None else self.classes)

    @property
    def _row_curvature(self) -> float:
        """The second derivative of a row's loss, before anything is learned."""
        return 1.0 if self.classes is None else float(np.mean(self.shares * (1 - self.shares)))

    def _choose_penalty(self, sample: _Rows) -> tuple[float, Floats] | None:
        """Weaken the penalty while the held-out loss falls. Each fit starts from the last."""
        sums = _TermSums.of(sample)
        variances = sums.prior_variances()
        weights = np.zeros_like(variances)
        baseline_loss = self._held_out_loss(sample, weights)
        best_loss = inf
        best = None
        for relative_penalty in PENALTIES:
            penalty = relative_penalty * self._row_curvature
            weights = self._minimise(
                partial(self._gradient, sample), weights, penalty / variances, sums.squares
            )
            loss = self._held_out_loss(sample, weights)
            if loss >= best_loss:
                break
            best_loss = loss
            best = (penalty, weights)
        return best if best_loss < baseline_loss else None

    def _minimise(
        self, gradient_at: Callable[[Floats], _Gradient], start: Floats, penalties: Floats, squares: Floats
    ) -> Floats:
        """`penalties` has one for each weight, and `squares` has each term's sum of squares over the rows."""

        def objective(weights: Floats) -> tuple[float, Floats]:
            loss, gradient = gradient_at(weights)
            pull = penalties * weights
            return loss + float(np.vdot(pull, weights)) / 2, gradient + pull

        curvature = penalties + self._row_curvature * squares[:, None, None]
        return minimise(objective, start, curvature, MAX_EVALUATIONS, TOLERANCE)

    def _losses(self, rows: _Rows, weights: Floats) -> tuple[Array, Array]:
        """Each row's loss under each model, and the loss's derivative by the score."""
        scores = fold_scores(rows.tf_idf, weights)
        targets = rows.targets[:, None]
        if self.classes is None:
            residuals = scores - targets
            return residuals**2 / 2, residuals
        logits = scores + np.log(self.shares / (1 - self.shares))
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return softplus - targets * logits, np.exp(logits - softplus) - targets

    def _held_out_loss(self, rows: _Rows, weights: Floats) -> float:
        losses, _ = self._losses(rows, weights)
        return float(losses[np.arange(len(losses)), rows.folds].sum(dtype=float))

    def _gradient(self, rows: _Rows, weights: Floats) -> _Gradient:
        losses, residuals = self._losses(rows, weights)
        held_out = (np.arange(len(losses)), rows.folds)
        losses[held_out] = 0
        residuals[held_out] = 0
        gradient = rows.tf_idf.T @ residuals.reshape(len(residuals), FOLDS * self._outputs)
        return _Gradient(float(losses.sum(dtype=float)), gradient.reshape(weights.shape))

    def _of_block(self, function: Callable[[_Rows], Sums], block: Block) -> Sums:
        from scipy.sparse import csr_array

        if kept := block.scratch.get(self.scratch_name):
            tf_idf = csr_array(tuple(kept), shape=(block.size, len(self.vocabulary.keys)))
        else:
            tf_idf = self.vocabulary.tf_idf(block, self.slot)
            block.scratch.put(self.scratch_name, [tf_idf.data, tf_idf.indices, tf_idf.indptr])
        return function(_Rows(tf_idf, self._targets(block), self.folds.of_rows(block)))

    def _sampled_rows(self, share: float, block: Block) -> _Rows:
        draws = np.random.default_rng([self.folds.seed, block.index, 1]).random(block.size)
        rows = np.flatnonzero(draws < share)
        sample = block.take(rows)
        tf_idf = self.vocabulary.tf_idf(sample, self.slot)
        return _Rows(tf_idf, self._targets(sample), self.folds.of_rows(block)[rows])

    def _targets(self, block: Block) -> Floats:
        if self.classes is None:
            return standard_targets(self.schema, block).astype(np.float32)
        return (block.targets() == self.classes).astype(np.float32)
