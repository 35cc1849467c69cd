"""How a file's own columns become the columns that a job names."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from flagfall.sources import arrays

PARTITION = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Recipe:
    """A column made from the file's columns `needs`. Without `make`, it is the one column as it is."""

    type: pa.DataType
    needs: tuple[str, ...]
    make: Callable[[pa.RecordBatch], pa.Array] | None = None
    on_request: bool = False  # it is not listed among the input's columns
    prepare: "Callable[[], Recipe] | None" = None  # for what should be fetched once, and only if it is used

    def cook(self, raw: pa.RecordBatch) -> pa.Array:
        return self.make(raw) if self.make else raw.column(self.needs[0])


def plain_layout(columns: dict[str, pa.DataType]) -> dict[str, Recipe]:
    return {name: Recipe(type_, (name,)) for name, type_ in columns.items()}


def partition_columns(path: str) -> dict[str, Recipe]:
    """The values that Hive keeps in folder names like `year=2024`."""
    recipes = {}
    for key, quoted in PARTITION.findall(path):
        text = unquote(quoted)
        whole = re.fullmatch(r"-?\d{1,15}", text) and not re.match(r"0\d\d", text)
        value = None if text == NO_PARTITION else int(text) if whole else text
        recipes[unquote(key)] = Recipe(_repeated(value, pa.nulls(0)).type, (), partial(_repeated, value))
    return recipes


def _repeated(value: int | str | None, raw: pa.RecordBatch) -> pa.Array:
    if isinstance(value, str):
        return arrays.from_levels(np.zeros(len(raw), np.int32), [value])
    return pa.nulls(len(raw)) if value is None else arrays.from_numpy(np.full(len(raw), value))


def folded(name: str) -> str:
    """A name without the letter case, spaces and underscores that vary from file to file."""
    return name.casefold().replace("_", "").replace(" ", "")
