"""`--set KEY=VALUE`: parse an override, and put it into a job's table."""

import tomllib
from typing import Any

from flagfall.errors import UserError

# Tables whose keys are the user's own names, which may themselves hold dots.
FREE_FORM_TABLES = ("data.hints.", "data.derive.", "tune.grid.")


def parse_override(text: str) -> tuple[str, Any]:
    """Split `text` like "model.k=8" into its key and its value, which is TOML or else plain text."""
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
    """Set the dotted `key` of `table` to `value`, in place. Tables on the way are made as needed."""
    max_splits = 2 if key.startswith(FREE_FORM_TABLES) else -1
    *sections, name = key.split(".", max_splits)
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise UserError(f"Cannot set {key}: {section} is a value and not a table. Check the key.")
    table[name.strip("\"'")] = value
