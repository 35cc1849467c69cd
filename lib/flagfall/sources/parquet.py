"""Parquet files, streamed a batch at a time however large their row groups are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from flagfall.sources.streams import open_bytes
from flagfall.sources.table import InputFile, Span, Table, batch_rows

LOCAL_BUFFER, REMOTE_BUFFER = 1 << 16, 1 << 20  # bytes for each column; a request costs more than a read


class ParquetTable(Table):
    """Spans count row groups."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        with self._open() as parquet:
            self.columns = {field.name: field.type for field in parquet.schema_arrow}
            metadata = parquet.metadata
            self._group_rows = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]

    def spans(self) -> list[Span]:
        return [Span(group, group + 1, rows) for group, rows in enumerate(self._group_rows)]

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self._open() as parquet:
            groups = range(span.start, span.stop)
            yield from parquet.iter_batches(batch_rows(len(columns)), groups, columns, use_threads=False)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with open_bytes(self.file.path, "Parquet file") as stream:
            buffer = REMOTE_BUFFER if "://" in self.file.path else LOCAL_BUFFER
            yield pq.ParquetFile(
                stream, pre_buffer=False, buffer_size=buffer, page_checksum_verification=True
            )
