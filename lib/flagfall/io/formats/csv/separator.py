"""Find the character that separates a CSV file's fields, by trying each candidate on the first rows."""

from typing import NamedTuple

from flagfall.io.formats.csv.header import has_row_names, header_index
from flagfall.io.formats.csv.sample import SampleRow, commonest_width, sample_rows

SEPARATORS = ",;\t|\x01"  # the last is Hive's; of those that score the same, the first wins
MIN_REGULAR_SHARE = 0.5


class _Score(NamedTuple):
    """How well a separator splits the sample. Scores compare field by field, and the highest wins."""

    has_words_for_header: bool
    regular_share: float  # of the rows that have the commonest width, rounded so that near ties are ties
    width: int


NO_FIT = _Score(has_words_for_header=False, regular_share=0, width=0)


def find_separator(lines: list[str], has_header: bool | None) -> tuple[str, list[SampleRow]]:
    """Choose the separator that splits a file's first lines most regularly.

    Args:
        lines: The first lines, with their line breaks.
        has_header: What the user said about a header, or None.

    Returns:
        The separator, and the rows that it gives. A file of one column gets a comma.
    """
    text = "".join(lines)
    candidates = [separator for separator in SEPARATORS if separator == "," or separator in text]
    samples = {separator: sample_rows(lines, separator) for separator in candidates}
    scores = {separator: _score(rows) for separator, rows in samples.items()}
    best = _best_without_header(scores) if has_header is False else max(scores, key=scores.__getitem__)

    # Ordinary text has spaces, so they are tried only if nothing else is convincing.
    score = scores[best]
    is_convincing = score.has_words_for_header or (score != NO_FIT and has_header is not None)
    if not is_convincing:
        spaced_rows = sample_rows(lines, " ")
        if _is_spaced_table(spaced_rows, lines):
            return " ", spaced_rows
    return best, samples[best]


def _score(rows: list[SampleRow]) -> _Score:
    if not rows:
        return NO_FIT
    width = commonest_width(rows)
    regular_share = sum(len(row.cells) == width for row in rows) / len(rows)
    if width == 1 or regular_share < MIN_REGULAR_SHARE:
        return NO_FIT
    header = rows[header_index(rows)]
    return _Score(not header.numbers, round(regular_share, 1), width)


def _best_without_header(scores: dict[str, _Score]) -> str:
    """Commas may be decimal marks, so any other separator that fits as well is likelier."""
    best = max(scores, key=lambda separator: (scores[separator].regular_share, separator != ","))
    return "," if scores[best] == NO_FIT else best


def _is_spaced_table(rows: list[SampleRow], lines: list[str]) -> bool:
    """One column of text has spaces too, so every row must fit, and there must be numbers or quotes."""
    if len(rows) < 2:
        return False
    header, *body = rows
    width = len(body[0].cells)
    if width < 2 or any(len(row.cells) != width for row in body):
        return False
    is_quoted = lines[0].startswith('"')
    has_numbers = any(row.numbers for row in body)
    if has_row_names(rows):
        return is_quoted or (has_numbers and len(header.cells) > 1)
    return len(header.cells) == width and (is_quoted or has_numbers)
