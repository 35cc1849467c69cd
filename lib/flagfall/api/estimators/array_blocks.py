"""NumPy and Dask arrays as the blocks that the jobs' own code works on.

A row's "extras" are the columns that come with it: its targets if the encoding has any, or else its weight.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from flagfall.dataset.encoding import NO_TARGETS, Encoding
from flagfall.dataset.matrix import Block, BlockHandle, Matrix
from flagfall.engine.passes import Threads
from flagfall.kernels.arrays import Array, Doubles

MAX_BLOCK_ROWS = 1 << 18
MAX_BLOCK_VALUES = 1 << 22
CENTRE_SAMPLE = 256  # rows that decide whether to centre
FAR_FROM_ORIGIN = 8  # standard deviations


def is_lazy(array: Any) -> bool:
    """Whether `array` is a Dask array, frame or series."""
    return hasattr(array, "__dask_graph__")


def checked(estimator: BaseEstimator, X: Any, fitting: bool, allow_nan: bool = False) -> Any:
    """Validate rows as scikit-learn does. Only the shape and the names of a Dask collection are checked.

    Args:
        estimator: It records the number and the names of the columns if `fitting`, and otherwise checks them.
        X: An array or a frame, lazy or not.
        fitting: If true, no time is spent looking for NaN, since the fit's first pass will find any.
        allow_nan: Accept NaN, but not infinity.

    Returns:
        A two-dimensional NumPy or Dask array of floats. A Dask array's chunks hold whole rows.
    """
    if not fitting:
        check_is_fitted(estimator)
    options: dict[str, Any] = {"reset": fitting, "dtype": [np.float64, np.float32]}
    if not is_lazy(X):
        finite = "allow-nan" if allow_nan else not fitting
        return validate_data(estimator, X, order="C", ensure_all_finite=finite, **options)
    is_frame = hasattr(X, "columns")
    no_rows = X._meta if is_frame else np.empty((0, *X.shape[1:]), X.dtype)
    dtype = validate_data(estimator, no_rows, ensure_min_samples=0, **options).dtype
    array = X.to_dask_array() if is_frame else X
    return array.rechunk({1: -1}).astype(dtype)


def map_rows(function: Callable[[Array], Array], X: Any) -> Any:
    """Apply `function`, which gives a result for each row, to `X`: at once, or lazily for a Dask array."""
    if not is_lazy(X):
        return function(X)
    X = X.rechunk({1: -1})
    empty = function(np.empty((0, X.shape[1]), X.dtype))
    if empty.ndim == 1:
        return X.map_blocks(function, drop_axis=1, meta=empty)
    return X.map_blocks(function, chunks=(X.chunks[0], empty.shape[1:]), meta=empty)


def split_rows(X: Array) -> list[slice]:
    """Slices that cut the rows of `X` into blocks."""
    step = max(1, min(MAX_BLOCK_ROWS, MAX_BLOCK_VALUES // X.shape[1]))
    return [slice(start, start + step) for start in range(0, len(X), step)]


@contextmanager
def array_matrix(X: Any, weights: Any = None, targets: Any = None) -> Iterator[Matrix]:
    """Present an array as a matrix.

    Arrays in this process's memory run on plain threads, and so never wait for a cluster to start.

    Args:
        X: A result of `checked`.
        weights: One for each row. They are ignored if there are `targets`.
        targets: A value or a row of values for each row.

    Yields:
        The matrix. Its encoding may centre the columns, so results need `Encoding.to_own_units`.
    """
    width = X.shape[1]
    extras = weights if targets is None else targets
    target_columns = _target_columns(width, targets)
    if is_lazy(X):
        chunks, sizes = _held_chunks(X if extras is None else _beside(X, extras))
        if is_lazy(chunks[0]):
            yield _lazy_matrix(chunks, sizes, width, target_columns)
            return
        parts = [_Part.of_chunk(chunk, width) for chunk in chunks]
    else:
        parts = [_Part(X, None if extras is None else np.asarray(extras))]
    encoding = _encoding(parts[0].rows, target_columns)
    with Threads() as engine:
        yield Matrix(_blocks_in_memory(parts, encoding), encoding, engine)


class _Part(NamedTuple):
    """Some consecutive rows in memory."""

    rows: Array
    extras: Array | None

    @classmethod
    def of_chunk(cls, chunk: Array, width: int) -> "_Part":
        extras = chunk[:, width:] if chunk.shape[1] > width else None
        return cls(chunk[:, :width], extras)

    def split(self) -> Iterator["_Part"]:
        for rows in split_rows(self.rows):
            extras = None if self.extras is None else self.extras[rows]
            yield _Part(self.rows[rows], extras)

    def block(self, encoding: Encoding, index: int) -> Block:
        size, width = self.rows.shape
        values = np.ascontiguousarray(self.rows).T
        block = Block(index, size, values, np.zeros(width), encoding, complete=True)
        if self.extras is None:
            return block
        if encoding.targets == NO_TARGETS:
            return replace(block, weights=np.array(self.extras, np.float32).ravel())
        # Class codes are integers, which must not widen float32 rows.
        dtype = np.result_type(values, self.extras) if self.extras.dtype.kind == "f" else values.dtype
        joined = np.empty((encoding.targets[1], size), dtype)
        joined[:width] = values
        joined[width:] = self.extras.reshape(size, -1).T
        return replace(block, values=joined, offsets=np.zeros(len(joined)))


@dataclass(frozen=True)
class _LazyBlock:
    """A chunk of a Dask array. The `Graphs` engine puts `delayed` in its graph."""

    size: int
    delayed: Any

    def load(self) -> Block:
        return self.delayed.compute()


@dataclass(frozen=True)
class _ArrayBlock:
    """Rows and their targets, which are joined only while a task needs them."""

    size: int
    load: Callable[[], Block]


def _target_columns(width: int, targets: Any) -> tuple[int, int]:
    if targets is None:
        return NO_TARGETS
    count = targets.shape[1] if targets.ndim > 1 else 1
    return width, width + count


def _encoding(some_rows: Array, target_columns: tuple[int, int]) -> Encoding:
    """Rows far from the origin are moved to it, or float32 would blur them. Others need no copy."""
    sample = some_rows[:: max(1, len(some_rows) // CENTRE_SAMPLE)]
    with np.errstate(all="ignore"):
        mean: Doubles = np.nan_to_num(sample.mean(0, dtype=float), posinf=0, neginf=0)
        is_far = np.square(mean).sum() > FAR_FROM_ORIGIN**2 * sample.var(0, dtype=float).sum()
    # The centre is rounded to the rows' type, because kernels subtract it in that type.
    centre = mean.astype(some_rows.dtype).astype(float) if is_far else np.zeros(len(mean))
    return replace(Encoding.plain(centre, np.ones(len(mean))), targets=target_columns)


def _blocks_in_memory(parts: list[_Part], encoding: Encoding) -> list[BlockHandle]:
    block_parts = [block_part for part in parts for block_part in part.split()]
    if encoding.targets == NO_TARGETS:
        return [part.block(encoding, index) for index, part in enumerate(block_parts)]
    return [
        _ArrayBlock(len(part.rows), partial(part.block, encoding, index))
        for index, part in enumerate(block_parts)
    ]


def _held_chunks(array: Any) -> tuple[list[Any], list[int]]:
    """The chunks that have rows, and their sizes. They are NumPy arrays if all fit in memory."""
    from flagfall.engine.graphs import prepare_chunks  # imports dask

    chunks, sizes = prepare_chunks(array)
    if not any(sizes):
        raise ValueError("Found an array with 0 samples, while a minimum of 1 is required.")
    with_rows = [index for index, size in enumerate(sizes) if size]
    return [chunks[index] for index in with_rows], [sizes[index] for index in with_rows]


def _lazy_matrix(chunks: list[Any], sizes: list[int], width: int, target_columns: tuple[int, int]) -> Matrix:
    from dask import delayed

    from flagfall.engine.graphs import Graphs  # imports dask

    encoding = _encoding(chunks[0][:CENTRE_SAMPLE, :width].compute(), target_columns)
    as_block = delayed(partial(_chunk_block, encoding))
    blocks = [_LazyBlock(size, as_block(chunks[index], index)) for index, size in enumerate(sizes)]
    return Matrix(blocks, encoding, Graphs(), keeps_scratch=False)


def _chunk_block(encoding: Encoding, chunk: Array, index: int) -> Block:
    return _Part.of_chunk(chunk, encoding.width).block(encoding, index)


def _beside(X: Any, columns: Any) -> Any:
    """The Dask array `X` with more `columns`, which may be a NumPy array or cut into other chunks."""
    import dask.array as da

    columns = columns.to_dask_array() if hasattr(columns, "to_dask_array") else da.asarray(columns)
    if columns.ndim == 1:
        columns = columns[:, None]
    X = _with_known_sizes(X)
    columns = _with_known_sizes(columns)
    if len(X) != len(columns):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[len(X), len(columns)]}"
        )
    return da.concatenate([X, columns.rechunk((X.chunks[0], -1))], axis=1).rechunk({1: -1})


def _with_known_sizes(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array
