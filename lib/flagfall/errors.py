"""Faults that the user can put right, and the wording of messages."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

MAX_CHOICES_LISTED = 25
MAX_QUOTED_CHARACTERS = 200
NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
BAD_DESTINATION_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


class UserError(ValueError):
    """A fault in the input or the set-up. The message names what, why and the remedy."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the one of `choices` nearest to a mistyped `name`, or lists them if none is near."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(name.casefold(), by_casefold, n=1)
    if matches:
        return f"Did you mean {by_casefold[matches[0]]!r}?"
    distinct = list(by_casefold.values())
    listed = ", ".join(distinct[:MAX_CHOICES_LISTED])
    if len(distinct) > MAX_CHOICES_LISTED:
        return f"Choose from: {listed}, ..."
    return f"Choose from: {listed}."


def some_of(items: Sequence[str], max_listed: int = 8) -> str:
    """The first `max_listed` of `items`, and how many more there are: "a, b and 3 more"."""
    listed = ", ".join(items[:max_listed])
    if len(items) > max_listed:
        return f"{listed} and {len(items) - max_listed:,} more"
    return listed


def counted(count: int, noun: str) -> str:
    """`count` followed by `noun`, in the plural where it needs one: "1 row", "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_line(error: object) -> str:
    """The message of a library's `error`, cut to fit inside one of ours. If it has none, its type's name."""
    line, _, _ = str(error).strip().partition("\n")
    return line.rstrip(".")[:MAX_QUOTED_CHARACTERS] or type(error).__name__


def why_it_failed(error: BaseException) -> str:
    """One line about `error`, for a job or a trial whose failure is listed and not raised."""
    if isinstance(error, UserError):
        return str(error)
    return f"{type(error).__name__}: {first_line(error)}"


@contextmanager
def writing_to(destination: Path, other_place: str = "choose another --out") -> Iterator[None]:
    """A context that turns the operating system's refusals to write into a `UserError` with advice.

    Args:
        destination: What is being written, for the message.
        other_place: How to write elsewhere, as a clause that begins in lower case.
    """
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE_ERRNOS:
            remedy = f"Free some space and run the same command again, or {other_place}."
        elif error.errno in BAD_DESTINATION_ERRNOS:
            remedy = f"{other_place[0].upper()}{other_place[1:]}."
        else:
            raise
        raise UserError(f"Cannot write {destination}: {error.strerror}. {remedy}") from error
