"""A linear support vector machine on all the rows, fitted block by block by stochastic gradient descent."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flagfall.dataset.matrix import BlockHandle
from flagfall.dataset.problem import Problem
from flagfall.dataset.weights import mean_weight
from flagfall.kernels.arrays import Array
from flagfall.models.classical.sampled import scaled_targets
from flagfall.schema.features import Schema


def fit_by_sgd(problem: Problem, c: float, epochs: int) -> Any:
    """Fit `problem` in `epochs` passes, with the inverse penalty `c`. This needs Dask-ML.

    Returns:
        scikit-learn's fitted `SGDClassifier` or `SGDRegressor`.
    """
    fit_options = {}
    if problem.schema.classes:  # one block may not have them all
        fit_options["classes"] = np.arange(len(problem.schema.classes))
    if problem.matrix.is_weighted:
        return _fit_weighted(problem, c, epochs, fit_options)

    import dask
    from dask_ml.wrappers import Incremental

    rows, targets = _as_dask_arrays(problem)
    incremental = Incremental(_sgd_estimator(problem, c), random_state=np.random.RandomState(problem.seed))
    with dask.config.set(scheduler="synchronous"):  # each block needs the model that the last one left
        for _ in range(epochs):
            incremental.partial_fit(rows, targets, **fit_options)
    return incremental.estimator_


def _fit_weighted(problem: Problem, c: float, epochs: int, fit_options: dict[str, Any]) -> Any:
    """Dask-ML's `Incremental` cannot give each block its own weights."""
    # Large weights would make the steps too long, so their scale goes into the penalty.
    scale = mean_weight(problem.matrix)
    estimator = _sgd_estimator(problem, c * scale)
    blocks = problem.matrix.blocks
    rng = np.random.default_rng(problem.seed)
    for _ in range(epochs):
        for index in rng.permutation(len(blocks)).tolist():
            block = blocks[index].load()
            weights = block.fit_weights()
            if weights is not None and weights.any():
                rows = block.dense().astype(float)
                targets = scaled_targets(problem.schema, block)
                estimator.partial_fit(rows, targets, sample_weight=weights / scale, **fit_options)
    return estimator


def _sgd_estimator(problem: Problem, c: float) -> Any:
    from sklearn.linear_model import SGDClassifier, SGDRegressor

    options = {
        "alpha": 1 / (c * problem.matrix.size),  # the same objective as libsvm's with this C
        "learning_rate": "invscaling",
        "eta0": 0.1,
        "power_t": 0.25,
        "average": True,
        "random_state": problem.seed,
    }
    if problem.schema.classes:
        return SGDClassifier(loss="hinge", **options)
    return SGDRegressor(loss="epsilon_insensitive", **options)


def _as_dask_arrays(problem: Problem) -> tuple[Any, Any]:
    """The encoded rows and their targets, with a chunk for each block."""
    import dask
    import dask.array as da

    target_type = int if problem.schema.classes else float
    row_chunks = []
    target_chunks = []
    for handle in problem.matrix.blocks:
        load = dask.delayed(_ChunkLoader(problem.schema, handle), pure=False, nout=2)
        rows, targets = load()
        row_chunks.append(da.from_delayed(rows, (handle.size, problem.matrix.width), float))
        target_chunks.append(da.from_delayed(targets, (handle.size,), target_type))
    return da.concatenate(row_chunks), da.concatenate(target_chunks)


@dataclass(frozen=True)
class _ChunkLoader:
    """Loads one block's rows and targets."""

    schema: Schema
    handle: BlockHandle

    def __call__(self) -> tuple[Array, Array]:
        block = self.handle.load()
        return block.dense().astype(float), scaled_targets(self.schema, block)
