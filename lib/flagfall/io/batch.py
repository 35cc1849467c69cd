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
    """Arrow columns, each converted to NumPy on first use. A column that the file lacks is all missing.

    Attributes:
        origin: The file's path, for messages.
        size: The number of rows.
        columns: What the model and the row filter read, by name.
        copies: Columns for the output, whose types need not be the model's.
        unreadable: For `describe`, the raw values that are null in `columns` because they did not fit.
    """

    def __init__(self, origin: str, size: int, columns: dict[str, pa.Array]) -> None:
        self.origin = origin
        self.size = size
        self.columns = columns
        self.copies: dict[str, pa.Array] = {}
        self.unreadable: dict[str, pa.Array] = {}
        self._converted: dict[tuple[str, str], Any] = {}

    def arrow(self, name: str) -> pa.Array:
        """The column `name` as an Arrow array."""
        return self.columns[name] if name in self.columns else pa.nulls(self.size)

    def split(self, max_rows: int) -> Iterator["Batch"]:
        """Yield consecutive batches of at most `max_rows` rows, which share this one's memory."""
        if self.size <= max_rows:
            yield self
            return
        for start in range(0, self.size, max_rows):
            rows = slice(start, start + max_rows)
            columns = {name: column[rows] for name, column in self.columns.items()}
            part = Batch(self.origin, min(max_rows, self.size - start), columns)
            part.copies = {name: column[rows] for name, column in self.copies.items()}
            yield part

    def numbers(self, name: str) -> Doubles:
        """The column `name` as read-only float64, with NaN for a missing value."""
        return read_only(self.convert(name, "numbers", arrays.to_numbers))

    def floats(self, name: str) -> Array:
        """The column `name` as `numbers` gives it, except that float32 is not widened."""
        column = self.arrow(name)
        if pa.types.is_float32(column.type):
            return read_only(arrays.to_floats(column))
        return self.numbers(name)

    def times(self, name: str) -> Array:
        """The column `name` as clock times in microseconds, with NaT for a missing value."""
        return self.convert(name, "dates", arrays.to_times)

    def levels(self, name: str) -> tuple[Array, list[str | None]]:
        """Each row's index among the distinct values of the column `name`, and those values as text."""
        return self.convert(name, "text", arrays.to_levels)

    def finite(self, name: str) -> Array:
        """Which rows have a finite number in the column `name`."""
        return self.convert(name, "finite numbers", lambda _: np.isfinite(self.numbers(name)))

    def present(self, name: str) -> Array:
        """Which rows have a value in the column `name`. Infinity and blank text are not values."""
        column = self.arrow(name)
        if arrays.is_time(column.type):
            return ~np.isnat(self.times(name))
        if arrays.is_text(column.type):
            indices, levels = self.levels(name)
            return np.array([bool(level) for level in levels])[indices]
        if arrays.is_number(column.type):
            return self.finite(name)
        return arrays.valid(column)

    def pixels(self, name: str) -> Array:
        """The images in the column `name`, as one array whose first dimension is the row."""
        return self.convert(name, "images", arrays.to_pixels)

    def copy(self, rows: Array, types: dict[str, pa.DataType]) -> dict[str, pa.Array]:
        """The copied columns that `types` names, cast to those types, at the ascending indices `rows`."""
        columns = {}
        for name, type_ in types.items():
            with self._reading(name, str(type_)):
                if name in self.copies:
                    columns[name] = _cast(self.copies[name], type_)
                else:
                    columns[name] = pa.nulls(self.size, type_)
        if len(rows) == self.size:
            return columns
        return {name: column.take(arrays.from_numpy(rows)) for name, column in columns.items()}

    def convert(self, name: str, meaning: str, conversion: Callable[[pa.Array], Any]) -> Any:
        """Return `conversion` of the column `name`, computing it only once.

        `meaning` says what it is read as. It is the key of the cache, and appears in the error for a bad value.
        """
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
    if pa.types.is_floating(column.type):
        values = arrays.to_numbers(column)
        if not np.isfinite(values).all():
            column = arrays.from_numbers(values)  # NaN and infinity are written as null
    return column if column.type == type_ else column.cast(type_)
