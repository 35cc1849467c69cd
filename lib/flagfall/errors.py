"""Faults that the user can put right."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

MAX_CHOICES_LISTED = 25


class UserError(ValueError):
    """A fault in the input or the set-up. The message names what, why and the remedy."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[near[0]]!r}?"
    listed = list(by_folded.values())
    more = ", ..." if len(listed) > MAX_CHOICES_LISTED else "."
    return f"Choose from: {', '.join(listed[:MAX_CHOICES_LISTED])}{more}"


def some_of(items: Sequence[str], most: int = 8) -> str:
    """The first few, and how many more there are."""
    listed = ", ".join(items[:most])
    return f"{listed} and {len(items) - most:,} more" if len(items) > most else listed


def counted(count: int, noun: str) -> str:
    """`count` followed by `noun`, in the plural where it needs one: "1 row", "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_line(error: object) -> str:
    """A library's message, cut to fit inside one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:200] or type(error).__name__


def why_it_failed(error: BaseException) -> str:
    """For a job or a trial whose failure is listed and not raised."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line(error)}"


@contextmanager
def writing_to(destination: Path, other_place: str = "choose another --out") -> Iterator[None]:
    """Turn the operating system's refusals to write into advice."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = f"Free some space and run the same command again, or {other_place}."
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            remedy = f"{other_place[0].upper()}{other_place[1:]}."
        else:
            raise
        raise UserError(f"Cannot write {destination}: {error.strerror}. {remedy}") from error
