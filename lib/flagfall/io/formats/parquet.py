"""Parquet files, streamed a batch at a time however large their row groups are."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flagfall.errors import UserError, first_line
from flagfall.io.streams import open_bytes
from flagfall.io.table import BATCH_BYTES, InputFile, Span, Table, batch_rows, columns_of

LOCAL_BUFFER, REMOTE_BUFFER = 1 << 16, 1 << 20  # bytes for each column; a request costs more than a read
MAGIC, ENCRYPTED_MAGIC = b"PAR1", b"PARE"
PROBE_ROWS = 64


class ParquetTable(Table):
    """Spans count row groups."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        with self._open() as parquet:
            self.columns = columns_of(parquet.schema_arrow, file.path)
            metadata = parquet.metadata
            self._group_rows = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]

    def spans(self) -> list[Span]:
        return [Span(group, group + 1, rows) for group, rows in enumerate(self._group_rows)]

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self._open() as parquet:
            groups = range(span.start, span.stop)
            rows = min(batch_rows(len(columns)), self._rows_that_fit(parquet, groups, columns))
            yield from parquet.iter_batches(rows, groups, columns, use_threads=False)

    def _rows_that_fit(self, parquet: pq.ParquetFile, groups: range, columns: Sequence[str]) -> int:
        """In a batch's bytes. Text and nested values can be of any size."""
        unsized = [name for name in columns if not pa.types.is_primitive(self.columns[name])]
        if not unsized or sum(self._group_rows[groups.start : groups.stop]) <= PROBE_ROWS:
            return BATCH_BYTES
        names = set(unsized)
        paths = [parquet.schema.column(leaf).path for leaf in range(parquet.metadata.num_columns)]
        leaves = [leaf for leaf, path in enumerate(paths) if path in names or path.partition(".")[0] in names]
        stored = max(
            sum(group.column(leaf).total_uncompressed_size for leaf in leaves) / max(group.num_rows, 1)
            for group in map(parquet.metadata.row_group, groups)
        )
        # A value that repeats is stored once, so only decoding shows how large the rows are.
        first = next(parquet.iter_batches(PROBE_ROWS, groups, unsized, use_threads=False))
        plain = [column for column in first.columns if not pa.types.is_dictionary(column.type)]
        decoded = sum(column.nbytes for column in plain) / len(first)
        return max(1, int(BATCH_BYTES / max(stored, decoded, 1)))

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with open_bytes(self.file.path, "Parquet file") as stream:
            try:
                yield pq.ParquetFile(
                    stream,
                    pre_buffer=False,
                    buffer_size=REMOTE_BUFFER if "://" in self.file.path else LOCAL_BUFFER,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # in nanoseconds, Spark's far dates would wrap round
                )
            except (pa.ArrowException, OSError) as error:
                is_of_the_store = isinstance(error, OSError) and (error.errno or type(error) is not OSError)
                if is_of_the_store or not (fault := self._diagnose(stream, error)):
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
