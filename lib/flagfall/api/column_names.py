"""A frame's column labels as the text that Flagfall knows columns by."""

from typing import Any


def column_name(label: Any) -> str:
    """`label` as text. The levels of a `MultiIndex` label are joined by underscores."""
    if isinstance(label, tuple):
        return "_".join(str(level) for level in label if level != "")
    return str(label)
