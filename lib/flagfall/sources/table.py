"""What every input format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

BATCH_ROWS = 65_536  # a few columns of this many rows stay in the processor's cache
BATCH_VALUES = 4_000_000


@dataclass(frozen=True)
class InputFile:
    """A file as it was found. It counts as unchanged while all three fields are."""

    path: str
    size: int
    modified: int


class Span(NamedTuple):
    """A stretch of a table that can be read alone. `start` and `stop` mean what its format says."""

    start: int
    stop: int
    rows: int


class Table(ABC):
    """One input, surveyed but not yet read. It is sent to the workers, so it holds nothing open."""

    file: InputFile
    columns: dict[str, pa.DataType]
    synthetic = False

    @abstractmethod
    def spans(self) -> list[Span]:
        """The smallest stretches, in order. Neighbours can be read as one."""

    @abstractmethod
    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]: ...


def batch_rows(width: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_VALUES // max(width, 1)))
