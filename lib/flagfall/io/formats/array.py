"""Arrays as tables: `.npy`, Zarr and MNIST's IDX. Two dimensions are columns, and more are images."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError, first_line
from flagfall.io import arrays
from flagfall.io.streams import open_bytes, split_name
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

IMAGE, LABEL = "image", "label"
IDX_NAME = re.compile(r"[-.]idx\d-ubyte$|\.idx$")
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def usual_labels(path: str) -> str:
    """The name that an IDX file's labels usually have."""
    return re.sub(r"images([-.])idx3(?=[^/]*$)", r"labels\1idx1", path)


class ArrayTable(Table):
    """Spans count rows."""

    def __init__(self, file: InputFile, labels: InputFile | None) -> None:
        self._files = [file, labels] if labels else [file]
        self._paths = file.path, labels.path if labels else None
        self.file = (
            InputFile(file.path, file.size + labels.size, file.modified + labels.modified) if labels else file
        )
        stored = self._open()
        self.not_features = {LABEL: "label"} if labels else {}
        self.columns = {name: column.type for name, column in _columns(stored, 0, 0).items()}
        lengths = {name: array.shape[0] for name, array in stored.items()}
        if len(set(lengths.values())) != 1:
            raise UserError(
                f"The arrays of {file.path} and its labels differ in length: {lengths}. Give matching ones."
            )
        self._rows = max(lengths.values())
        self._width = sum(prod(array.shape[1:]) for array in stored.values())

    @property
    def partition_rows(self) -> int:
        return min(super().partition_rows, max(1, PARTITION_VALUES // 2 // self._width))

    def spans(self) -> list[Span]:
        return even_spans(
            self._rows, self._rows + 1 if split_name(self.file.path)[1] else self.partition_rows
        )

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        stored = self._open()
        if set(columns) <= {LABEL} & set(stored):
            stored = {LABEL: stored[LABEL]} if columns else {}
        for start, stop, rows in even_spans(span.rows, batch_rows(self._width)):
            found = _columns(stored, span.start + start, span.start + stop)
            yield record_batch(rows, {name: found[name] for name in columns})

    def only(self, span: Span) -> Table:
        part = copy(self)
        # Checking a Zarr store lists all its chunks, which is too slow for every task. The driver does it.
        part._files = [file for file in self._files if _is_one_file(file.path)]
        return part

    def check_unchanged(self) -> None:
        for file in self._files:
            file.check_unchanged()

    def _open(self) -> dict[str, Any]:
        path, labels = self._paths
        return _open_arrays(path) | ({LABEL: next(iter(_open_arrays(labels).values()))} if labels else {})


class _Idx:
    """An IDX file, which is read forwards because it is usually compressed."""

    def __init__(self, path: str) -> None:
        self._parts = self._read(path)
        next(self._parts)

    def __getitem__(self, rows: slice) -> Array:
        return (
            self._parts.send(rows) if rows.stop > rows.start else np.empty((0, *self.shape[1:]), self.dtype)
        )

    def _read(self, path: str) -> Any:
        with open_bytes(path, "IDX file") as stream:
            magic = stream.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in IDX_TYPES or not magic[3]:
                raise OSError("it does not begin like one")
            self.dtype = np.dtype(IDX_TYPES[magic[2]])
            self.shape = tuple(np.frombuffer(stream.read(4 * magic[3]), ">u4").tolist())
            row_bytes, position, part = prod(self.shape[1:]) * self.dtype.itemsize, 0, None
            while True:
                rows = yield part
                if rows.start > position:
                    stream.seek((rows.start - position) * row_bytes, 1)
                content, position = stream.read((rows.stop - rows.start) * row_bytes), rows.stop
                if len(content) < (rows.stop - rows.start) * row_bytes:
                    raise EOFError("it ends early")
                part = np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])


def _is_one_file(path: str) -> bool:
    name = split_name(path)[0]
    return name.endswith(".npy") or bool(IDX_NAME.search(name))


def _open_arrays(path: str) -> dict[str, Any]:
    """By name, or under "" for a file of one array."""
    name = split_name(path)[0]
    if IDX_NAME.search(name):
        return {"": _Idx(path)}
    try:
        if name.endswith(".npy") and "://" in path:
            with open_bytes(path, "NumPy file") as stream:
                found: Any = np.load(stream, allow_pickle=False)
        elif name.endswith(".npy"):
            found = np.load(path, mmap_mode="r", allow_pickle=False)
        else:
            import zarr

            found = zarr.open(path, mode="r")
        stored = {"": found} if hasattr(found, "shape") else dict(sorted(found.arrays()))
        if not stored or not all(array.shape for array in stored.values()):
            raise ValueError("it has no rows")
    except (OSError, ValueError, EOFError) as error:
        raise UserError(
            f"Cannot read {path} as an array: {first_line(error)}. Save it again, without objects."
        ) from error
    return stored


def _columns(stored: dict[str, Any], start: int, stop: int) -> dict[str, pa.Array]:
    columns: dict[str, pa.Array] = {}
    for name, array in stored.items():
        values = np.asarray(array[start:stop])
        values = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder())
        if values.dtype.names:
            columns |= {field: _column(values[field]) for field in values.dtype.names}
        elif values.ndim > 2:
            columns[name or IMAGE] = arrays.from_pixels(values)
        elif values.ndim == 1 or (name and values.shape[1] == 1):
            columns[name or "x0"] = _column(values.ravel())
        else:
            columns |= {
                f"{name or 'x'}{place}": _column(each)
                for place, each in enumerate(np.ascontiguousarray(values.T))
            }
    return columns


def _column(values: Array) -> pa.Array:
    if values.dtype.kind in "iuf":
        return arrays.from_numpy(values)
    return pa.array(values) if values.dtype.kind in "bMm" else pa.array(values.tolist(), pa.string())
