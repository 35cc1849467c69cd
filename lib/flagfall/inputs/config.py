"""The `[data]` table of a job, and the input that it names."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from flagfall.inputs.conversion.column_type import Expectation, Role
from flagfall.inputs.source import Reading
from flagfall.io.table import ReadOptions

Kind = Literal["continuous", "categorical", "date", "ignored"]
Side = Annotated[int, Meta(ge=1)]
HINT_ROLES: dict[Kind, Role] = {
    "continuous": "numbers",
    "categorical": "codes",
    "date": "times",
    "ignored": "infer",
}
TASK_ROLES: dict[str, Role] = {"classification": "codes", "regression": "numbers"}


class DataSettings(Struct, kw_only=True):
    input: str | list[str] = []
    layout: Literal["tlc", "plain"] | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    encoding: str | None = None
    header: bool | None = None
    na_values: list[str | int | float] | None = None
    labels: str | None = None
    image_size: Side | Annotated[list[Side], Meta(min_length=2, max_length=2)] | None = None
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
    test_input: str | list[str] | None = None

    @property
    def locations(self) -> list[str]:
        """Everything that is read."""
        return [*listed(self.input), *listed(self.test_input), *listed(self.labels)]

    def reading(self) -> Reading:
        na_values = None if self.na_values is None else tuple(map(str, self.na_values))
        size = [self.image_size] * 2 if isinstance(self.image_size, int) else self.image_size or []
        options = ReadOptions(
            self.decimal,
            self.date_format,
            self.encoding,
            self.header,
            na_values,
            self.labels,
            image_size=tuple(size),
        )
        roles = [(name, TASK_ROLES[self.task]) for name in listed(self.target) if self.task]
        roles += [(name, HINT_ROLES[kind]) for name, kind in self.hints.items()]
        return Reading(options, self.layout, [(name, Expectation(role)) for name, role in roles])


def listed(value: str | list[str] | None) -> list[str]:
    """A setting that takes one name or several."""
    return [value] if isinstance(value, str) else value or []
