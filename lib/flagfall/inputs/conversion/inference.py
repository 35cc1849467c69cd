"""From the evidence of a column's values to what the column holds."""

import re
from datetime import date
from itertools import pairwise

from flagfall.inputs.conversion.column_type import Expectation, Holding
from flagfall.inputs.conversion.dates import USUAL_FIRST_YEAR, epoch_unit
from flagfall.inputs.conversion.evidence import FEW_WORDS, MANY_VALUES, Evidence
from flagfall.io.names import ID_NAME

MOSTLY = 0.95  # a column with this share of numbers is one of numbers, and the rest are errors
SOME_VALUES = 20
SHORTEST_CODE = 4
LIMIT = re.compile(r"[<>≤≥]=? ?[-+\d.,]+")  # a measurement beyond what the instrument can tell
NEAR_FUTURE_YEARS = 15


def infer_holding(name: str, evidence: Evidence, expected: Expectation, states_text: bool) -> Holding:
    """`states_text` says that the files have types, and chose text for this column."""
    role, kinds = expected.role, evidence.kinds
    if "other" in kinds and role in ("infer", "codes"):
        return "other"
    if role == "numbers" and kinds == {"times"} and not expected.saved:
        return "times"  # hinted as continuous, they are seconds
    if role == "number codes":
        return "numbers"
    if role not in ("infer", "codes"):
        return role
    if not kinds:
        return "text" if evidence.counts["placeholders"] else "nothing"
    if _are_booleans(evidence):
        return "text" if states_text else "booleans"
    if role == "codes":
        is_safe = kinds == {"numbers"} and not evidence.traits & {"codes", "padding"} and not states_text
        return "numbers" if is_safe else "text"
    if _are_times(evidence):
        return "times"
    return "numbers" if _are_numbers(name, evidence, states_text) else "text"


def _are_booleans(evidence: Evidence) -> bool:
    if "booleans" not in evidence.kinds or evidence.kinds - {"booleans", "numbers"}:
        return False
    return evidence.some_values <= {0, 1}


def _are_times(evidence: Evidence) -> bool:
    if evidence.kinds == {"times", "numbers"} and epoch_unit(evidence.low, evidence.high):
        return True
    if evidence.share("times") >= MOSTLY:
        return True
    return evidence.kinds == {"times", "text"} and _has_few_words(evidence) and _has_many_values(evidence)


def _are_numbers(name: str, evidence: Evidence, states_text: bool) -> bool:
    if "numbers" not in evidence.kinds or "codes" in evidence.traits:
        return False
    if evidence.kinds != {"numbers"} and ID_NAME.fullmatch(name):
        return False
    if states_text and (ID_NAME.fullmatch(name) or not _are_measurements(evidence)):
        return False
    if evidence.share("numbers") >= MOSTLY:
        return True
    return "times" not in evidence.kinds and _has_few_words(evidence) and _are_measurements(evidence)


def _are_measurements(evidence: Evidence) -> bool:
    """Too varied for codes. Whole numbers that all have one length, like postcodes, never are."""
    if evidence.fractions or any(map(LIMIT.fullmatch, evidence.some_words)):
        return len(evidence.some_values) > SOME_VALUES
    has_one_length = len(evidence.widths) == 1 and min(evidence.widths) >= SHORTEST_CODE
    return _has_many_values(evidence) and not has_one_length


def _has_many_values(evidence: Evidence) -> bool:
    return len(evidence.some_values) > MANY_VALUES


def _has_few_words(evidence: Evidence) -> bool:
    return len(evidence.some_words) <= FEW_WORDS


def proves_text(evidence: Evidence, rows: int) -> bool:
    """Whether `rows` rows that include these are text. If each batch of a column is, so is the column."""
    return not _has_few_words(evidence) and evidence.counts["text"] > (1 - MOSTLY) * rows


def first_year_for(short_years: set[int]) -> int:
    """The first of the hundred years that these two-digit years stand for.

    They are kept in one stretch, which is as late as it can be without beginning far in the future.
    """
    ordered = sorted(short_years)
    gaps = [(later - earlier, later % 100) for earlier, later in pairwise([*ordered, ordered[0] + 100])]
    gap, first = max(gaps)
    start = 2000 + first
    end = start + 100 - gap
    if start > date.today().year + NEAR_FUTURE_YEARS or end >= USUAL_FIRST_YEAR + 100:
        start -= 100
    return start - gap // 2  # new data may reach a little further either way
