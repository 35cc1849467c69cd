"""What every input format provides."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import pyarrow as pa

from flagfall.errors import UserError, some_of
from flagfall.store.files import as_path

# A batch is what a reader yields at once.
BATCH_ROWS = 65_536  # a few columns of this many rows stay in the processor's cache
BATCH_VALUES = 4_000_000
BATCH_BYTES = 16 << 20
# A partition is what one task reads.
PARTITION_ROWS = 1 << 20
PARTITION_VALUES = 1 << 25
MAX_COLUMNS = 20_000
FRAME_FOLDER = "-frame"  # ends the name of the hidden folder that holds a frame from Python

# The words for a missing value in a CSV file.
NA_WORDS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N", "NaT")
# The words for true and false in text, in any letter case.
TRUE_WORDS = ("true", "t", "yes", "y", "1")
FALSE_WORDS = ("false", "f", "no", "n", "0")


@dataclass(frozen=True)
class InputFile:
    """A file as it was found. It counts as unchanged while all three fields are."""

    path: str  # or a URL
    size: int  # in bytes
    modified: int  # in nanoseconds since 1970, or another number that changes with the content

    @classmethod
    def at(cls, path: str) -> Self:
        """Look up the file at `path`. A folder, such as a Zarr store, is summed up as one file."""
        location = as_path(path)
        try:
            entries = location.rglob("*") if location.is_dir() else [location]
            statuses = [entry.stat() for entry in entries if not entry.is_dir()]
        except OSError as error:
            raise UserError(
                f"Cannot open {path}: {error.strerror or 'it is not there'}. Put it back, or correct the input."
            ) from error
        size = sum(status.st_size for status in statuses)
        modified = max(_modified_nanoseconds(status) for status in statuses)
        return cls(path, size, modified)

    def check_unchanged(self) -> None:
        """Raise a `UserError` if the file is no longer as it was found."""
        if self.at(self.path) != self:
            raise UserError(
                f"{self.path} changed while it was being read. Wait until nothing writes to it, and run "
                "the same command again."
            )


def _modified_nanoseconds(status: Any) -> int:
    """Object stores give only seconds."""
    return getattr(status, "st_mtime_ns", None) or int(status.st_mtime * 1e9)


class ReadOptions(NamedTuple):
    """What a file cannot always say for itself. None, or an empty tuple, leaves it to the reader.

    Attributes:
        decimal: The decimal mark of numbers in text.
        date_format: The `strptime` format of dates in text.
        encoding: A CSV file's encoding, if it is not UTF-8.
        header: Whether a CSV file has a header.
        na_values: The words that mean missing, in place of `NA_WORDS`. Here an empty tuple means no words.
        labels: The path of an array that holds the labels of the input array.
        image_shape: The shape of an image with its colours, as a model or a training input has fixed it.
        image_size: The height and width that the user asked for.
        known_words: Pairs of a column and a word like NA that was one of its values in training.
        is_fitted: The input is for a saved model, so an error should not suggest hints.
        was_checked: A run has already read these very files, so they need not be checked again.
    """

    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    header: bool | None = None
    na_values: tuple[str, ...] | None = None
    labels: str | None = None
    image_shape: tuple[int, ...] = ()
    image_size: tuple[int, ...] = ()
    known_words: tuple[tuple[str, str], ...] = ()
    is_fitted: bool = False
    was_checked: bool = False


class Span(NamedTuple):
    """A range of a table that can be read alone."""

    start: int  # in the format's own unit, such as bytes, rows or row groups
    stop: int
    rows: int  # an estimate, unless the table's `has_exact_rows` is true


class Table(ABC):
    """One input, surveyed but not yet read. It is sent to the workers, so it holds nothing open.

    A format sets `file` and `columns`, and implements `spans` and `read`.

    Attributes:
        file: The file as it was when it was opened.
        columns: The type of each column as it is stored. A CSV file's are all text.
        synthetic: The rows are generated, so there is no file to check.
        resizes: It gives images of whatever size is asked for.
        separator: The character between a text file's fields. Files that have one state no types.
        has_exact_rows: The rows of its spans are exact.
        not_features: The columns that are left out of a model by default, each with the reason.
        notes: Sentences on how it is read, where the user may not expect it.
    """

    file: InputFile
    columns: dict[str, pa.DataType]
    synthetic = False
    resizes = False
    separator = ""
    has_exact_rows = True
    not_features: Mapping[str, str] = MappingProxyType({})
    notes: Sequence[str] = ()

    @property
    def partition_rows(self) -> int:
        """How many rows make one task's work."""
        return _rows_within(PARTITION_ROWS, PARTITION_VALUES, len(self.columns))

    @abstractmethod
    def spans(self) -> list[Span]:
        """The smallest ranges that can be read alone, in order. Neighbours can be read as one."""

    @abstractmethod
    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `span` in order, in batches that have at least the named `columns`, as stored."""

    def head(self, columns: Sequence[str]) -> pa.RecordBatch | None:
        """The named `columns` of the first rows, or None if there are no rows."""
        for span in self.spans():
            for batch in self.read(span, columns):
                return batch
        return None

    def describe_row(self, span: Span, row: int) -> str:
        """Where a user finds a row, like "Row 7 of FILE". `row` counts from 0 at the start of `span`."""
        rows_before = sum(other.rows for other in self.spans() if other.start < span.start)
        return f"Row {rows_before + row + 1:,} of {input_name(self.file.path)}"

    def check_unchanged(self) -> None:
        """Raise a `UserError` if the input has changed since it was opened."""
        if not self.synthetic:
            self.file.check_unchanged()

    def for_span(self, span: Span) -> "Table":
        """The table without what reading `span` does not need, so that a task is small to send."""
        return self


def is_frame(path: str) -> bool:
    """Whether the file at `path` holds a frame from Python, or one of its partitions."""
    folder = PurePosixPath(path).parent.name
    return folder.startswith(".") and folder.endswith(FRAME_FOLDER)


def input_name(path: str) -> str:
    """What the user knows the file at `path` as: its path, unless it holds a frame from Python."""
    if not is_frame(path):
        return path
    partition = int(PurePosixPath(path).stem)
    return f"partition {partition} of the data frame" if partition else "the data frame"


def columns_of(schema: pa.Schema, path: str) -> dict[str, pa.DataType]:
    """The type of each column in `schema`. Repeated names are refused, in an error that names `path`."""
    repeated = [name for name, count in Counter(schema.names).items() if count > 1]
    if repeated:
        raise UserError(
            f"{path} has duplicate column names: {some_of(repeated)}. Give each column its own name."
        )
    return {field.name: field.type for field in schema}


def batch_rows(width: int) -> int:
    """How many rows make a batch, when each has `width` values."""
    return _rows_within(BATCH_ROWS, BATCH_VALUES, width)


def _rows_within(max_rows: int, max_values: int, width: int) -> int:
    rows_that_fit = max_values // max(width, 1)
    return max(1, min(max_rows, rows_that_fit))


def even_spans(rows: int, step: int) -> list[Span]:
    """Cut a number of `rows` into spans of `step` rows each. The last may be shorter."""
    spans = []
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        spans.append(Span(start, stop, stop - start))
    return spans


def record_batch(size: int, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    """A batch of `columns` that has `size` rows, even if there are no columns."""
    # Arrow takes a batch's length from its arrays, and keeps it when they are removed.
    with_placeholder = pa.RecordBatch.from_arrays([pa.nulls(size), *columns.values()], ["\0", *columns])
    return with_placeholder.remove_column(0)
