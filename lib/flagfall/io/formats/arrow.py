"""Arrow IPC, also called Feather: files, whose batches can be read in any order, and streams."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from flagfall.io.streams import is_compressed, open_bytes
from flagfall.io.table import BATCH_BYTES, InputFile, Span, Table, batch_rows, columns_of

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"
FILE_PREFIX_BYTES = 8  # after which a file goes on as a stream
TYPICAL_VALUE_BYTES = 8
FIRST_FIELD = [0]  # enough to count rows


class ArrowTable(Table):
    """An Arrow IPC `file` or stream.

    Spans count the file's batches. A stream, or a file that is compressed as a whole, is one span.
    """

    has_exact_rows = False
    reads_from_source = True

    def __init__(self, file: InputFile) -> None:
        self.file = file
        with open_bytes(file, "Arrow file") as stream:
            self._is_file = stream.read(len(FILE_MAGIC)) == FILE_MAGIC
        self._can_seek = self._is_file and not is_compressed(file.path)
        with self._open() as reader:
            self.columns = columns_of(reader.schema, file.path)
            span_count = reader.num_record_batches if self._can_seek else 1
        rows = self._estimate_span_rows() if span_count else 0
        self._spans = [Span(index, index + 1, rows) for index in range(span_count)]

    def spans(self) -> list[Span]:
        """See `Table.spans`. Their rows are estimated from the first batch."""
        return self._spans

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """See `Table.read`. The columns come in the file's order."""
        indices = {name: index for index, name in enumerate(self.columns)}
        fields = sorted(indices[name] for name in columns)
        with self._open(fields or FIRST_FIELD) as reader:
            for batch in self._batches(reader, span.start, span.stop):
                rows_that_fit = BATCH_BYTES * len(batch) // max(batch.nbytes, 1)
                step = max(1, min(batch_rows(len(columns)), rows_that_fit))
                for start in range(0, len(batch), step):
                    yield batch.slice(start, step)

    def _estimate_span_rows(self) -> int:
        with self._open(FIRST_FIELD) as reader:
            first_batch = next(self._batches(reader, 0, 1), None)
        rows = 0 if first_batch is None else len(first_batch)
        if self._can_seek or not rows:
            return rows
        row_bytes = TYPICAL_VALUE_BYTES * len(self.columns)
        return max(rows, self.file.size // row_bytes)

    def _batches(self, reader: Any, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        if self._can_seek:
            return map(reader.get_batch, range(start, stop))
        return iter(reader)

    @contextmanager
    def _open(self, fields: list[int] | None = None) -> Iterator[Any]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with open_bytes(self.source, "Arrow file") as stream:
            if self._can_seek:
                yield pa.ipc.open_file(stream, options=options)
            else:
                if self._is_file:
                    stream.read(FILE_PREFIX_BYTES)
                yield pa.ipc.open_stream(stream, options=options)
