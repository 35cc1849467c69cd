"""IDX, the format of MNIST: a header that gives an array's type and shape, and then its values."""

import os
import re
from collections.abc import Generator
from math import prod
from typing import Any

import numpy as np

from flagfall.io.input_file import InputFile
from flagfall.io.streams import open_bytes, split_name
from flagfall.kernels.arrays import Array

IDX_NAME = re.compile(r"[-.]idx\d-ubyte$|\.idx$")
LABELS_NAME = re.compile(r"labels[-.]idx1")
DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}  # by their code in the header


def is_idx(path: str) -> bool:
    """Whether `path` is named like an IDX file, compressed or not."""
    return IDX_NAME.search(split_name(path).name) is not None


def conventional_labels_path(path: str) -> str | None:
    """Where MNIST's naming puts the labels of the images at `path`, or None if it is not named that way."""
    labels_path = re.sub(r"images([-.])idx3(?=[^/]*$)", r"labels\1idx1", path)
    return labels_path if labels_path != path else None


class IdxArray:
    """The array in the IDX `file`. Slices must come in order, since the file is usually compressed.

    Attributes:
        dtype: The type of the values, which are big-endian.
        shape: The array's shape, rows first.
    """

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __init__(self, file: InputFile) -> None:
        self._reader = self._serve_slices(file)
        next(self._reader)  # reads the header

    def __getitem__(self, rows: slice) -> Array:
        if rows.stop <= rows.start:
            return np.empty((0, *self.shape[1:]), self.dtype)
        return self._reader.send(rows)

    def _serve_slices(self, file: InputFile) -> Generator[Any, slice, None]:
        """A generator, so that every read is inside `open_bytes`, which words faults and closes the file."""
        with open_bytes(file, "IDX file") as stream:
            self.dtype, self.shape = _read_header(stream)
            row_bytes = prod(self.shape[1:]) * self.dtype.itemsize
            next_row = 0
            rows = yield None
            while True:
                if rows.start > next_row:
                    stream.seek((rows.start - next_row) * row_bytes, os.SEEK_CUR)
                size = (rows.stop - rows.start) * row_bytes
                content = stream.read(size)
                if len(content) < size:
                    raise EOFError("it ends early")
                next_row = rows.stop
                rows = yield np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])


def _read_header(stream: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """Two zero bytes, the type's code, the number of dimensions, and then 32 bits for each dimension."""
    match list(stream.read(4)):
        case [0, 0, type_code, dimensions] if type_code in DTYPES and dimensions > 0:
            shape = np.frombuffer(stream.read(4 * dimensions), ">u4")
            return np.dtype(DTYPES[type_code]), tuple(shape.tolist())
    raise OSError("it does not begin like one")
