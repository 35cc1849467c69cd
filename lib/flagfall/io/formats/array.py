"""Arrays as tables: `.npy`, Zarr and MNIST's IDX. Two dimensions are columns, and more are images."""

from collections.abc import Iterator, Sequence
from copy import copy
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError, first_line
from flagfall.io import arrays
from flagfall.io.formats.idx import IdxArray, is_idx
from flagfall.io.streams import is_compressed, open_bytes, split_name
from flagfall.io.table import (
    PARTITION_VALUES,
    InputFile,
    Span,
    Table,
    batch_rows,
    even_spans,
    record_batch,
)
from flagfall.kernels.arrays import Array

IMAGE = "image"
LABEL = "label"
UNNAMED = ""  # the key of a file's only array

StoredArrays = dict[str, Any]  # by name; each has a shape, and reads rows when it is sliced


class ArrayTable(Table):
    """The arrays in `file`, with the array in `labels` as one more column if it is given. Spans count rows."""

    def __init__(self, file: InputFile, labels: InputFile | None) -> None:
        self.file = file
        self._arrays = file
        self._labels = labels
        self._files_to_check = [file]
        if labels:
            # A change to either file is a change to the table.
            self.file = InputFile(file.path, file.size + labels.size, file.modified + labels.modified)
            self._files_to_check.append(labels)
        self.not_features = {LABEL: "label"} if labels else {}

        stored = self._open()
        self.columns = {name: column.type for name, column in _read_columns(stored, 0, 0).items()}
        lengths = {name: array.shape[0] for name, array in stored.items()}
        if len(set(lengths.values())) != 1:
            raise UserError(
                f"The arrays of {file.path} and its labels differ in length: {lengths}. Give matching ones."
            )
        self._rows = max(lengths.values())
        self._row_values = sum(prod(array.shape[1:]) for array in stored.values())

    @property
    def partition_rows(self) -> int:
        """See `Table.partition_rows`. An image is one column, but counts here as all its pixels."""
        rows_that_fit = max(1, PARTITION_VALUES // 2 // self._row_values)
        return min(super().partition_rows, rows_that_fit)

    def spans(self) -> list[Span]:
        """See `Table.spans`. A compressed file is one span."""
        step = max(self._rows, 1) if is_compressed(self.file.path) else self.partition_rows
        return even_spans(self._rows, step)

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """See `Table.read`."""
        stored = self._open()
        # Counting the rows or reading the labels needs no pixels.
        if not columns:
            stored = {}
        elif set(columns) == {LABEL} and LABEL in stored:
            stored = {LABEL: stored[LABEL]}
        for start, stop, rows in even_spans(span.rows, batch_rows(self._row_values)):
            all_columns = _read_columns(stored, span.start + start, span.start + stop)
            yield record_batch(rows, {name: all_columns[name] for name in columns})

    def for_span(self, span: Span) -> Table:
        """See `Table.for_span`. The result does not check a Zarr store for changes: the driver does that."""
        part = copy(self)
        # Checking a store lists all its chunks, which is too slow for every task.
        part._files_to_check = [file for file in self._files_to_check if _is_one_file(file.path)]
        return part

    def check_unchanged(self) -> None:
        """See `Table.check_unchanged`. The labels are checked too."""
        for file in self._files_to_check:
            file.check_unchanged()

    def _open(self) -> StoredArrays:
        stored = _open_arrays(self._arrays)
        if self._labels:
            stored[LABEL] = next(iter(_open_arrays(self._labels).values()))
        return stored


def _is_npy(path: str) -> bool:
    return split_name(path).name.endswith(".npy")


def _is_one_file(path: str) -> bool:
    return _is_npy(path) or is_idx(path)


def _open_arrays(file: InputFile) -> StoredArrays:
    path = file.path
    if is_idx(path):
        return {UNNAMED: IdxArray(file)}
    try:
        opened = _open_npy(file) if _is_npy(path) else _open_zarr(path)
        is_one_array = hasattr(opened, "shape")
        stored = {UNNAMED: opened} if is_one_array else dict(sorted(opened.arrays()))
        if not stored or not all(array.shape for array in stored.values()):
            raise ValueError("it has no rows")
    except (OSError, ValueError, EOFError) as error:
        raise UserError(
            f"Cannot read {path} as an array: {first_line(error)}. Save it again, without objects."
        ) from error
    return stored


def _open_npy(file: InputFile) -> Any:
    if "://" not in file.path:
        return np.load(file.path, mmap_mode="r", allow_pickle=False)
    with open_bytes(file, "NumPy file") as stream:
        return np.load(stream, allow_pickle=False)


def _open_zarr(path: str) -> Any:
    import zarr

    return zarr.open(path, mode="r")


def _read_columns(stored: StoredArrays, start: int, stop: int) -> dict[str, pa.Array]:
    columns: dict[str, pa.Array] = {}
    for name, array in stored.items():
        values = np.asarray(array[start:stop])
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder())
        columns |= _split_into_columns(name, values)
    return columns


def _split_into_columns(name: str, values: Array) -> dict[str, pa.Array]:
    if values.dtype.names:  # a structured array
        return {field: _column(values[field]) for field in values.dtype.names}
    if values.ndim > 2:
        return {name or IMAGE: arrays.from_pixels(values)}
    if values.ndim == 1 or (name and values.shape[1] == 1):
        return {name or "x0": _column(values.ravel())}
    prefix = name or "x"
    by_column = np.ascontiguousarray(values.T)
    return {f"{prefix}{index}": _column(column) for index, column in enumerate(by_column)}


def _column(values: Array) -> pa.Array:
    if values.dtype.kind in "iuf":  # numbers
        return arrays.from_numpy(values)
    if values.dtype.kind in "bMm":  # booleans, times and durations
        return pa.array(values)
    return pa.array(values.tolist(), pa.string())
