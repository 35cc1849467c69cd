"""Support vector machines."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar, Literal

import numpy as np

from flagfall.dataset.problem import Problem
from flagfall.errors import UserError
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.classical.sampled import ArrayModel, SampledSettings, TrainingSample
from flagfall.models.classical.svm_sgd import fit_by_sgd
from flagfall.models.contract import Count, Fitted, Positive, require_extra
from flagfall.models.linear.model import probabilities

TILE_VALUES = 1 << 17  # the kernel matrix is computed this many values at a time
NANOSECONDS_PER_WEIGHT = 3
LOGIT_PER_SCORE = 2  # the probabilities are a softmax of scaled scores, and are not calibrated


@dataclass(frozen=True)
class SupportVectorMachine(ArrayModel):
    """Its scores are `kernel(rows, vectors) @ weights + intercepts`.

    The RBF kernel has the arrays "vectors", their squared "norms" and "gamma". The linear kernel has none of
    them: its "weights" apply to the rows directly. If "pairwise" is true, there is a score for each pair of
    classes.
    """

    def outputs(self, rows: Floats) -> Array:
        """See `ArrayModel.outputs`."""
        scores = self._decision_function(rows)
        class_count = len(self.arrays["classes"])
        if not class_count:
            return scores
        if self.arrays["pairwise"]:
            scores = _one_vs_one_votes(scores, class_count)
        return probabilities(LOGIT_PER_SCORE * scores.T).T

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        return NANOSECONDS_PER_WEIGHT * len(self.arrays["weights"])

    def _decision_function(self, rows: Floats) -> Array:
        weights = self.arrays["weights"]
        tile_count = 1 + len(rows) * len(weights) // TILE_VALUES
        products = [self._kernel(tile) @ weights for tile in np.array_split(rows, tile_count)]
        return np.vstack(products) + self.arrays["intercepts"]

    def _kernel(self, rows: Floats) -> Array:
        if "vectors" not in self.arrays:
            return rows
        # exp(-gamma * |row - vector|^2), with the square expanded so that one matrix product does the work.
        gamma = self.arrays["gamma"]
        exponents = 2 * gamma * rows.astype(float) @ self.arrays["vectors"].T
        exponents -= gamma * np.square(rows, dtype=float).sum(axis=1)[:, None]
        exponents -= gamma * self.arrays["norms"]
        return np.exp(exponents, out=exponents)


class SvmSettings(SampledSettings):
    """The `svm` kind. `kernel`, `C` and `gamma` are scikit-learn's."""

    model_type: ClassVar[type[ArrayModel]] = SupportVectorMachine
    # Its scores are not calibrated, and weighting them would lose the rare classes again.
    oversampling_effect: ClassVar[str] = "It may therefore predict them more often than they occur."
    kernel: Literal["rbf", "linear"] = "rbf"
    C: Positive = 1
    gamma: Positive | Literal["scale"] = "scale"
    max_rows: Count = 10_000
    epochs: Count = 3  # of the linear kernel above `max_rows`, which learns block by block

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`. The linear kernel is never sampled: above `max_rows` it is fitted by SGD."""
        if len(problem.schema.targets) > 1:
            raise UserError("The model kind svm predicts one target. Choose one, or another kind.")
        if self.kernel == "linear" and problem.matrix.size > self.max_rows:
            return self._fit_on_all_rows(problem)
        return super().fit(problem)

    def train(self, sample: TrainingSample) -> dict[str, Any]:
        """See `SampledSettings.train`."""
        from sklearn.svm import SVC, SVR

        gamma = self._resolve_gamma(sample.rows)
        estimator_type = SVC if sample.has_classes else SVR
        estimator = estimator_type(kernel=self.kernel, C=self.C, gamma=gamma)
        estimator.fit(sample.rows, sample.targets, sample.weights)
        vectors = estimator.support_vectors_
        is_pairwise = len(sample.classes) > 2
        weights = _dual_coefficients_by_pair(estimator) if is_pairwise else estimator.dual_coef_.T
        arrays = {"intercepts": estimator.intercept_, "pairwise": np.array(is_pairwise)}
        if self.kernel == "linear":
            arrays["weights"] = vectors.T @ weights
        else:
            arrays["weights"] = weights
            arrays["vectors"] = vectors
            arrays["norms"] = np.square(vectors).sum(axis=1)
            arrays["gamma"] = np.array(gamma)
        return arrays

    def _resolve_gamma(self, rows: Floats) -> float:
        if self.gamma != "scale":
            return self.gamma
        variance = rows.var(dtype=float)
        if variance == 0:
            return 1.0
        return 1 / (rows.shape[1] * variance)

    def _fit_on_all_rows(self, problem: Problem) -> Fitted:
        require_extra(f"A linear svm on more than {self.max_rows:,} rows", "dask-ml", ("dask_ml",))
        estimator = fit_by_sgd(problem, self.C, self.epochs)
        arrays = {
            "weights": np.atleast_2d(estimator.coef_).T,
            "intercepts": estimator.intercept_,
            "pairwise": np.array(False),
            "classes": np.arange(len(problem.schema.classes)),
        }
        return Fitted(SupportVectorMachine(problem.schema, arrays), {"rows": problem.matrix.size}, [])


def _dual_coefficients_by_pair(estimator: Any) -> Doubles:
    """A (support vector, pair of classes) array, which is 0 where the vector is of neither class.

    In libsvm's layout the vectors are sorted by class, and each has a coefficient for every class but its own.
    """
    class_count = len(estimator.classes_)
    vector_classes = np.repeat(np.arange(class_count), estimator.n_support_)
    weights = np.zeros((len(vector_classes), class_count * (class_count - 1) // 2))
    for pair, (first, second) in enumerate(combinations(range(class_count), 2)):
        in_first = vector_classes == first
        in_second = vector_classes == second
        weights[in_first, pair] = estimator.dual_coef_[second - 1, in_first]
        weights[in_second, pair] = estimator.dual_coef_[first, in_second]
    return weights


def _one_vs_one_votes(scores: Array, class_count: int) -> Array:
    """From (row, pair of classes) scores to (row, class) scores, ranked as by `SVC(break_ties=True)`."""
    identity = np.eye(class_count)
    pairs = combinations(range(class_count), 2)
    # For each pair: 1 for the class that a positive score favours, and -1 for the other.
    signs = np.array([identity[first] - identity[second] for first, second in pairs])
    votes = np.where(scores >= 0, 0.5, -0.5) @ signs
    # The margins, squeezed below a third of a vote, only break ties.
    margins = scores @ signs
    return votes + margins / (3 * (np.abs(margins) + 1))
