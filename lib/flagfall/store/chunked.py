"""Uncompressed Zarr 3 arrays with one chunk for each block.

A raw chunk is just its values, so it is written with one call and read by mapping the file. That is
several times faster than going through the zarr package, which opens the same arrays.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from flagfall.errors import UserError
from flagfall.kernels.arrays import Array
from flagfall.store.files import make_folder, map_file, write_json, write_whole

METADATA = "zarr.json"
RAW_CODEC = {"name": "bytes", "configuration": {"endian": "little"}}
TEXT_CODEC = {"name": "vlen-utf8", "configuration": {}}


@dataclass(frozen=True)
class BlockArray:
    """An array whose first dimension counts blocks. Exactly one task writes each block."""

    path: Path
    dtype: str
    block_shape: tuple[int, ...]

    def chunk_path(self, block: int) -> Path:
        return self.path / ".".join(["c", str(block), *"0" * len(self.block_shape)])

    def declare(self, blocks: int, dimensions: Sequence[str], fill: float | str = 0) -> None:
        shape = (blocks, *self.block_shape)
        _declare(self.path, self.dtype, shape, (1, *self.block_shape), dimensions, fill)

    def write(self, block: int, values: Array) -> None:
        assert values.shape == self.block_shape and values.dtype == self.dtype
        write_whole(self.chunk_path(block), values.data)

    def read(self, block: int) -> Array:
        """The block, mapped until the last view of it is dropped."""
        path = self.chunk_path(block)
        try:
            return np.frombuffer(map_file(path), self.dtype).reshape(self.block_shape)
        except (FileNotFoundError, ValueError):
            raise UserError(f"{path} is missing or cut short. Run the job again to rebuild it.") from None

    def holds(self, block: int) -> bool:
        try:
            size = self.chunk_path(block).stat().st_size
        except FileNotFoundError:
            return False
        return size == prod(self.block_shape) * np.dtype(self.dtype).itemsize


def write_group(path: Path, attributes: Any) -> None:
    """Finish a group. Its arrays' metadata is repeated here, which xarray reads first."""
    arrays = {each.parent.name: json.loads(each.read_bytes()) for each in sorted(path.glob(f"*/{METADATA}"))}
    listing = {"kind": "inline", "must_understand": False, "metadata": arrays}
    _write_metadata(path, {"node_type": "group", "attributes": attributes, "consolidated_metadata": listing})


def read_attributes(path: Path) -> Any:
    return json.loads((path / METADATA).read_bytes())["attributes"]


def write_names(path: Path, names: Sequence[str]) -> None:
    """Store the labels of the dimension that `path` is named after."""
    shape = (len(names),)
    _declare(path, "string", shape, shape, [path.name], "")
    texts = [name.encode() for name in names]
    prefixed = (len(text).to_bytes(4, "little") + text for text in texts)
    write_whole(path / "c.0", len(texts).to_bytes(4, "little"), *prefixed)


def write_small(path: Path, values: Array, dimensions: Sequence[str]) -> None:
    """Store a whole array as one chunk."""
    _declare(path, values.dtype.name, values.shape, values.shape, dimensions, 0)
    write_whole(path / ".".join(["c", *"0" * values.ndim]), values.tobytes())


def read_small(path: Path) -> Array:
    try:
        metadata = json.loads((path / METADATA).read_bytes())
        chunk = path / ".".join(["c", *"0" * len(metadata["shape"])])
        return np.frombuffer(chunk.read_bytes(), metadata["data_type"]).reshape(metadata["shape"])
    except (FileNotFoundError, ValueError) as error:
        raise UserError(f"{path} is missing or cut short. Run the job again to rebuild it.") from error


def write_columns(path: Path, width: int, columns: Array, values: Array, dimensions: Sequence[str]) -> None:
    """Store a matrix that is zero but for `values` in `columns`. Zarr needs no chunk for the other columns."""
    if len(columns) == width:
        write_small(path, values, dimensions)
        return
    _declare(path, values.dtype.name, (len(values), width), (len(values), 1), dimensions, 0)
    for column, each in zip(columns, values.T, strict=True):
        write_whole(path / f"c.0.{column}", each.tobytes())


def read_columns(path: Path, columns: Array) -> Array:
    """Of a matrix that `write_columns` or `write_small` stored."""
    try:
        metadata = json.loads((path / METADATA).read_bytes())
        if metadata["chunk_grid"]["configuration"]["chunk_shape"] == metadata["shape"]:
            return read_small(path).take(columns, axis=1)
        content = b"".join((path / f"c.0.{column}").read_bytes() for column in columns)
        return np.frombuffer(content, metadata["data_type"]).reshape(len(columns), metadata["shape"][0]).T
    except (FileNotFoundError, ValueError) as error:
        raise UserError(f"{path} is missing or cut short. Run the job again to rebuild it.") from error


def _declare(
    path: Path,
    dtype: str,
    shape: Sequence[int],
    chunk: Sequence[int],
    dimensions: Sequence[str],
    fill: float | str,
) -> None:
    metadata = {
        "node_type": "array",
        "shape": shape,
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [TEXT_CODEC if dtype == "string" else RAW_CODEC],
        "fill_value": fill,
        "dimension_names": dimensions,
    }
    _write_metadata(path, metadata)


def _write_metadata(path: Path, metadata: dict[str, Any]) -> None:
    make_folder(path)
    write_json(path / METADATA, {"zarr_format": 3, **metadata})
