"""From the evidence of a column's values to what the column holds."""

import re
from datetime import date
from itertools import pairwise

from flagfall.inputs.conversion.column_type import INFERRED_ROLES, Expectation, Holding
from flagfall.inputs.conversion.dates import DEFAULT_FIRST_YEAR, epoch_unit
from flagfall.inputs.conversion.evidence import FEW_WORDS, MANY_VALUES, Evidence
from flagfall.io.names import ID_NAME

MOSTLY = 0.95  # a column with this share of numbers is one of numbers, and the rest are errors
MAX_FRACTIONAL_CODES = 20  # with more distinct values, numbers like 1.2 are measurements
MIN_CODE_WIDTH = 4  # digits
DETECTION_LIMIT = re.compile(r"[<>≤≥]=? ?[-+\d.,]+")  # a measurement beyond what the instrument can tell
NEAR_FUTURE_YEARS = 15  # how far ahead a column's earliest two-digit year may lie


def infer_holding(name: str, evidence: Evidence, expected: Expectation, states_text: bool) -> Holding:
    """Decide what a column holds.

    Args:
        name: The column. One that is named like an id is less readily taken for numbers.
        evidence: What its values show, in all files together.
        expected: What the job or a saved model expects of it.
        states_text: Whether the files have types, and their writer chose text for this column.

    Returns:
        What every file's values are to be converted to.
    """
    role = expected.role
    kinds = evidence.kinds
    if "other" in kinds and role in INFERRED_ROLES:
        return "other"
    if role == "numbers" and kinds == {"times"} and not expected.saved:
        return "times"  # hinted as continuous, they are seconds
    if role == "number codes":
        return "numbers"
    if role not in INFERRED_ROLES:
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
    if evidence.fractions or any(map(DETECTION_LIMIT.fullmatch, evidence.some_words)):
        return len(evidence.some_values) > MAX_FRACTIONAL_CODES
    has_one_length = len(evidence.widths) == 1 and min(evidence.widths) >= MIN_CODE_WIDTH
    return _has_many_values(evidence) and not has_one_length


def _has_many_values(evidence: Evidence) -> bool:
    return len(evidence.some_values) > MANY_VALUES


def _has_few_words(evidence: Evidence) -> bool:
    return len(evidence.some_words) <= FEW_WORDS


def proves_text(evidence: Evidence, rows: int) -> bool:
    """Whether any `rows` rows that include those of `evidence` are text.

    If that is true of each batch of a column, it is true of the column.
    """
    return not _has_few_words(evidence) and evidence.counts["text"] > (1 - MOSTLY) * rows


def first_year_for(short_years: set[int]) -> int:
    """The first of the hundred years that the two-digit `short_years` stand for.

    They are kept in one stretch, which is as late as it can be without beginning far in the future.
    """
    # On a circle of a hundred years, the stretch begins after the widest gap.
    ordered = sorted(short_years)
    circle = [*ordered, ordered[0] + 100]
    gap, after_gap = max((later - earlier, later % 100) for earlier, later in pairwise(circle))
    start = 2000 + after_gap
    end = start + 100 - gap
    if start > date.today().year + NEAR_FUTURE_YEARS or end >= DEFAULT_FIRST_YEAR + 100:
        start -= 100
    return start - gap // 2  # new data may reach a little further either way
