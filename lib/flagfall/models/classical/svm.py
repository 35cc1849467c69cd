"""Support vector machines."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar, Literal

import numpy as np

from flagfall.dataset.matrix import BlockHandle
from flagfall.dataset.problem import Problem
from flagfall.errors import UserError
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.classical.sampled import ArrayModel, SampledSettings, Training, scaled_targets
from flagfall.models.contract import Count, Fitted, Positive, require_extra
from flagfall.models.linear.design import probabilities
from flagfall.schema.features import Schema

TILE_VALUES = 1 << 17


@dataclass(frozen=True)
class Machine(ArrayModel):
    """Scores are `kernel(rows, vectors) @ weights + intercepts`; without vectors the kernel is the rows."""

    def outputs(self, rows: Floats) -> Array:
        weights, count = self.arrays["weights"], len(self.arrays["classes"])
        tiles = np.array_split(rows, 1 + len(rows) * len(weights) // TILE_VALUES)
        scores = np.vstack([self._kernel(tile) @ weights for tile in tiles]) + self.arrays["intercepts"]
        if not count:
            return scores
        if self.arrays["pairwise"]:
            # Each pair votes, and the margins, squeezed below a third of a vote, break ties.
            signs = np.array(
                [np.eye(count)[one] - np.eye(count)[other] for one, other in combinations(range(count), 2)]
            )
            margins = scores @ signs
            scores = np.where(scores >= 0, 0.5, -0.5) @ signs + margins / (3 * (np.abs(margins) + 1))
        return probabilities(2 * scores.T).T

    def _kernel(self, rows: Floats) -> Array:
        if "vectors" not in self.arrays:
            return rows
        vectors, gamma = self.arrays["vectors"], self.arrays["gamma"]
        exponents = 2 * gamma * rows.astype(float) @ vectors.T
        exponents -= gamma * np.square(rows, dtype=float).sum(1)[:, None]
        exponents -= gamma * self.arrays["norms"]
        return np.exp(exponents, out=exponents)

    def nanoseconds_per_row(self) -> float:
        return 3 * len(self.arrays["weights"])


class SvmSettings(SampledSettings):
    model_type: ClassVar[type[ArrayModel]] = Machine
    # Its scores are not calibrated, and weighting them would lose the rare classes again.
    oversampling_effect: ClassVar[str] = "It may therefore predict them more often than they occur."
    kernel: Literal["rbf", "linear"] = "rbf"
    C: Positive = 1
    gamma: Positive | Literal["scale"] = "scale"
    max_rows: Count = 10_000
    epochs: Count = 3  # of the linear kernel above `max_rows`, which learns block by block

    def fit(self, problem: Problem) -> Fitted:
        if len(problem.schema.targets) > 1:
            raise UserError("The model kind svm predicts one target. Choose one, or another kind.")
        if self.kernel == "rbf" or problem.matrix.size <= self.max_rows:
            return super().fit(problem)
        fitted = self._incrementally(problem)
        arrays = {
            "weights": np.atleast_2d(fitted.coef_).T,
            "intercepts": fitted.intercept_,
            "pairwise": np.array(False),
        }
        model = Machine(problem.schema, arrays | {"classes": np.arange(len(problem.schema.classes))})
        return Fitted(model, {"rows": problem.matrix.size}, [])

    def train(self, training: Training) -> dict[str, Any]:
        from sklearn.svm import SVC, SVR

        rows = training.rows
        gamma = 1 / (rows.shape[1] * rows.var(dtype=float) or 1) if self.gamma == "scale" else self.gamma
        estimator = SVC if training.classifies else SVR
        fitted = estimator(kernel=self.kernel, C=self.C, gamma=gamma).fit(rows, training.targets)
        vectors = fitted.support_vectors_
        pairwise = len(training.classes) > 2
        weights = _by_pair(fitted) if pairwise else fitted.dual_coef_.T
        common = {"intercepts": fitted.intercept_, "pairwise": np.array(pairwise)}
        if self.kernel == "linear":
            return common | {"weights": vectors.T @ weights}
        return common | {
            "weights": weights,
            "vectors": vectors,
            "norms": np.square(vectors).sum(1),
            "gamma": np.array(gamma),
        }

    def _incrementally(self, problem: Problem) -> Any:
        require_extra(f"A linear svm on more than {self.max_rows:,} rows", "dask-ml", ("dask_ml",))
        import dask
        import dask.array as da
        from dask_ml.wrappers import Incremental
        from sklearn.linear_model import SGDClassifier, SGDRegressor

        matrix, schema = problem.matrix, problem.schema
        options = {
            "alpha": 1 / (self.C * matrix.size),
            "learning_rate": "invscaling",
            "eta0": 0.1,
            "power_t": 0.25,
            "average": True,
            "random_state": problem.seed,
        }
        learner = (
            SGDClassifier(**options) if schema.classes else SGDRegressor("epsilon_insensitive", **options)
        )
        loaded = [
            (dask.delayed(_Loader(schema, block), pure=False, nout=2)(), block.size)
            for block in matrix.blocks
        ]
        rows = da.concatenate(
            [da.from_delayed(each[0], (size, matrix.width), float) for each, size in loaded]
        )
        targets = da.concatenate(
            [da.from_delayed(each[1], (size,), int if schema.classes else float) for each, size in loaded]
        )
        incremental = Incremental(learner, random_state=np.random.RandomState(problem.seed))
        classes = {"classes": np.arange(len(schema.classes))} if schema.classes else {}
        with dask.config.set(scheduler="synchronous"):  # each block needs the model that the last one left
            for _ in range(self.epochs):
                incremental.partial_fit(rows, targets, **classes)
        return incremental.estimator_


def _by_pair(fitted: Any) -> Doubles:
    """A (vector, pair of classes) array, from libsvm's, in which each vector lists the other classes."""
    owners = np.repeat(np.arange(len(fitted.classes_)), fitted.n_support_)
    pairs = combinations(range(len(fitted.classes_)), 2)
    return np.column_stack(
        [
            fitted.dual_coef_[other - 1] * (owners == one) + fitted.dual_coef_[one] * (owners == other)
            for one, other in pairs
        ]
    )


@dataclass(frozen=True)
class _Loader:
    schema: Schema
    handle: BlockHandle

    def __call__(self) -> tuple[Array, Array]:
        block = self.handle.load()
        return block.dense().astype(float), scaled_targets(self.schema, block)
