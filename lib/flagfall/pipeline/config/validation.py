"""Check a table of settings, and say what is wrong with it in the user's terms."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeVar, get_type_hints

import msgspec

from flagfall.errors import UserError, suggest
from flagfall.inputs.config import DataSettings
from flagfall.pipeline.opening.job_input import with_absolute_paths

Section = TypeVar("Section", bound=msgspec.Struct)
READING = ("decimal", "date_format", "encoding", "header", "na_values", "labels")
COLUMN_KEYS = ("features", "target", "hints", "split_by")
WHOLE_KEYS = ("data.hints.", "tune.grid.")  # what follows is one key, which may itself hold dots


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise UserError(f"--set {text} is not KEY=VALUE. Write it like --set model.k=8.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError as error:
        if value.startswith(("[", "{", '"', "'")):
            raise UserError(f"The value in --set {text} is not TOML: {error}. Check its quotes.") from None
        return key, value  # the shell has taken the quotes off a plain word


def assign(table: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".", 2 if key.startswith(WHOLE_KEYS) else -1)
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise UserError(f"Cannot set {key}: {section} is a value and not a table. Check the key.")
    table[last.strip("\"'")] = value


def convert(table: Any, type_: type[Section], prefix: str, origin: str) -> Section:
    for key in table if isinstance(table, dict) else ():
        if key not in type_.__struct_fields__:
            advice = suggest(prefix + key, [prefix + field for field in type_.__struct_fields__])
            raise UserError(f"There is an unknown key {prefix + key!r} in {origin}. {advice}")
    try:
        return msgspec.convert(_with_text_names(table) if type_ is DataSettings else table, type_)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace("`", "").partition(" - at $.")
        key = re.split(r"[.\[]", place)[0]
        if "enum" in cause:
            choices = re.findall(r"'([^']+)'", str(get_type_hints(type_)[key]))
            cause = f"It takes {', '.join(choices)}"
        raise UserError(
            f"{(prefix + key).rstrip('.')} in {origin} cannot be {str(table[key] if key else table)[:80]}. "
            f"{cause}. Correct it."
        ) from None


def _with_text_names(data: Any) -> Any:
    """A frame's columns are often numbered, and so is a name like 2024 after `--set`."""
    if not isinstance(data, dict):
        return data

    def named(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(named, value))
        if isinstance(value, dict):
            return {named(name): kind for name, kind in value.items()}
        return str(value) if isinstance(value, Real) and not isinstance(value, bool) else value

    return {key: named(value) if key in COLUMN_KEYS else value for key, value in data.items()}


def data_settings(inputs: Sequence[str], overrides: Mapping[str, Any]) -> DataSettings:
    """For the commands that have no job."""
    table: dict[str, Any] = {"data": {"input": list(inputs)}}
    for key, value in overrides.items():
        if key.partition(".")[0] != "data":
            raise UserError(
                f"Cannot set {key} here, because no model is fitted. Set only keys like data.hints."
            )
        assign(table, key, value)
    return with_absolute_paths(convert(table["data"], DataSettings, "data.", "the command"), "the command")


def with_reading(data: DataSettings, overrides: Mapping[str, Any]) -> DataSettings:
    """A run's settings for new input. Only how its files are read can change."""
    allowed = [f"data.{name}" for name in READING]
    for key in set(overrides) - set(allowed):
        raise UserError(f"Cannot set {key} for a model that is already fitted. {suggest(key, allowed)}")
    given = {key.removeprefix("data."): value for key, value in overrides.items()}
    checked = convert(given, DataSettings, "data.", "the command")
    changes = {name: getattr(checked, name) for name in [*given, "labels"]}  # new rows have their own labels
    return msgspec.structs.replace(data, **changes)
