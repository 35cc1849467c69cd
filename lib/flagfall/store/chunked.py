"""Uncompressed Zarr 3 arrays with one chunk for each block.

A raw chunk is just its values, so it is written with one call and read by mapping the file. That is
several times faster than going through the zarr package, which opens the same arrays.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from flagfall.errors import UserError
from flagfall.kernels.arrays import Array
from flagfall.store.caches import Cache
from flagfall.store.files import (
    file_sizes,
    is_local,
    make_folder,
    map_file,
    write_json,
    write_new,
    write_whole,
)

METADATA = "zarr.json"
RAW_CODEC = {"name": "bytes", "configuration": {"endian": "little"}}
TEXT_CODEC = {"name": "vlen-utf8", "configuration": {}}


@dataclass(frozen=True)
class BlockArray:
    """An array whose first dimension counts blocks. Exactly one task writes each block.

    Attributes:
        path: The array's folder.
        dtype: NumPy's name for the type of its values.
        block_shape: The shape of one block, which is the array's without its first dimension.
        cache: For an array that never changes, where to keep a copy of each chunk that is read.
        cache_name: Tells its chunks from those of other arrays in the cache.
    """

    path: Path
    dtype: str
    block_shape: tuple[int, ...]
    cache: Cache | None = None
    cache_name: str = ""

    def chunk_path(self, block: int) -> Path:
        """The file that holds the block with the index `block`."""
        return self.path / self._chunk_name(block)

    def declare(self, blocks: int, dimensions: Sequence[str], fill: float | str = 0) -> None:
        """Make the array's folder, and write its metadata.

        Args:
            blocks: How many blocks it has.
            dimensions: The name of each dimension, that of the blocks first.
            fill: What Zarr's readers give for a block that has no chunk.
        """
        shape = (blocks, *self.block_shape)
        chunk_shape = (1, *self.block_shape)
        _declare_array(self.path, self.dtype, shape, chunk_shape, dimensions, fill)

    def write(self, block: int, values: Array) -> None:
        """Store `values`, a C-contiguous array of the block's shape and type, as the block with the index `block`.

        In an object store, a chunk that exists is left alone. A run may be built in place there, and a task that
        wakes on a frozen worker must not write over a later run.
        """
        assert values.shape == self.block_shape and values.dtype == self.dtype
        path = self.chunk_path(block)
        if is_local(path):
            write_whole(path, values.data)
        else:
            write_new(path, values.tobytes())

    def read(self, block: int) -> Array:
        """The block with the index `block`, read-only, and mapped until the last view of it is dropped.

        Raises:
            UserError: If its chunk is missing or cut short.
        """
        path = self.chunk_path(block)
        with _explaining_damage(path):
            content = self._cached_content(self.cache, block) if self.cache else map_file(path)
            return np.frombuffer(content, self.dtype).reshape(self.block_shape)

    def holds(self, block: int) -> bool:
        """Whether the chunk of the block with the index `block` exists and has the right size."""
        try:
            return self.chunk_path(block).stat().st_size == self.chunk_bytes
        except FileNotFoundError:
            return False

    def holds_all(self, blocks: int) -> bool:
        """Whether it `holds` each of so many `blocks`, from one listing."""
        sizes = file_sizes(self.path)
        return all(sizes.get(self._chunk_name(block)) == self.chunk_bytes for block in range(blocks))

    @property
    def chunk_bytes(self) -> int:
        """The size of a whole chunk."""
        return prod(self.block_shape) * np.dtype(self.dtype).itemsize

    def _chunk_name(self, block: int) -> str:
        other_indices = [0] * len(self.block_shape)
        return _chunk_name([block, *other_indices])

    def _cached_content(self, cache: Cache, block: int) -> Any:
        name = f"{self.cache_name}.{block}"
        content = cache.get(name)
        if content is None or len(content) != self.chunk_bytes:
            content = map_file(self.chunk_path(block))
            cache.put(name, memoryview(content))
        return content


def write_group(path: Path, attributes: Any) -> None:
    """Finish the group at `path` by writing its metadata, with its `attributes`.

    The metadata of its arrays is repeated there (consolidated), where xarray looks first.
    """
    folders = [file.parent for file in sorted(path.glob(f"*/{METADATA}"))]
    arrays = {folder.name: _read_metadata(folder) for folder in folders}
    consolidated = {"kind": "inline", "must_understand": False, "metadata": arrays}
    metadata = {"node_type": "group", "attributes": attributes, "consolidated_metadata": consolidated}
    _write_metadata(path, metadata)


def read_attributes(path: Path) -> Any:
    """The attributes of the group at `path`."""
    return _read_metadata(path)["attributes"]


def write_names(path: Path, names: Sequence[str]) -> None:
    """Store `names` as the labels of the dimension that `path` is named after."""
    shape = (len(names),)
    _declare_array(path, "string", shape, shape, [path.name], "")
    # Zarr's vlen-utf8: the number of strings, and then each one after its length.
    buffers = [_uint32(len(names))]
    for name in names:
        encoded = name.encode()
        buffers.append(_uint32(len(encoded)) + encoded)
    write_whole(_chunk_path(path, [0]), *buffers)


def write_small(path: Path, values: Array, dimensions: Sequence[str]) -> None:
    """Store `values` at `path` as an array of one chunk, whose `dimensions` have the given names."""
    _declare_array(path, values.dtype.name, values.shape, values.shape, dimensions, 0)
    write_whole(_chunk_path(path, [0] * values.ndim), values.tobytes())


def read_small(path: Path) -> Array:
    """The array that `write_small` stored at `path`, read-only. Raises a `UserError` if it is damaged."""
    with _explaining_damage(path):
        metadata = _read_metadata(path)
        shape = metadata["shape"]
        content = _chunk_path(path, [0] * len(shape)).read_bytes()
        return np.frombuffer(content, metadata["data_type"]).reshape(shape)


def write_columns(path: Path, width: int, columns: Array, values: Array, dimensions: Sequence[str]) -> None:
    """Store a matrix that is zero outside some columns. Zarr needs no chunks for the others.

    Args:
        path: The array's folder.
        width: How many columns the whole matrix has.
        columns: The ascending indices of the columns that are not zero.
        values: Those columns, with the shape (rows, len(columns)).
        dimensions: The names of the two dimensions.
    """
    if len(columns) == width:
        write_small(path, values, dimensions)
        return
    rows = len(values)
    _declare_array(path, values.dtype.name, (rows, width), (rows, 1), dimensions, 0)
    for column, column_values in zip(columns, values.T, strict=True):
        write_whole(_chunk_path(path, [0, column]), column_values.tobytes())


def read_columns(path: Path, columns: Array) -> Array:
    """The columns with the indices `columns` of a matrix that `write_columns` or `write_small` stored at `path`.

    Raises:
        UserError: If one of them was not stored, or is damaged.
    """
    with _explaining_damage(path):
        metadata = _read_metadata(path)
        is_one_chunk = metadata["chunk_grid"]["configuration"]["chunk_shape"] == metadata["shape"]
        if is_one_chunk:
            return read_small(path).take(columns, axis=1)
        rows = metadata["shape"][0]
        content = b"".join(_chunk_path(path, [0, column]).read_bytes() for column in columns)
        return np.frombuffer(content, metadata["data_type"]).reshape(len(columns), rows).T


def _chunk_path(array_path: Path, indices: Sequence[int]) -> Path:
    return array_path / _chunk_name(indices)


def _chunk_name(indices: Sequence[int]) -> str:
    return ".".join(["c", *map(str, indices)])


def _uint32(number: int) -> bytes:
    return number.to_bytes(4, "little")


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError) as error:
        raise UserError(f"{path} is missing or cut short. Run the job again to rebuild it.") from error


def _declare_array(
    path: Path,
    dtype: str,
    shape: Sequence[int],
    chunk_shape: Sequence[int],
    dimensions: Sequence[str],
    fill: float | str,
) -> None:
    metadata = {
        "node_type": "array",
        "shape": shape,
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [TEXT_CODEC if dtype == "string" else RAW_CODEC],
        "fill_value": fill,
        "dimension_names": dimensions,
    }
    _write_metadata(path, metadata)


def _read_metadata(path: Path) -> dict[str, Any]:
    return json.loads((path / METADATA).read_bytes())


def _write_metadata(path: Path, metadata: dict[str, Any]) -> None:
    make_folder(path)
    write_json(path / METADATA, {"zarr_format": 3, **metadata})
