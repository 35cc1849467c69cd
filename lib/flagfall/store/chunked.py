"""Uncompressed Zarr 3 arrays with one chunk for each block.

A raw chunk is just its values, so it is written with one call and read by mapping the file. That is
several times faster than going through the zarr package, which opens the same arrays.
"""

import json
import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from flagfall.errors import UserError
from flagfall.kernels.jit import Array

METADATA = "zarr.json"
MAP_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)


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
        if not self.holds(block):
            raise UserError(
                f"{path} is missing or cut short. Run the job again to rebuild it; on a cluster, "
                "the run folder must be on a disk that every worker sees."
            )
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, flags=MAP_FLAGS, prot=mmap.PROT_READ)
        return np.frombuffer(mapped, self.dtype).reshape(self.block_shape)

    def holds(self, block: int) -> bool:
        try:
            size = self.chunk_path(block).stat().st_size
        except FileNotFoundError:
            return False
        return size == prod(self.block_shape) * np.dtype(self.dtype).itemsize


def write_whole(path: Path, content: bytes | memoryview) -> None:
    """Write a file so that a reader, or a retry of the same task, never sees part of it."""
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_group(path: Path, attributes: dict[str, Any]) -> None:
    _write_metadata(path, {"node_type": "group", "attributes": attributes})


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
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
        "fill_value": fill,
        "dimension_names": dimensions,
    }
    _write_metadata(path, metadata)


def _write_metadata(path: Path, metadata: dict[str, Any]) -> None:
    path.mkdir(parents=True, exist_ok=True)
    write_whole(path / METADATA, json.dumps({"zarr_format": 3, **metadata}, indent=1).encode())
