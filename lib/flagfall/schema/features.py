"""What each column is, and the numbers that are stored for it."""

from collections.abc import Iterator
from math import prod
from typing import Literal

import numpy as np
import pyarrow as pa
from msgspec import Struct

from flagfall.errors import UserError
from flagfall.inputs.config import Kind
from flagfall.inputs.conversion.column_type import ColumnType
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.schema.categories import CategoryIndex

Holding = Literal["text", "numbers", "booleans"]
IDENTIFIER = "identifier"
CALENDAR_PARTS = ("year", "month", "day", "weekday", "hour")
DATE_PARTS = (*CALENDAR_PARTS, "elapsed")  # days since 1970
MAX_INDICATORS = 500
UNSEEN = -1.0  # the code of a category that the schema does not know


class Feature(Struct, omit_defaults=True):
    """A column. Its statistics describe the training rows. An image is continuous, and has a `shape`."""

    name: str
    kind: Kind
    mean: float | None = None
    std: float | None = None
    low: float | None = None  # for a date, in days since 1970
    high: float | None = None
    missing: int | None = None
    categories: list[str] = []
    merged: dict[str, str] | None = (
        None  # other spellings, each with its category. Format 1 did not list them.
    )
    counts: list[int] = []  # of a target's classes
    holds: Holding = "text"  # what the categories were before they were text
    date_parts: tuple[str, ...] = CALENDAR_PARTS  # format 1 had no others, and did not list them
    parts: dict[str, tuple[float, float]] = {}  # a date's parts, each with its mean and standard deviation
    shape: tuple[int, ...] = ()
    brightest: float = 0  # what an image's pixels are divided by
    reason: str = ""
    unit: str = ""

    @property
    def stored_names(self) -> list[str]:
        if self.shape:
            return [f"{self.name}[{pixel}]" for pixel in range(prod(self.shape))]
        return [f"{self.name}.{part}" for part in self.date_parts] if self.kind == "date" else [self.name]

    @property
    def stored_width(self) -> int:
        """How many names it has, without making one for each pixel."""
        return prod(self.shape) if self.shape else len(self.stored_names)

    def stored_values(self, batch: Batch) -> Array:
        """A (stored column, row) array. NaN is missing, and a category is its place in `categories`."""
        if self.shape:
            pixels = batch.pixels(self.name)
            if pixels.shape[1:] != self.shape:
                raise UserError(
                    f"The images in {batch.origin} have shape {pixels.shape[1:]}, but this run's have "
                    f"{self.shape}. Give images of one size and number of colours."
                )
            return pixels.reshape(batch.size, -1).T
        if self.kind == "date":
            return _date_parts(batch.times(self.name))[: len(self.date_parts)]
        if self.kind == "categorical":
            places, _ = batch.levels(self.name)
            return read_only(self.level_codes(batch)[places][None])
        return batch.numbers(self.name)[None]

    def level_codes(self, batch: Batch) -> Doubles:
        """The stored value for each of the batch's levels."""

        def look_up(column: pa.Array) -> Doubles:
            index = self.index()
            _, levels = batch.levels(self.name)
            codes = [index.code(level, column.type) if level else np.nan for level in levels]
            return np.array([UNSEEN if code is None else code for code in codes], float)

        return batch.convert(self.name, "categories", look_up)

    def index(self) -> CategoryIndex:
        return CategoryIndex(self.categories, is_format_1=self.merged is None)

    def knows(self, level: str, code: int) -> bool:
        """Whether training met this spelling of the category."""
        return level.strip() == self.categories[code] or level in (self.merged or ())


class Schema(Struct, omit_defaults=True):
    """The columns of a run. `carried` ones are stored for the report or the split, and not modelled."""

    features: list[Feature]
    targets: list[Feature] = []
    carried: list[Feature] = []
    scale: Literal["standard", "none"] = "standard"
    most_indicators: int = MAX_INDICATORS  # the rarer categories of a larger column share one more
    column_types: dict[str, ColumnType] = {}  # of the input's columns, so that new data is read alike
    lookalikes: list[str] = []  # names in the input that differ only in case or spacing, and so match exactly

    @property
    def inputs(self) -> list[Feature]:
        return [feature for feature in self.features if feature.kind != "ignored"]

    @property
    def input_names(self) -> list[str]:
        return [feature.name for feature in self.inputs]

    @property
    def classes(self) -> list[str]:
        return self.targets[0].categories if self.targets else []

    @property
    def target_columns(self) -> slice:
        start = sum(feature.stored_width for feature in self.inputs)
        return slice(start, start + len(self.targets))

    @property
    def image_shape(self) -> tuple[int, ...]:
        return next((feature.shape for feature in self.inputs if feature.shape), ())

    @property
    def has_only_images(self) -> bool:
        return len(self.inputs) == 1 and bool(self.image_shape)

    @property
    def stored(self) -> list[Feature]:
        return self.inputs + self.targets + self.carried

    @property
    def stored_names(self) -> list[str]:
        return [name for feature in self.stored for name in feature.stored_names]

    @property
    def stored_width(self) -> int:
        return sum(feature.stored_width for feature in self.stored)

    def target_scaling(self, wanted: bool = True) -> tuple[Doubles, Doubles]:
        """What to subtract from the targets and divide them by. Classes are left as they are."""
        pairs = np.array(
            [(each.mean or 0, each.std or 1) if wanted else (0, 1) for each in self.targets], float
        )
        return pairs[:, 0], pairs[:, 1]

    def slots(self) -> Iterator[tuple[Feature, slice]]:
        """Each stored feature, with the stored columns that it takes."""
        start = 0
        for feature in self.stored:
            stop = start + feature.stored_width
            yield feature, slice(start, stop)
            start = stop


def _date_parts(times: Array) -> Doubles:
    days = times.astype("M8[D]")
    months = days.astype("M8[M]")
    month_count, day_count = months.view(np.int64), days.view(np.int64)
    parts = np.empty((len(DATE_PARTS), len(times)))
    parts[0], parts[1] = month_count // 12 + 1970, month_count % 12 + 1
    parts[2] = (days - months).view(np.int64) + 1
    parts[3] = arrays.weekdays(day_count)
    parts[4] = (times - days).view(np.int64) / 3.6e9
    parts[5] = times.view(np.int64) / 8.64e10
    parts[:, np.isnat(times)] = np.nan
    return read_only(parts)
