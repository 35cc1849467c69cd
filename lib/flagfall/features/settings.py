"""The `[data]` table of a job, and the input that it names."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.sources.locate import find_tables
from flagfall.sources.plan import Input
from flagfall.sources.table import ReadOptions

Kind = Literal["continuous", "categorical", "date", "ignored"]


class DataSettings(Struct, kw_only=True):
    input: str | list[str] = []
    layout: Literal["tlc", "plain"] | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    labels: str | None = None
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

    def read_options(self, image_shape: tuple[int, ...] = (), categorical: Sequence[str] = ()) -> ReadOptions:
        hinted = (name for name, kind in self.hints.items() if kind in ("categorical", "ignored"))
        return ReadOptions(self.decimal, self.date_format, self.labels, (*hinted, *categorical), image_shape)

    def open(self, listener: Listener = ignore, options: ReadOptions | None = None) -> Input:
        """The input, followed by the test input if there is one."""
        options = options or self.read_options()
        tables = find_tables(listed(self.input), options, listener)
        if not self.test_input:
            return Input(tables, self.layout)
        shapes = [tuple(type_.shape) for type_ in tables[0].columns.values() if hasattr(type_, "shape")]
        options = options._replace(labels=None, image_shape=shapes[0] if shapes else ())
        tests = find_tables(listed(self.test_input), options, listener)
        if both := {table.file.path for table in tables} & {table.file.path for table in tests}:
            raise UserError(f"{min(both)} is in both data.input and data.test_input. Take it out of one.")
        return Input(tables + tests, self.layout, first_test=len(tables))


def listed(value: str | list[str] | None) -> list[str]:
    """A setting that takes one name or several."""
    return [value] if isinstance(value, str) else value or []
