"""Some rows of one file, under the job's column names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError, first_line
from flagfall.io import arrays
from flagfall.kernels.arrays import Array, Doubles, read_only


class Batch:
    """Columns are converted on first use, once. A column that the file lacks is all missing."""

    def __init__(self, origin: str, size: int, columns: dict[str, pa.Array]) -> None:
        self.origin, self.size, self.columns = origin, size, columns
        self.copies: dict[str, pa.Array] = {}  # columns for the output, whose types need not be the model's
        self.unreadable: dict[str, pa.Array] = {}  # raw values that are null in `columns`, for `describe`
        self._converted: dict[tuple[str, str], Any] = {}

    def arrow(self, name: str) -> pa.Array:
        return self.columns[name] if name in self.columns else pa.nulls(self.size)

    def split(self, most_rows: int) -> Iterator["Batch"]:
        """Consecutive parts of at most `most_rows`."""
        if self.size <= most_rows:
            yield self
            return
        for start in range(0, self.size, most_rows):
            rows = slice(start, start + most_rows)
            columns = {name: column[rows] for name, column in self.columns.items()}
            part = Batch(self.origin, min(most_rows, self.size - start), columns)
            part.copies = {name: column[rows] for name, column in self.copies.items()}
            yield part

    def numbers(self, name: str) -> Doubles:
        return read_only(self.convert(name, "numbers", arrays.to_numbers))

    def times(self, name: str) -> Array:
        return self.convert(name, "dates", arrays.to_times)

    def levels(self, name: str) -> tuple[Array, list[str | None]]:
        return self.convert(name, "text", arrays.to_levels)

    def finite(self, name: str) -> Array:
        return self.convert(name, "finite numbers", lambda _: np.isfinite(self.numbers(name)))

    def present(self, name: str) -> Array:
        """Which rows have a value. Infinity and empty text are no values."""
        type_ = self.arrow(name).type
        if arrays.is_time(type_):
            return ~np.isnat(self.times(name))
        if arrays.is_text(type_):
            places, levels = self.levels(name)
            return np.array([bool(level) for level in levels])[places]
        return self.finite(name) if arrays.is_number(type_) else arrays.valid(self.arrow(name))

    def pixels(self, name: str) -> Array:
        return self.convert(name, "images", arrays.to_pixels)

    def copy(self, rows: Array, types: dict[str, pa.DataType]) -> dict[str, pa.Array]:
        """Some rows, in order, of the copied columns, as the given types."""
        columns = {}
        for name, type_ in types.items():
            with self._reading(name, str(type_)):
                columns[name] = (
                    _cast(self.copies[name], type_) if name in self.copies else pa.nulls(self.size, type_)
                )
        if len(rows) == self.size:
            return columns
        return {name: column.take(arrays.from_numpy(rows)) for name, column in columns.items()}

    def convert(self, name: str, meaning: str, conversion: Callable[[pa.Array], Any]) -> Any:
        if (name, meaning) not in self._converted:
            with self._reading(name, meaning):
                self._converted[name, meaning] = conversion(self.arrow(name))
        return self._converted[name, meaning]

    @contextmanager
    def _reading(self, name: str, meaning: str) -> Iterator[None]:
        try:
            yield
        except pa.ArrowException as error:
            raise UserError(
                f"Column {name!r} of {self.origin} cannot be read as {meaning}: {first_line(error)}. "
                "Correct the file, or take the column out of the job."
            ) from error


def _cast(column: pa.Array, type_: pa.DataType) -> pa.Array:
    if column.type != type_ and arrays.is_time(column.type) and type_ == pa.timestamp("us"):
        return arrays.from_times(arrays.to_times(column))
    if pa.types.is_floating(column.type) and not np.isfinite(values := arrays.to_numbers(column)).all():
        column = arrays.from_numbers(values)
    return column if column.type == type_ else column.cast(type_)
