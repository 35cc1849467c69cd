"""NumPy and Dask arrays as the blocks that the jobs' own code works on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.passes import Threads
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.columns.rows import UNWEIGHTED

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


def as_block(encoding: Encoding, rows: Array, extras: Array | None, index: int) -> Block:
    """`extras` are the targets if the encoding has any, and otherwise the weights."""
    has_targets = encoding.targets[1] > 0
    weights = UNWEIGHTED if extras is None or has_targets else np.array(extras, np.float32).ravel()
    values = np.ascontiguousarray(rows).T
    block = Block(index, len(rows), values, np.zeros(len(values)), encoding, complete=True, weights=weights)
    if not has_targets or extras is None:
        return block
    joined = np.empty(
        (encoding.targets[1], len(rows)), np.result_type(rows, extras if extras.dtype.kind == "f" else rows)
    )
    joined[: encoding.width], joined[encoding.width :] = values, extras.reshape(len(rows), -1).T
    return replace(block, values=joined, offsets=np.zeros(len(joined)))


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


@dataclass(frozen=True)
class ArrayBlock:
    """Rows and their targets, which are joined only while a task needs them."""

    size: int
    load: Callable[[], Block]


@contextmanager
def array_matrix(X: Any, weights: Any = None, targets: Any = None) -> Iterator[Matrix]:
    """Arrays in this process's memory run on plain threads, and so never wait for a cluster to start."""
    width, extras = X.shape[1], weights if targets is None else targets
    outputs = (0, 0) if targets is None else (width, width + (targets.shape[1] if targets.ndim > 1 else 1))
    if is_lazy(X):
        from dask import delayed

        from flagfall.engine.graphs import Graphs, hold

        chunks, sizes = hold(X if extras is None else beside(X, extras))
        if not (chunks := [chunk for chunk, size in zip(chunks, sizes, strict=True) if size]):
            raise ValueError("Found an array with 0 samples, while a minimum of 1 is required.")
        if is_lazy(chunks[0]):
            encoding = replace(centring(chunks[0][:CENTRE_SAMPLE, :width].compute()), targets=outputs)
            wrap = delayed(partial(_chunk_block, encoding))
            lazy = [
                LazyBlock(size, wrap(chunks[index], index)) for index, size in enumerate(filter(None, sizes))
            ]
            yield Matrix(lazy, encoding, Graphs(), remembers=False)
            return
        parts = [(chunk[:, :width], None if extras is None else chunk[:, width:]) for chunk in chunks]
    else:
        parts = [(X, None if extras is None else np.asarray(extras))]
    encoding = replace(centring(parts[0][0]), targets=outputs)
    cuts = [
        (rows[cut], None if each is None else each[cut]) for rows, each in parts for cut in split_rows(rows)
    ]
    blocks = [
        ArrayBlock(len(cut[0]), partial(as_block, encoding, *cut, index)) for index, cut in enumerate(cuts)
    ]
    with Threads() as engine:
        yield Matrix([block.load() for block in blocks] if targets is None else blocks, encoding, engine)


def beside(X: Any, columns: Any) -> Any:
    """A Dask array with more columns, which may be a NumPy array or cut into other chunks."""
    import dask.array as da

    columns = columns.to_dask_array() if hasattr(columns, "to_dask_array") else da.asarray(columns)
    columns = columns[:, None] if columns.ndim == 1 else columns
    X, columns = (
        each.copy().compute_chunk_sizes() if np.isnan(each.shape[0]) else each for each in (X, columns)
    )
    if len(X) != len(columns):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[len(X), len(columns)]}"
        )
    return da.concatenate([X, columns.rechunk((X.chunks[0], -1))], axis=1).rechunk({1: -1})


def _chunk_block(encoding: Encoding, chunk: Array, index: int) -> Block:
    width = encoding.width
    return as_block(encoding, chunk[:, :width], chunk[:, width:] if chunk.shape[1] > width else None, index)
