"""The whole catalogue: the public data sets, and the TLC's files."""

from pathlib import Path

from flagfall.errors import UserError, suggest
from flagfall.events import Listener, ignore
from flagfall.io import catalogue as public
from flagfall.taxi import downloads as tlc

NAMES = [*public.NAMES, tlc.ZONES]  # all but the months of trips


def is_name(location: str) -> bool:
    """Whether `location` is a name in the catalogue, and so not a path."""
    return location in public.NAMES or tlc.is_name(location)


def fetch(name: str, listener: Listener = ignore) -> list[Path]:
    """The files of the data set `name`, downloaded unless they are already here. `listener` hears of that."""
    if tlc.is_name(name):
        return tlc.fetch(name, listener)
    if name not in public.NAMES:
        raise UserError(f"The catalogue has no {name!r}. {suggest(name, [*NAMES, *tlc.EXAMPLE_MONTHS])}")
    return public.fetch_files(public.files_of(name), listener)
