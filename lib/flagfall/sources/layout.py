"""How a file's own columns become the columns that a job names."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Recipe:
    """A column made from the file's columns `needs`. Without `make`, it is the one column as it is."""

    type: pa.DataType
    needs: tuple[str, ...]
    make: Callable[..., pa.Array] | None = None

    def cook(self, raw: pa.RecordBatch) -> pa.Array:
        ingredients = [raw.column(name) for name in self.needs]
        return self.make(*ingredients) if self.make else ingredients[0]


def plain_layout(columns: dict[str, pa.DataType]) -> dict[str, Recipe]:
    return {name: Recipe(type_, (name,)) for name, type_ in columns.items()}


def folded(name: str) -> str:
    """A name without the letter case, spaces and underscores that vary from file to file."""
    return name.casefold().replace("_", "").replace(" ", "")
