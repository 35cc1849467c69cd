"""The `[data]` table of a job."""

from typing import Literal

from msgspec import Struct


class DataSettings(Struct, kw_only=True):
    input: str | list[str] = []
    layout: Literal["tlc", "plain"] | None = None
    features: list[str] = []
    missing: Literal["impute", "drop"] = "impute"
    scale: Literal["standard", "none"] = "standard"
    keep: list[str] = []


def listed(value: str | list[str] | None) -> list[str]:
    """A setting that takes one name or several."""
    return [value] if isinstance(value, str) else value or []
