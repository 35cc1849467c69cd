"""What every input format provides."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import NamedTuple

import pyarrow as pa

from flagfall.errors import UserError, some_of
from flagfall.io.input_file import InputFile
from flagfall.io.read_ahead import READ_AHEAD_BYTES, ByteRange, ReadAhead, RemoteFile
from flagfall.store.remote import is_remote, replies_have_versions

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
        reads_from_source: All that it reads comes from `source`.
        prefetched: The bytes that are on their way, in a copy that `prefetching` has made.
    """

    file: InputFile
    columns: dict[str, pa.DataType]
    synthetic = False
    resizes = False
    separator = ""
    has_exact_rows = True
    not_features: Mapping[str, str] = MappingProxyType({})
    notes: Sequence[str] = ()
    reads_from_source = False
    prefetched: RemoteFile | None = None

    @property
    def source(self) -> InputFile | RemoteFile:
        """What a format gives to `open_bytes`."""
        return self.prefetched or self.file

    @property
    def reads_notice_changes(self) -> bool:
        """Whether reading a file that has changed is an error, with no call of `check_unchanged`."""
        return self.reads_from_source and replies_have_versions(self.file.path)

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

    def byte_ranges(self, span: Span, columns: Sequence[str]) -> list[list[ByteRange]]:
        """The bytes that `read` will need, if that is known. The ranges of one list are read side by side."""
        return []

    @property
    def needs_cutting(self) -> bool:
        """Whether `spans` would have to search the file, which is work for a worker: see `use_spans`."""
        return False

    def use_spans(self, spans: list[Span]) -> None:
        """Keep the `spans` that a worker has found in its copy of a table that `needs_cutting`."""
        raise NotImplementedError

    def head(self, columns: Sequence[str]) -> pa.RecordBatch | None:
        """The named `columns` of the first rows, or None if there are no rows."""
        for span in self.spans():
            for table in prefetching([(self, span, columns)], run_ahead=False):
                for batch in table.read(span, columns):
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


def prefetching(
    reads: Iterable[tuple[Table, Span, Sequence[str]]], run_ahead: bool = True
) -> Iterator[Table]:
    """Fetch the bytes of remote tables before they are read, in few requests and many at once.

    Args:
        reads: What will be read, in order: a table, a span and its columns.
        run_ahead: If false, nothing is fetched early, but nearby ranges are still fetched together.

    Yields:
        For each read, the table to make it on before the next is taken. A local table is yielded itself.
    """
    upcoming = iter(reads)
    planned: deque[tuple[Table, RemoteFile | None]] = deque()
    with ReadAhead(READ_AHEAD_BYTES if run_ahead else 0) as read_ahead:
        while True:
            while (not planned or read_ahead.has_room) and (read := next(upcoming, None)):
                planned.append(_plan(read_ahead, *read))
            if not planned:
                return
            table, prefetched = planned.popleft()
            yield table
            if prefetched:
                prefetched.release()


def _plan(
    read_ahead: ReadAhead, table: Table, span: Span, columns: Sequence[str]
) -> tuple[Table, RemoteFile | None]:
    if table.prefetched or not is_remote(table.file.path):
        return table, None
    prefetched = read_ahead.add(table.file, table.byte_ranges(span, columns))
    table = copy(table)
    table.prefetched = prefetched
    return table, prefetched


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
