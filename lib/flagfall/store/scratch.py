"""What a task keeps about its block for later passes. Losing it costs time, and never changes a result."""

import json
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Protocol

import numpy as np

from flagfall.kernels.arrays import Array
from flagfall.store.files import map_file, write_whole

ALIGNMENT = 64
HEADER_BYTES = 1024


class Scratch(Protocol):
    def get(self, name: str) -> list[Array] | None: ...

    def put(self, name: str, arrays: list[Array]) -> None: ...


class MemoryScratch:
    def __init__(self) -> None:
        self._kept: dict[str, list[Array]] = {}

    def get(self, name: str) -> list[Array] | None:
        return self._kept.get(name)

    def put(self, name: str, arrays: list[Array]) -> None:
        self._kept[name] = arrays


@dataclass(frozen=True)
class DiskScratch:
    """One file for each name: a line of types and shapes, then the arrays. Any worker can map it."""

    folder: Path
    block: int

    def get(self, name: str) -> list[Array] | None:
        try:
            content = map_file(self.folder / f"{name}.{self.block}")
            arrays, start = [], HEADER_BYTES
            for dtype, shape in json.loads(content[:HEADER_BYTES]):
                arrays.append(np.frombuffer(content, dtype, prod(shape), start).reshape(shape))
                start += arrays[-1].nbytes + -arrays[-1].nbytes % ALIGNMENT
        except (FileNotFoundError, ValueError):
            return None
        return arrays

    def put(self, name: str, arrays: list[Array]) -> None:
        header = json.dumps([(array.dtype.str, array.shape) for array in arrays])
        pieces: list[bytes | memoryview] = [header.ljust(HEADER_BYTES).encode()]
        for array in arrays:
            pieces += [np.ascontiguousarray(array).data, bytes(-array.nbytes % ALIGNMENT)]
        write_whole(self.folder / f"{name}.{self.block}", *pieces)
