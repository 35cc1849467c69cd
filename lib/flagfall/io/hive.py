"""Columns that Hive partitioning keeps in folder names."""

import re
from urllib.parse import unquote

HIVE_FOLDER = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
CLOCK_PART = re.compile(r"(?i)(.*_)?(month|week|day|hour|minute|mm?|dd?|hh?|hr)")


def hive_values(path: str) -> dict[str, str | None]:
    """The values that Hive keeps in folder names like `year=2024`."""
    values: dict[str, str | None] = {}
    for key, quoted in HIVE_FOLDER.findall(path):
        text = unquote(quoted)
        if CLOCK_PART.fullmatch(key) and re.fullmatch(r"0\d", text):
            text = text[1]  # padded only so that the folders sort
        values[unquote(key)] = None if text in (HIVE_NULL, "") else text
    return values
