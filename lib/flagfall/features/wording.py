"""Phrases that the notes of several stages share."""

MOST_NAMES = 8


def some_of(names: list[str]) -> str:
    """The first few, and how many more there are."""
    shown = ", ".join(names[:MOST_NAMES])
    return f"{shown} and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else shown
