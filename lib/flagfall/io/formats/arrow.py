"""Arrow IPC, also called Feather: files, whose batches can be read in any order, and streams."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from flagfall.io.streams import open_bytes, split_name
from flagfall.io.table import BATCH_BYTES, InputFile, Span, Table, batch_rows, columns_of

FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"
FILE_PREFIX = 8  # bytes, after which a file goes on as a stream
USUAL_VALUE_BYTES = 8


class ArrowTable(Table):
    """Spans count the file's batches. A stream, or a file that is compressed as a whole, is one span."""

    counts_rows = False

    def __init__(self, file: InputFile) -> None:
        self.file = file
        with open_bytes(file.path, "Arrow file") as stream:
            self._is_file = stream.read(len(FILE_MAGIC)) == FILE_MAGIC
        self._can_seek = self._is_file and not split_name(file.path)[1]
        with self._open() as reader:
            self.columns = columns_of(reader.schema, file.path)
            count = reader.num_record_batches if self._can_seek else 1
        with self._open([0]) as reader:
            rows = len(next(self._batches(reader, Span(0, min(count, 1), 0)), ()))
        if rows and not self._can_seek:
            rows = max(rows, file.size // (USUAL_VALUE_BYTES * len(self.columns)))
        self._spans = [Span(batch, batch + 1, rows) for batch in range(count)]

    def spans(self) -> list[Span]:
        return self._spans

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        places = {name: place for place, name in enumerate(self.columns)}
        with self._open(sorted(places[name] for name in columns) or [0]) as reader:
            for batch in self._batches(reader, span):
                step = max(1, min(batch_rows(len(columns)), BATCH_BYTES * len(batch) // max(batch.nbytes, 1)))
                yield from (batch.slice(start, step) for start in range(0, len(batch), step))

    def _batches(self, reader: Any, span: Span) -> Iterator[pa.RecordBatch]:
        return map(reader.get_batch, range(span.start, span.stop)) if self._can_seek else iter(reader)

    @contextmanager
    def _open(self, fields: list[int] | None = None) -> Iterator[Any]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with open_bytes(self.file.path, "Arrow file") as stream:
            if self._is_file and not self._can_seek:
                stream.read(FILE_PREFIX)
            yield (pa.ipc.open_file if self._can_seek else pa.ipc.open_stream)(stream, options=options)
