"""Parquet files, read in bounded memory however large their row groups are."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flagfall.errors import UserError, first_line
from flagfall.io.formats.parquet_footer import MAGIC, Footer, fetch_footer, parse_footer
from flagfall.io.read_ahead import ByteRange
from flagfall.io.streams import is_compressed, open_bytes
from flagfall.io.table import BATCH_BYTES, PARTITION_VALUES, InputFile, Span, Table, batch_rows, columns_of
from flagfall.store.remote import is_remote

LOCAL_BUFFER = 1 << 16  # bytes for each column
REMOTE_BUFFER = 1 << 20  # a request costs more than a read
ENCRYPTED_MAGIC = b"PARE"
PROBE_ROWS = 64  # decoded to learn how large a row of text is
MANY_COLUMNS = 64
LARGE_DICTIONARY_BYTES = 1 << 17
LARGE_FOOTER_BYTES = 1 << 18
_ONE_LARGE_FOOTER = Lock()  # many files are opened at once, and a parsed footer takes ten times its size


class ParquetTable(Table):
    """One Parquet file. The `start` and `stop` of its spans count row groups."""

    reads_from_source = True

    def __init__(self, file: InputFile) -> None:
        self.file = file
        content = fetch_footer(file) if is_remote(file.path) and not is_compressed(file.path) else b""
        self._footer = Footer.of(file, content) if content else None
        one_at_a_time = _ONE_LARGE_FOOTER if len(content) > LARGE_FOOTER_BYTES else nullcontext()
        with one_at_a_time, self._open(content) as parquet:
            self.columns = columns_of(parquet.schema_arrow, file.path)
            metadata = parquet.metadata
            self._group_rows = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]

    def spans(self) -> list[Span]:
        """One span for each row group."""
        return [Span(group, group + 1, rows) for group, rows in enumerate(self._group_rows)]

    def byte_ranges(self, span: Span, columns: Sequence[str]) -> list[list[ByteRange]]:
        """See `Table.byte_ranges`. Each row group has a list, of its column chunks."""
        metadata = parse_footer(self._footer_content())
        if metadata is None:
            return []
        groups = [metadata.row_group(group) for group in range(span.start, span.stop)]
        leaves = _leaves(groups[0], columns)
        return [[_chunk_range(group.column(leaf)) for leaf in leaves] for group in groups]

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """See `Table.read`."""
        with self._open(self._footer_content()) as parquet:
            groups = range(span.start, span.stop)
            rows_that_fit = self._rows_that_fit(parquet, groups, columns)
            batch_size = min(batch_rows(len(columns)), rows_that_fit)
            if self._suits_whole_columns(parquet, groups, columns, rows_that_fit):
                yield from _read_by_column(parquet, span.start, columns).to_batches(batch_size)
            else:
                yield from parquet.iter_batches(batch_size, groups, columns, use_threads=False)

    def _suits_whole_columns(
        self, parquet: pq.ParquetFile, groups: range, columns: Sequence[str], rows_that_fit: int
    ) -> bool:
        """Whether to decode a row group one column after another, and not stream it.

        A stream holds every column's dictionary at once. Many large ones take as much memory as the decoded
        row group, and each has left the processor's cache by the time the next batch needs it.
        """
        if len(groups) != 1 or len(columns) < MANY_COLUMNS:
            return False
        group = parquet.metadata.row_group(groups.start)
        if group.num_rows > min(rows_that_fit, PARTITION_VALUES // len(columns)):
            return False
        dictionary_bytes = [_dictionary_bytes(group.column(leaf)) for leaf in _leaves(group, columns)]
        return sum(dictionary_bytes) >= LARGE_DICTIONARY_BYTES * len(columns)

    def _rows_that_fit(self, parquet: pq.ParquetFile, groups: range, columns: Sequence[str]) -> int:
        """How many rows' text and nested values, which can be of any size, fit in a batch's bytes."""
        unsized = [name for name in columns if not pa.types.is_primitive(self.columns[name])]
        if not unsized or sum(self._group_rows[groups.start : groups.stop]) <= PROBE_ROWS:
            return BATCH_BYTES
        leaves = _leaves(parquet.metadata.row_group(groups.start), unsized)
        stored_row_bytes = max(_row_bytes(parquet.metadata.row_group(group), leaves) for group in groups)
        # A value that repeats is stored once, so only decoding shows how large the rows are.
        probe = next(parquet.iter_batches(PROBE_ROWS, groups, unsized, use_threads=False))
        plain = [column for column in probe.columns if not pa.types.is_dictionary(column.type)]
        decoded_row_bytes = sum(column.nbytes for column in plain) / len(probe)
        return max(1, int(BATCH_BYTES / max(stored_row_bytes, decoded_row_bytes, 1)))

    def _footer_content(self) -> bytes:
        return self._footer.content() if self._footer else b""

    @contextmanager
    def _open(self, footer: bytes) -> Iterator[pq.ParquetFile]:
        """Without the `footer`, Arrow reads it from the file."""
        with open_bytes(self.source, "Parquet file") as stream:
            try:
                yield pq.ParquetFile(
                    stream,
                    metadata=parse_footer(footer) if footer else None,
                    pre_buffer=False,
                    buffer_size=REMOTE_BUFFER if "://" in self.file.path else LOCAL_BUFFER,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # in nanoseconds, Spark's far dates would wrap round
                )
            except (pa.ArrowException, OSError) as error:
                if _is_storage_error(error):
                    raise
                fault = self._diagnose(stream, error)
                if not fault:
                    raise
                raise UserError(f"{self.file.path} {fault}.") from error

    def _diagnose(self, stream: Any, error: Exception) -> str:
        """The cause and the remedy, or nothing if the file is only cut short."""
        if not stream.seekable():
            return "is compressed as a whole, which Parquet cannot be. Unpack it, or take the last suffix off"
        stream.seek(0)
        first = stream.read(len(MAGIC))
        if first == ENCRYPTED_MAGIC or "crypt" in str(error).lower():
            return "is encrypted, and Flagfall takes no keys. Save a decrypted copy"
        if first and first != MAGIC:
            return f"is not a Parquet file: it begins with {first!r}. Give it the suffix of its own format"
        stream.seek(-min(len(MAGIC), self.file.size), os.SEEK_END)
        if self.file.size <= 2 * len(MAGIC) or stream.read(len(MAGIC)) != MAGIC:
            return ""
        if isinstance(error, NotImplementedError):
            return f"uses a part of Parquet that cannot be read ({first_line(error)}). Save it again without that"
        return (
            f"is corrupt: it is whole, but damaged inside ({first_line(error)}). Restore it from its source"
        )


def _read_by_column(parquet: pq.ParquetFile, group: int, names: Sequence[str]) -> pa.Table:
    columns = [parquet.read_row_group(group, [name], use_threads=False).column(name) for name in names]
    return pa.Table.from_arrays(columns, names)


def _leaves(group: pq.RowGroupMetaData, columns: Sequence[str]) -> list[int]:
    """The indices of the physical columns that store these. A nested column has several."""
    names = set(columns)
    # Not from `ParquetFile.schema`: it makes a reference cycle, in which each footer waits for the collector.
    paths = [group.column(leaf).path_in_schema for leaf in range(group.num_columns)]
    return [leaf for leaf, path in enumerate(paths) if path in names or path.partition(".")[0] in names]


def _chunk_range(chunk: pq.ColumnChunkMetaData) -> ByteRange:
    """As Arrow finds it. Some writers give a dictionary that is not there the offset 0."""
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    return ByteRange(start, start + chunk.total_compressed_size)


def _row_bytes(group: pq.RowGroupMetaData, leaves: list[int]) -> float:
    return sum(group.column(leaf).total_uncompressed_size for leaf in leaves) / max(group.num_rows, 1)


def _dictionary_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """The dictionary is the page before the first data page."""
    return chunk.data_page_offset - chunk.dictionary_page_offset if chunk.has_dictionary_page else 0


def _is_storage_error(error: Exception) -> bool:
    """Whether the disk or the store failed. Arrow reports bad content as a bare OSError with no errno."""
    return isinstance(error, OSError) and (bool(error.errno) or type(error) is not OSError)
