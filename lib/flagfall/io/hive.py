"""Columns that Hive partitioning keeps in folder names."""

import re
from urllib.parse import unquote

HIVE_FOLDER = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
DATE_PART_NAME = re.compile(r"(?i)(.*_)?(month|week|day|hour|minute|mm?|dd?|hh?|hr)")


def hive_values(path: str) -> dict[str, str | None]:
    """The value of each column that a folder of `path`, like `year=2024`, names. A missing one is None."""
    values: dict[str, str | None] = {}
    for key, escaped in HIVE_FOLDER.findall(path):
        text = unquote(escaped)
        if DATE_PART_NAME.fullmatch(key) and re.fullmatch(r"0\d", text):
            text = text.removeprefix("0")  # padded only so that the folders sort: month=03 is no code
        values[unquote(key)] = None if text in (HIVE_NULL, "") else text
    return values
