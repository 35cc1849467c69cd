"""What every input format provides."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import NamedTuple, Self

import pyarrow as pa

from flagfall.errors import UserError, some_of
from flagfall.store.files import as_path

BATCH_ROWS = 65_536  # a few columns of this many rows stay in the processor's cache
BATCH_VALUES = 4_000_000
BATCH_BYTES = 16 << 20
PARTITION_ROWS, PARTITION_VALUES = 1 << 20, 1 << 25
MAX_COLUMNS = 20_000
NA_WORDS = (
    "NA",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "NULL",
    "null",
    "#N/A",
    "<NA>",
    "\\N",
    "NaT",
)  # missing in a CSV file
FRAME_FOLDER = "-frame"  # ends the name of the hidden folder that holds a frame from Python


@dataclass(frozen=True)
class InputFile:
    """A file as it was found. It counts as unchanged while all three fields are."""

    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, path: str) -> Self:
        """A file, or a folder such as a Zarr store that counts as one."""
        place = as_path(path)
        try:
            entries = place.rglob("*") if place.is_dir() else [place]
            statuses = [entry.stat() for entry in entries if not entry.is_dir()]
        except OSError as error:
            raise UserError(
                f"Cannot open {path}: {error.strerror or 'it is not there'}. Put it back, or correct the input."
            ) from error
        times = (getattr(status, "st_mtime_ns", None) or int(status.st_mtime * 1e9) for status in statuses)
        return cls(path, sum(status.st_size for status in statuses), max(times))

    def check_unchanged(self) -> None:
        if self.at(self.path) != self:
            raise UserError(
                f"{self.path} changed while it was being read. Wait until nothing writes to it, and run "
                "the same command again."
            )


class ReadOptions(NamedTuple):
    """What a file cannot always say for itself."""

    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    header: bool | None = None
    na_values: tuple[str, ...] | None = None
    labels: str | None = None
    image_shape: tuple[int, ...] = ()  # with the colours, as a model or a training input has fixed it
    image_size: tuple[int, ...] = ()  # the height and width that the user asked for
    known_words: tuple[tuple[str, str], ...] = ()  # (column, word like NA) pairs that training had as values
    is_fitted: bool = False  # the input is for a saved model, so hints cannot help
    was_checked: bool = False  # a run has already read these very files


class Span(NamedTuple):
    """A stretch of a table that can be read alone. `start` and `stop` mean what its format says.

    `rows` is an estimate where only reading can tell.
    """

    start: int
    stop: int
    rows: int


class Table(ABC):
    """One input, surveyed but not yet read. It is sent to the workers, so it holds nothing open."""

    file: InputFile
    columns: dict[str, pa.DataType]  # as stored: a CSV file's are all text
    synthetic = False
    resizes = False  # it gives images of whatever size is asked for
    separator = ""  # of a text file's fields. Files that have one state no types.
    counts_rows = True  # its spans' rows are exact
    not_features: Mapping[str, str] = MappingProxyType({})  # columns left out by default, with reasons
    notes: Sequence[str] = ()  # how it is read, where the user may not expect it

    @property
    def partition_rows(self) -> int:
        """How many rows make one task's work."""
        return max(1, min(PARTITION_ROWS, PARTITION_VALUES // max(len(self.columns), 1)))

    @abstractmethod
    def spans(self) -> list[Span]:
        """The smallest stretches, in order. Neighbours can be read as one."""

    @abstractmethod
    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]: ...

    def head(self, columns: Sequence[str]) -> pa.RecordBatch | None:
        """The first rows, if there are any."""
        batches = (batch for span in self.spans() for batch in self.read(span, columns))
        return next(batches, None)

    def place(self, span: Span, row: int) -> str:
        """Where a user finds this row of the span."""
        before = sum(each.rows for each in self.spans() if each.start < span.start)
        return f"Row {before + row + 1:,} of {input_name(self.file.path)}"

    def check_unchanged(self) -> None:
        if not self.synthetic:
            self.file.check_unchanged()

    def only(self, span: Span) -> "Table":
        """The table without what reading `span` does not need."""
        return self


def is_frame(path: str) -> bool:
    """Whether the file holds a frame from Python, or one of its partitions."""
    folder = PurePosixPath(path).parent.name
    return folder.startswith(".") and folder.endswith(FRAME_FOLDER)


def input_name(path: str) -> str:
    """What the user knows a file as."""
    if not is_frame(path):
        return path
    partition = int(PurePosixPath(path).stem)
    return f"partition {partition} of the data frame" if partition else "the data frame"


def columns_of(schema: pa.Schema, path: str) -> dict[str, pa.DataType]:
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise UserError(
            f"{path} has duplicate column names: {some_of(repeated)}. Give each column its own name."
        )
    return {field.name: field.type for field in schema}


def batch_rows(width: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_VALUES // max(width, 1)))


def even_spans(rows: int, step: int) -> list[Span]:
    return [Span(start, min(start + step, rows), min(step, rows - start)) for start in range(0, rows, step)]


def record_batch(size: int, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    """A batch that knows its size even with no columns."""
    return pa.RecordBatch.from_arrays([pa.nulls(size), *columns.values()], ["\0", *columns]).remove_column(0)
