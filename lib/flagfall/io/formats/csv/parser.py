"""Turn a chunk of a CSV file into columns of text. Arrow parses it; an irregular chunk is tidied first."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from flagfall.io import arrays
from flagfall.io.formats.csv.dialect import Dialect
from flagfall.io.formats.csv.encoding import decode
from flagfall.io.formats.csv.syntax import MalformedLine, Record, Syntax, single_spaced, unquoted
from flagfall.io.names import normalised_name
from flagfall.io.table import NA_WORDS, ReadOptions, record_batch
from flagfall.io.writers.spreadsheet import without_guard

BLOCK_BYTES = 1 << 20  # that Arrow parses at once, within the processor's cache


class ChunkParser:
    """Parses whole rows of the file at `path`, which is written in `dialect`.

    Attributes:
        names: The name of each column.
        syntax: The file's grammar.
    """

    def __init__(self, path: str, dialect: Dialect, options: ReadOptions) -> None:
        self._path = path
        self._dialect = dialect
        self.syntax = Syntax(dialect.separator, dialect.width)
        self.names = dialect.names
        if dialect.is_quoted:
            self.names = without_guard(arrays.from_texts(self.names)).to_pylist()

        # A word like NA is a value in a column where training saw it as one. But a file that quotes its text
        # would have quoted the word too, if it meant a value.
        self._known_words = () if dialect.is_quoted else options.known_words
        missing_words = set(NA_WORDS if options.na_values is None else options.na_values)
        known_anywhere = {word for _, word in self._known_words}
        self._missing_everywhere = missing_words - known_anywhere
        self._missing_in_some_columns = missing_words & known_anywhere

    def parse(self, content: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        """The named `columns` of the rows in `content`, as text with null for a missing value.

        Raises:
            MalformedLine: A line has a stray quote or the wrong number of fields.
            UserError: The text is not UTF-8.
        """
        content = self._unaligned(content)
        parsed_columns = list(columns) or self.names[:1]  # one is needed to count the rows
        texts = self._parse_regular(content, parsed_columns)
        if texts is None:
            texts = self._parse_irregular(content, parsed_columns)
        return record_batch(len(texts), {name: self._clean(name, texts[name]) for name in columns})

    def records(self, content: bytes) -> Iterator[Record]:
        """The rows that `parse` finds in `content`, as they are written and with their line numbers."""
        return self.syntax.records(self._unaligned(content))

    def _unaligned(self, content: bytes) -> bytes:
        return single_spaced(content) if self._dialect.is_aligned else content

    def _parse_regular(self, content: bytes, columns: list[str]) -> pa.RecordBatch | None:
        """The fast path. None if the chunk needs tidying, or has a fault."""
        if not self.syntax.suits_arrow(content):
            return None
        # Separators at the end of each row make fields that have no name, and must be empty.
        surplus = [f"\0{index}" for index in range(len(self.names), self._dialect.width)]
        try:
            texts = self._parse_with_arrow(content, self.names + surplus, columns + surplus, BLOCK_BYTES)
        except pa.ArrowInvalid:
            return None
        if any(texts[name].null_count < len(texts) for name in surplus):
            return None
        may_have_empty_row = all(_has_blank(column) for column in texts.columns)
        if may_have_empty_row and self.syntax.has_empty_row(content):
            return None
        return texts

    def _parse_irregular(self, content: bytes, columns: list[str]) -> pa.RecordBatch:
        """The slow path: check each row and write it again, without surplus fields or padded quotes."""
        decode(self._path, content)  # only to refuse another encoding
        separator = self._dialect.separator.encode()
        lines = (
            separator.join(self._named_fields(record)) + b"\n" for record in self.syntax.records(content)
        )
        tidied = b"".join(lines)
        if not tidied:
            return record_batch(0, dict.fromkeys(columns, _no_texts()))
        # No row can outgrow the block.
        return self._parse_with_arrow(tidied, self.names, columns, len(tidied))

    def _named_fields(self, record: Record) -> list[bytes]:
        """One field for each name."""
        line, fields = record
        count = len(self.names)
        has_surplus_values = any(unquoted(field).strip() for field in fields[count:])
        if len(fields) < count or has_surplus_values:
            raise MalformedLine(
                line,
                f"has {len(fields)} fields, but the table has {count} columns. "
                "Correct or remove the line; text that holds the separator needs quotes.",
            )
        return fields[:count]

    def _parse_with_arrow(
        self, content: bytes, names: list[str], columns: list[str], block_bytes: int
    ) -> pa.RecordBatch:
        null_values = [""]
        for word in self._missing_everywhere:
            null_values += [word, f" {word}", f"{word} ", f" {word} "]
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=block_bytes),
            pyarrow.csv.ParseOptions(delimiter=self._dialect.separator, newlines_in_values=b'"' in content),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()),
                include_columns=columns,
                null_values=null_values,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        texts = {name: pa.concat_arrays(table[name].chunks or [_no_texts()]) for name in columns}
        return record_batch(len(table), texts)

    def _clean(self, name: str, texts: pa.Array) -> pa.Array:
        """Remove what the writer added to the values, and null the missing ones that Arrow left."""
        if self._dialect.is_padded:
            texts = pc.utf8_trim_whitespace(texts)
        if self._dialect.is_quoted:
            texts = without_guard(texts)
        if missing_words := self._missing_words_left(name):
            is_missing = arrays.to_flags(pc.is_in(texts, arrays.from_texts(missing_words)))
            texts = arrays.null_unless(texts, ~is_missing)
        if _has_empty_text(texts):
            lengths = arrays.to_values(pc.binary_length(texts))
            texts = arrays.null_unless(texts, lengths > 0)
        return texts

    def _missing_words_left(self, name: str) -> list[str]:
        """The words that mean missing in this column, but that Arrow kept for another column's sake."""
        known_here = {
            word for column, word in self._known_words if normalised_name(column) == normalised_name(name)
        }
        return list(self._missing_in_some_columns - known_here)


def _has_blank(texts: pa.Array) -> bool:
    """Whether a value is null, empty or only spaces."""
    return bool(texts.null_count or _has_empty_text(texts) or pc.ascii_is_space(texts).true_count)


def _has_empty_text(texts: pa.Array) -> bool:
    """Whether a value is empty without being null, as a quoted one is."""
    return pc.min(pc.binary_length(texts)).as_py() == 0


def _no_texts() -> pa.Array:
    return pa.nulls(0, pa.string())
