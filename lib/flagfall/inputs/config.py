"""The `[data]` table of a job, and what it says about reading the input."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from flagfall.inputs.conversion.column_type import Expectation, Role
from flagfall.io.table import ReadOptions

Kind = Literal["continuous", "categorical", "date", "text", "ignored"]
Side = Annotated[int, Meta(ge=1)]  # of an image, in pixels

_HINT_ROLES: dict[Kind, Role] = {
    "continuous": "numbers",
    "categorical": "codes",
    "date": "times",
    "text": "text",
    "ignored": "infer",
}
_TASK_ROLES: dict[str, Role] = {"classification": "codes", "regression": "numbers"}


class Reading(NamedTuple):
    """All that a job or a saved model says about how to read an input.

    Attributes:
        options: What the files cannot say for themselves.
        layout: The name of their layout, or None to recognise it.
        expected: Columns, each with what it should hold. Of two entries for one column, the later holds.
        exact_names: Column names that must match letter for letter.
        derive: The text of the expression for each derived column.
    """

    options: ReadOptions = ReadOptions()
    layout: str | None = None
    expected: Sequence[tuple[str, Expectation]] = ()
    exact_names: Sequence[str] = ()
    derive: Mapping[str, str] = MappingProxyType({})


class DataSettings(Struct, kw_only=True):
    """The `[data]` table of a job. docs/jobs.md describes each key."""

    input: str | list[str] = []
    layout: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    encoding: str | None = None
    header: bool | None = None
    na_values: list[str | int | float] | None = None
    labels: str | None = None
    image_size: Side | Annotated[list[Side], Meta(min_length=2, max_length=2)] | None = None
    derive: dict[str, str] = {}
    features: list[str] = []
    hints: dict[str, Kind] = {}
    missing: Literal["impute", "drop"] = "impute"
    scale: Literal["standard", "none"] = "standard"
    keep: list[str] = []
    target: str | list[str] | None = None
    task: Literal["classification", "regression"] | None = None
    test_fraction: Annotated[float, Meta(ge=0, lt=1)] = 0.2
    shuffle: bool = True
    split_by: str | None = None
    group_by: str | None = None
    weight: str | None = None
    test_input: str | list[str] | None = None

    @property
    def locations(self) -> list[str]:
        """Everything that is read: the input, the test input and the labels."""
        return [*listed(self.input), *listed(self.test_input), *listed(self.labels)]

    def reading(self) -> Reading:
        """How these settings have the input read."""
        return Reading(self._read_options(), self.layout, self._expectations(), derive=self.derive)

    def _read_options(self) -> ReadOptions:
        image_size = self.image_size or []
        if isinstance(image_size, int):
            image_size = [image_size, image_size]
        return ReadOptions(
            decimal=self.decimal,
            date_format=self.date_format,
            encoding=self.encoding,
            header=self.header,
            na_values=None if self.na_values is None else tuple(map(str, self.na_values)),
            labels=self.labels,
            image_size=tuple(image_size),
        )

    def _expectations(self) -> list[tuple[str, Expectation]]:
        expected = []
        if self.task:
            expected += [(name, Expectation(_TASK_ROLES[self.task])) for name in listed(self.target)]
        expected += [(name, Expectation(_HINT_ROLES[kind])) for name, kind in self.hints.items()]
        expected += [(name, Expectation("numbers")) for name in listed(self.weight)]
        return expected


def listed(value: str | list[str] | None) -> list[str]:
    """The `value` of a setting that takes one name or several, as a list."""
    if isinstance(value, str):
        return [value]
    return value or []
