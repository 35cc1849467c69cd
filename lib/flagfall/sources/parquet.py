"""Parquet files, streamed a batch at a time however large their row groups are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from flagfall.errors import UserError, first_line
from flagfall.sources.table import InputFile, Span, Table, batch_rows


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
        path = self.file.path
        try:
            with pa.OSFile(path) as stream:
                yield pq.ParquetFile(
                    stream, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
                )
        except (FileNotFoundError, PermissionError) as error:
            raise UserError(
                f"Cannot open {path}: {first_line(error)}. Check that it can be read, by the workers too."
            ) from error
        except (pa.ArrowException, OSError) as error:
            raise UserError(
                f"{path} is not a whole Parquet file ({first_line(error)}). It may have been cut short: "
                "copy or download it again, or leave it out of the input."
            ) from error
