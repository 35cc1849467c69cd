"""Check a table of settings, and say what is wrong with it in the user's terms."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeVar, get_type_hints

import msgspec

from flagfall.errors import UserError, suggest
from flagfall.inputs.config import DataSettings
from flagfall.pipeline.config.overrides import assign
from flagfall.pipeline.opening.job_input import with_absolute_paths

Section = TypeVar("Section", bound=msgspec.Struct)

READING_KEYS = ("decimal", "date_format", "encoding", "header", "na_values", "labels")
COLUMN_NAME_KEYS = ("features", "target", "hints", "derive", "split_by", "group_by", "weight")
MAX_VALUE_SHOWN = 80  # characters


def convert(table: Any, type_: type[Section], prefix: str, origin: str) -> Section:
    """Check a table against the class of its settings.

    Args:
        table: What the user gave, which should be a dictionary.
        type_: The class.
        prefix: The table's place in the job, like "model.".
        origin: Where the table came from, for messages.

    Returns:
        The settings.

    Raises:
        UserError: A key is unknown, or a value has the wrong type or range.
    """
    if isinstance(table, dict):
        _refuse_unknown_keys(table, type_, prefix, origin)
    try:
        return msgspec.convert(table, type_)
    except msgspec.ValidationError as error:
        raise _bad_value(error, table, type_, prefix, origin) from None


def check_data(table: Any, origin: str) -> DataSettings:
    """Check the `[data]` `table` of `origin`, and return its settings with absolute paths."""
    data = convert(_with_text_column_names(table), DataSettings, "data.", origin)
    return with_absolute_paths(data, origin)


def data_settings(inputs: Sequence[str], overrides: Mapping[str, Any]) -> DataSettings:
    """The settings of a command that has no job, from its `inputs` and its `overrides` of `data.` keys."""
    table: dict[str, Any] = {"data": {"input": list(inputs)}}
    for key, value in overrides.items():
        if key.partition(".")[0] != "data":
            raise UserError(
                f"Cannot set {key} here, because no model is fitted. Set only keys like data.hints."
            )
        assign(table, key, value)
    return check_data(table["data"], "the command")


def with_reading(data: DataSettings, overrides: Mapping[str, Any]) -> DataSettings:
    """A run's `data` settings for new input. The `overrides` may change only how its files are read."""
    allowed = [f"data.{name}" for name in READING_KEYS]
    for key in overrides:
        if key not in allowed:
            raise UserError(f"Cannot set {key} for a model that is already fitted. {suggest(key, allowed)}")
    given = {key.removeprefix("data."): value for key, value in overrides.items()}
    checked = convert(given, DataSettings, "data.", "the command")
    changes = {name: getattr(checked, name) for name in [*given, "labels"]}  # new rows have their own labels
    return msgspec.structs.replace(data, **changes)


def _refuse_unknown_keys(table: dict[str, Any], type_: type[Section], prefix: str, origin: str) -> None:
    for key in table:
        if key not in type_.__struct_fields__:
            advice = suggest(prefix + key, [prefix + name for name in type_.__struct_fields__])
            raise UserError(f"There is an unknown key {prefix + key!r} in {origin}. {advice}")


def _bad_value(
    error: msgspec.ValidationError, table: Any, type_: type[Section], prefix: str, origin: str
) -> UserError:
    """Reword msgspec's message, which looks like "Expected `int`, got `str` - at `$.k`"."""
    cause, _, path = str(error).replace("`", "").partition(" - at $.")
    key = re.split(r"[.\[]", path)[0]
    if "enum" in cause:
        choices = re.findall(r"'([^']+)'", str(get_type_hints(type_)[key]))
        cause = f"It takes {', '.join(choices)}"
    setting = (prefix + key).rstrip(".")
    value = str(table[key] if key else table)[:MAX_VALUE_SHOWN]
    return UserError(f"{setting} in {origin} cannot be {value}. {cause}. Correct it.")


def _with_text_column_names(table: Any) -> Any:
    """A frame's columns are often numbered, and so is a name like 2024 after `--set`."""
    if not isinstance(table, dict):
        return table
    return {key: _as_names(value) if key in COLUMN_NAME_KEYS else value for key, value in table.items()}


def _as_names(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_names(name) for name in value]
    if isinstance(value, dict):
        return {_as_names(name): kind for name, kind in value.items()}
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(value)
    return value
