"""What each column is, and the numbers that are stored for it."""

from collections.abc import Iterator
from math import prod
from typing import Literal

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from flagfall.errors import UserError
from flagfall.expressions import dates
from flagfall.inputs.config import Kind
from flagfall.inputs.conversion.column_type import ColumnType
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.schema.categories import CategoryIndex
from flagfall.schema.hashing import HASH_COLUMNS, level_hashes
from flagfall.schema.words import word_hashes

CategoryValues = Literal["text", "numbers", "booleans"]
# Two reasons to ignore a column.
IDENTIFIER = "identifier"
FREE_TEXT = "free text"
CALENDAR_PARTS = ("year", "month", "day", "weekday", "hour")
DATE_PARTS = (*CALENDAR_PARTS, "elapsed")  # the last is days since 1970
MAX_INDICATORS = 500
MAX_FLOAT_DIGITS = 15  # a code with more may not survive as a float
UNSEEN = -1.0  # the code of a category that the schema does not know


class Feature(Struct, omit_defaults=True):
    """One column of the input, as a model sees it. Its statistics describe the training rows.

    Attributes:
        name: The column's name in the job.
        kind: How it is used. An image is continuous, and has a `shape`.
        mean: The mean of its values.
        std: Their standard deviation.
        low: The least value. For a date, this and `high` are days since 1970.
        high: The greatest value.
        missing: How many rows have no value.
        categories: The commonest first, or for a target in sorted order. A category's code is its index.
        hashed: It is categorical with too many levels to list, so each value is stored as a hash.
        distinct: About how many levels a hashed column has, or 0 if that is not known.
        max_words: How many of a text's words are stored.
        merged: Other spellings, each with its category. None in format 1, which did not list them.
        counts: The rows of each of a target's classes.
        weighted_counts: Their total weights, if the rows have weights. A target's `mean` is then weighted too.
        holds: What the categories were before they were text.
        date_parts: The parts of a date that are stored. Format 1 had only the default ones.
        parts: The mean and standard deviation of each of those parts.
        shape: The shape of one image.
        brightest: What an image's pixels are divided by.
        reason: Why the column is ignored.
        encodable: A model with encoders would take it as text or as a hashed category, and this one has none.
        unit: The unit of its values, where the layout knows it.
    """

    name: str
    kind: Kind
    mean: float | None = None
    std: float | None = None
    low: float | None = None
    high: float | None = None
    missing: int | None = None
    categories: list[str] = []
    hashed: bool = False
    distinct: int = 0
    max_words: int = 0
    merged: dict[str, str] | None = None
    counts: list[int] = []
    weighted_counts: list[float] = []
    holds: CategoryValues = "text"
    date_parts: tuple[str, ...] = CALENDAR_PARTS
    parts: dict[str, tuple[float, float]] = {}
    shape: tuple[int, ...] = ()
    brightest: float = 0
    reason: str = ""
    encodable: bool = False
    unit: str = ""

    @property
    def needs_encoder(self) -> bool:
        """Whether its stored columns are hashes, which mean nothing until an encoder has learned from them."""
        return self.hashed or self.kind == "text"

    @property
    def stored_names(self) -> list[str]:
        """The names of its stored columns: one for each pixel, word or date part, or else just its own."""
        if self.shape:
            return [f"{self.name}[{pixel}]" for pixel in range(prod(self.shape))]
        if self.hashed:
            return [f"{self.name}.hash{part}" for part in range(HASH_COLUMNS)]
        if self.kind == "text":
            return [f"{self.name}.words", *(f"{self.name}.word{word}" for word in range(self.max_words))]
        if self.kind == "date":
            return [f"{self.name}.{part}" for part in self.date_parts]
        return [self.name]

    @property
    def stored_width(self) -> int:
        """How many stored columns it takes."""
        if self.kind == "text":
            return 1 + self.max_words
        return prod(self.shape) if self.shape else len(self.stored_names)

    @property
    def class_totals(self) -> list[float]:
        """The weight of the training rows of each of a target's classes, which is their number if they have none."""
        return self.weighted_counts or list(self.counts)

    def stored_values(self, batch: Batch) -> Array:
        """This feature in `batch`, as a (stored column, row) array. NaN is missing, and a category is its code."""
        if self.shape:
            return self._pixels(batch).reshape(batch.size, -1).T
        if self.kind == "date":
            # A feature's hour keeps its minutes.
            parts = ["fractional_hour" if part == "hour" else part for part in self.date_parts]
            return read_only(dates.date_parts(batch.times(self.name), parts))
        if self.hashed:
            return level_hashes(batch, self.name)
        if self.kind == "text":
            return word_hashes(batch, self.name, self.max_words)
        if self.kind == "categorical":
            indices, _ = batch.levels(self.name)
            codes = self.level_codes(batch)[indices]
            return read_only(codes[None])
        return batch.floats(self.name)[None]

    def _pixels(self, batch: Batch) -> Array:
        pixels = batch.pixels(self.name)
        if pixels.shape[1:] != self.shape:
            raise UserError(
                f"The images in {batch.origin} have shape {pixels.shape[1:]}, but this run's have "
                f"{self.shape}. Give images of one size and number of colours."
            )
        return pixels

    def level_codes(self, batch: Batch) -> Doubles:
        """The code of each of this column's levels in `batch`: NaN if it is blank, and UNSEEN if it is new."""

        def look_up(column: pa.Array) -> Doubles:
            index = self.index()
            _, levels = batch.levels(self.name)
            codes = [index.code(level, column.type) if level else np.nan for level in levels]
            return np.array([UNSEEN if code is None else code for code in codes], float)

        return batch.convert(self.name, "categories", look_up)

    def index(self) -> CategoryIndex:
        """A new index from raw values to this feature's categories."""
        return CategoryIndex(self.categories, is_format_1=self.merged is None)

    def knows(self, level: str, code: int) -> bool:
        """Whether training met `level` as a spelling of the category `code`."""
        return level.strip() == self.categories[code] or level in (self.merged or ())


class Schema(Struct, omit_defaults=True):
    """The columns of a run. They are stored in the order inputs, targets, carried.

    Attributes:
        features: Every candidate for the model's input, including those that are ignored.
        targets: What the model predicts.
        carried: Columns that are stored for the report or the split, and not modelled.
        weight: The column of row weights, if there is one. It is stored as a continuous column.
        group_by: The column whose groups stay together in a split, if there is one. It is carried as a hash.
        scale: Whether continuous columns are standardised.
        max_indicators: The limit on a column's one-hot indicators. Its rarer categories share one more.
        column_types: How the input's columns were read, so that new data is read alike.
        lookalikes: Names in the input that differ only in case or spacing, and so must match exactly.
    """

    features: list[Feature]
    targets: list[Feature] = []
    carried: list[Feature] = []
    weight: str = ""
    group_by: str = ""
    scale: Literal["standard", "none"] = "standard"
    max_indicators: int = field(default=MAX_INDICATORS, name="most_indicators")  # as it is stored
    column_types: dict[str, ColumnType] = {}
    lookalikes: list[str] = []

    @property
    def inputs(self) -> list[Feature]:
        """The features that are not ignored."""
        return [feature for feature in self.features if feature.kind != "ignored"]

    @property
    def input_names(self) -> list[str]:
        """The names of `inputs`."""
        return [feature.name for feature in self.inputs]

    @property
    def classes(self) -> list[str]:
        """The target's categories. There are none unless the task is classification."""
        return self.targets[0].categories if self.targets else []

    @property
    def target_columns(self) -> slice:
        """The stored columns that hold the targets."""
        start = sum(feature.stored_width for feature in self.inputs)
        return slice(start, start + len(self.targets))

    @property
    def weight_column(self) -> int | None:
        """The stored column of the row weights, if there is one."""
        if not self.weight:
            return None
        numbers = ((feature, slot) for feature, slot in self.slots() if feature.kind == "continuous")
        return next((slot.start for feature, slot in numbers if feature.name == self.weight), None)

    @property
    def group_column(self) -> int | None:
        """The first stored column of the groups' hashes, if they are stored."""
        hashes = ((feature, slot) for feature, slot in self.slots() if feature.hashed)
        return next((slot.start for feature, slot in hashes if feature.name == self.group_by), None)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one image, or () if no input is an image."""
        return next((feature.shape for feature in self.inputs if feature.shape), ())

    @property
    def has_only_images(self) -> bool:
        """Whether the only input is a column of images."""
        return len(self.inputs) == 1 and bool(self.image_shape)

    @property
    def stored(self) -> list[Feature]:
        """Every feature that is stored, in order."""
        return self.inputs + self.targets + self.carried

    @property
    def stored_names(self) -> list[str]:
        """The name of each stored column."""
        return [name for feature in self.stored for name in feature.stored_names]

    @property
    def stored_width(self) -> int:
        """The number of stored columns."""
        return sum(feature.stored_width for feature in self.stored)

    def target_scaling(self, standardise: bool = True) -> tuple[Doubles, Doubles]:
        """What to subtract from each target and divide it by: 0 and 1 for classes, or without `standardise`."""
        if not standardise:
            return np.zeros(len(self.targets)), np.ones(len(self.targets))
        means = np.array([target.mean or 0 for target in self.targets], float)
        stds = np.array([target.std or 1 for target in self.targets], float)
        return means, stds

    def slots(self) -> Iterator[tuple[Feature, slice]]:
        """Yield each stored feature, with the slice of stored columns that it takes."""
        start = 0
        for feature in self.stored:
            stop = start + feature.stored_width
            yield feature, slice(start, stop)
            start = stop
