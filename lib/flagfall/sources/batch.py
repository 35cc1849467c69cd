"""Some rows of one file, under the job's column names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError, first_line
from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.sources import arrays


class Batch:
    """Columns are converted on first use, once. A column that the file lacks is all missing."""

    def __init__(self, origin: str, size: int, columns: dict[str, pa.Array]) -> None:
        self.origin, self.size, self.columns = origin, size, columns
        self._converted: dict[tuple[str, str], Any] = {}

    def arrow(self, name: str) -> pa.Array:
        return self.columns[name] if name in self.columns else pa.nulls(self.size)

    def numbers(self, name: str) -> Doubles:
        return read_only(self._convert(name, "numbers", arrays.to_numbers))

    def times(self, name: str) -> Array:
        return self._convert(name, "dates", arrays.to_times)

    def levels(self, name: str) -> tuple[Array, list[str | None]]:
        return self._convert(name, "text", arrays.to_levels)

    def finite(self, name: str) -> Array:
        return self._convert(name, "finite numbers", lambda _: np.isfinite(self.numbers(name)))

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
        return self._convert(name, "images", arrays.to_pixels)

    def take(self, rows: Array, types: dict[str, pa.DataType]) -> dict[str, pa.Array]:
        """Some rows, in order, of some columns, as they are in the file but of the given types."""
        columns = {
            name: self._convert(name, str(type_), partial(_cast, type_)) for name, type_ in types.items()
        }
        if len(rows) == self.size:
            return columns
        return {name: column.take(arrays.from_numpy(rows)) for name, column in columns.items()}

    def _convert(self, name: str, meaning: str, conversion: Callable[[pa.Array], Any]) -> Any:
        if (name, meaning) not in self._converted:
            try:
                self._converted[name, meaning] = conversion(self.arrow(name))
            except pa.ArrowException as error:
                raise UserError(
                    f"Column {name!r} of {self.origin} cannot be read as {meaning}: {first_line(error)}. "
                    "Correct the file, or take the column out of the job."
                ) from error
        return self._converted[name, meaning]


def _cast(type_: pa.DataType, column: pa.Array) -> pa.Array:
    if column.type != type_ and arrays.is_time(column.type) and type_ == pa.timestamp("us"):
        times = arrays.to_times(column)
        return arrays.from_numpy(times, ~np.isnat(times))
    if pa.types.is_floating(column.type) and not np.isfinite(values := arrays.to_numbers(column)).all():
        column = arrays.from_numbers(values)
    return column if column.type == type_ else column.cast(type_)
