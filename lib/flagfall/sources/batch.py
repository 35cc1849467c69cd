"""Some rows of one file, under the job's column names."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError, first_line
from flagfall.kernels.jit import Array, Doubles, read_only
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
