"""NumPy and Dask arrays as the blocks that the jobs' own code works on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from flagfall.engine.passes import Threads
from flagfall.features.encoding import Encoding
from flagfall.features.matrix import Block, Matrix
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.rows import UNWEIGHTED

BLOCK_ROWS, BLOCK_VALUES = 1 << 18, 1 << 22
CENTRE_SAMPLE = 256
FAR_FROM_ORIGIN = 8  # standard deviations


def is_lazy(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def checked(estimator: BaseEstimator, X: Any, fitting: bool, allow_nan: bool = False) -> Any:
    """X as a two-dimensional NumPy or Dask array of floats. While fitting, the first pass finds any NaN."""
    if not fitting:
        check_is_fitted(estimator)
    options: dict[str, Any] = {"reset": fitting, "dtype": [np.float64, np.float32]}
    if not is_lazy(X):
        finite = "allow-nan" if allow_nan else not fitting
        return validate_data(estimator, X, order="C", ensure_all_finite=finite, **options)
    stand_in = X._meta if hasattr(X, "columns") else np.empty((0, *X.shape[1:]), X.dtype)
    dtype = validate_data(estimator, stand_in, ensure_min_samples=0, **options).dtype
    return (
        (X.to_dask_array() if hasattr(X, "columns") else X)
        .rechunk({1: -1} if X.ndim == 2 else {})
        .astype(dtype)
    )


def as_block(encoding: Encoding, rows: Array, weights: Array | None = None, index: int = 0) -> Block:
    weights = UNWEIGHTED if weights is None else np.array(weights, np.float32)
    values = np.ascontiguousarray(rows).T
    return Block(index, len(rows), values, np.zeros(rows.shape[1]), encoding, complete=True, weights=weights)


def split_rows(X: Array) -> list[slice]:
    step = max(1, min(BLOCK_ROWS, BLOCK_VALUES // X.shape[1]))
    return [slice(start, start + step) for start in range(0, len(X), step)]


def centring(some_rows: Array) -> Encoding:
    """Columns far from the origin are moved to it, or float32 would blur them. Others need no copy."""
    sample = some_rows[:: max(1, len(some_rows) // CENTRE_SAMPLE)]
    with np.errstate(all="ignore"):
        mean: Doubles = np.nan_to_num(sample.mean(0, dtype=float), posinf=0, neginf=0)
        is_far = np.square(mean).sum() > FAR_FROM_ORIGIN**2 * sample.var(0, dtype=float).sum()
    return Encoding.plain(mean.astype(some_rows.dtype).astype(float) * is_far, np.ones(len(mean)))


@dataclass(frozen=True)
class LazyBlock:
    size: int
    delayed: Any

    def load(self) -> Block:
        return self.delayed.compute()


@contextmanager
def array_matrix(X: Any, weights: Any = None) -> Iterator[Matrix]:
    """Arrays in this process's memory run on plain threads, and so never wait for a cluster to start."""
    if is_lazy(X):
        from flagfall.engine.graphs import Graphs, hold

        chunks, sizes = hold(X if weights is None else beside(X, weights))
        if not sum(sizes):
            raise ValueError("Found an array with 0 samples, while a minimum of 1 is required.")
        if is_lazy(chunks[0]):
            from dask import delayed

            first = next(chunk for chunk, size in zip(chunks, sizes, strict=True) if size)
            encoding = centring(first[:CENTRE_SAMPLE, : X.shape[1]].compute())
            wrap = delayed(partial(_chunk_block, encoding))
            lazy = [LazyBlock(size, wrap(chunks[index], index)) for index, size in enumerate(sizes) if size]
            yield Matrix(lazy, encoding, Graphs(), remembers=False)
            return
        parts = [
            (chunk[:, : X.shape[1]], None if weights is None else chunk[:, -1])
            for chunk in chunks
            if len(chunk)
        ]
    else:
        parts = [(X, weights)]
    encoding = centring(parts[0][0])
    cuts = [
        (rows[cut], None if each is None else each[cut]) for rows, each in parts for cut in split_rows(rows)
    ]
    with Threads() as engine:
        yield Matrix([as_block(encoding, *cut, index) for index, cut in enumerate(cuts)], encoding, engine)


def beside(X: Any, column: Any) -> Any:
    """`X` with more columns, which may be of another kind of array or cut into other chunks."""
    if not is_lazy(X):
        return np.column_stack([X, np.asarray(column)])
    import dask.array as da

    column = column.to_dask_array() if hasattr(column, "to_dask_array") else da.asarray(column)
    column = column[:, None] if column.ndim == 1 else column
    if np.isnan(X.shape[0] + column.shape[0]):
        X, column = X.compute_chunk_sizes(), column.compute_chunk_sizes()
    return da.concatenate([X, column.rechunk((X.chunks[0], -1))], axis=1).rechunk({1: -1})


def _chunk_block(encoding: Encoding, chunk: Array, index: int) -> Block:
    width = encoding.width
    return as_block(encoding, chunk[:, :width], chunk[:, width] if chunk.shape[1] > width else None, index)
