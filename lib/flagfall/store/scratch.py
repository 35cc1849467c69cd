"""What a task keeps about its block for later passes. Losing it costs time, and never changes a result."""

import json
from dataclasses import dataclass
from math import prod
from typing import Protocol

import numpy as np

from flagfall.kernels.arrays import Array
from flagfall.store.caches import Cache

ALIGNMENT = 64  # bytes. Each array starts on a cache line.
HEADER_BYTES = 1024


class Scratch(Protocol):
    """One block's cache of named lists of arrays."""

    def get(self, name: str) -> list[Array] | None:
        """The arrays last put under `name`, which may be read-only, or None if there are none or they are lost."""

    def put(self, name: str, arrays: list[Array]) -> None:
        """Keep `arrays` under `name`, in place of any earlier ones."""


class MemoryScratch:
    """A `Scratch` in this process's memory."""

    def __init__(self) -> None:
        self._arrays: dict[str, list[Array]] = {}

    def get(self, name: str) -> list[Array] | None:
        """See `Scratch.get`."""
        return self._arrays.get(name)

    def put(self, name: str, arrays: list[Array]) -> None:
        """See `Scratch.put`. The arrays are not copied."""
        self._arrays[name] = arrays


@dataclass(frozen=True)
class DiskScratch:
    """A `Scratch` that is mapped from disk. Each name has a file: a JSON header of types and shapes, then the arrays.

    Attributes:
        cache: Holds the files of all blocks.
        block: The block's index.
    """

    cache: Cache
    block: int

    def get(self, name: str) -> list[Array] | None:
        """See `Scratch.get`."""
        content = self.cache.get(self._file_name(name))
        if content is None:
            return None
        arrays = []
        offset = HEADER_BYTES
        try:
            for dtype, shape in json.loads(content[:HEADER_BYTES]):
                array = np.frombuffer(content, dtype, prod(shape), offset).reshape(shape)
                arrays.append(array)
                offset += array.nbytes + _padding_after(array)
        except ValueError:
            return None
        return arrays

    def put(self, name: str, arrays: list[Array]) -> None:
        """See `Scratch.put`."""
        header = json.dumps([(array.dtype.str, array.shape) for array in arrays])
        buffers: list[bytes | memoryview] = [header.ljust(HEADER_BYTES).encode()]
        for array in arrays:
            buffers.append(np.ascontiguousarray(array).data)
            buffers.append(bytes(_padding_after(array)))
        self.cache.put(self._file_name(name), *buffers)

    def _file_name(self, name: str) -> str:
        return f"{name}.{self.block}"


def _padding_after(array: Array) -> int:
    return -array.nbytes % ALIGNMENT
