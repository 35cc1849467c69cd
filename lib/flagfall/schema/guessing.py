"""What a column is, from its name and its profile."""

import re
from decimal import Decimal

from msgspec.structs import replace

from flagfall.errors import UserError
from flagfall.inputs.config import Kind
from flagfall.io.names import ID_NAME
from flagfall.schema.features import IDENTIFIER, Feature, Holding
from flagfall.schema.profile import MAX_CATEGORIES, ColumnProfile

INDEX_NAME = re.compile(
    r"(?i)unnamed: \d+|__index_level_\d+__|index|rowid|row_?(names?|number|num)?|no\.?|#|"
)
WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]*")
ROW_INDEX = "row index"
FEW_CATEGORIES, MAX_CODES, MAX_CLASSES = 20, 1000, 1000


def guess_feature(
    name: str, profile: ColumnProfile, hint: Kind | None, wanted: bool, is_first: bool, label: str
) -> Feature:
    """A column that the user `wanted` by name is never ignored for its values. `label` names the input."""
    holds = profile.holds
    if hint is None and not wanted and (reason := _reason_to_ignore(name, profile, is_first)):
        return Feature(name, "ignored", reason=reason)
    if holds == {"images"}:
        high = float(profile.moments.high[0])
        return Feature(
            name, "continuous", shape=profile.shape, brightest=1.0 if high <= 1 else max(high, 255.0)
        )
    is_named_as_code = holds == {"numbers"} and profile.whole and ID_NAME.fullmatch(name)
    is_code = not wanted and (is_named_as_code or profile.has_long_numbers)
    guess: Kind = (
        "date"
        if holds == {"times"}
        else "continuous"
        if holds <= {"numbers"} and not is_code
        else "categorical"
    )
    if (hint or guess) != "categorical":
        return Feature(name, hint or guess)
    if not holds <= {"numbers", "text", "booleans"}:
        raise UserError(
            f"Column {name!r} of {label} holds {' and '.join(sorted(holds))}, which cannot be categories. "
            "Take it out of the job, or give it another hint."
        )
    if not profile.countable:
        raise UserError(
            f"Column {name!r} of {label} has more than {MAX_CATEGORIES:,} different values, which is the limit "
            "for categories. Take it out of the job, or group its values."
        )
    counts, merged = profile.categories()
    categories = [level for level, _ in counts]
    return Feature(
        name, "categorical", categories=categories, merged=merged, holds=_holding(holds, categories)
    )


def _holding(holds: set[str], categories: list[str]) -> Holding:
    if holds == {"booleans"}:
        return "booleans"
    # A text file's long numbers are read as text, only so that they keep every digit.
    has_long = any(len(category) > 15 for category in categories)
    if holds == {"numbers"} or (has_long and all(map(WHOLE_NUMBER.fullmatch, categories))):
        return "numbers"
    return "text"


def guess_target(
    name: str, profile: ColumnProfile, task: str | None, hint: Kind | None, label: str
) -> Feature:
    """Words are classes, and so are a few whole numbers that each come often."""
    if not profile.present:
        raise UserError(
            f"The target {name!r} has no value in any kept row of {label}. Check it and data.keep."
        )
    few = profile.whole and profile.distinct <= min(FEW_CATEGORIES, max(2, profile.present // 5))
    numeric = profile.holds == {"numbers"}
    if task == "regression" or hint == "continuous" or not (task or hint or few or not numeric):
        if not profile.holds <= {"numbers", "booleans"}:
            raise UserError(
                f"The target {name!r} of {label} holds {min(profile.holds - {'numbers'})}, "
                "but regression needs numbers. Choose another."
            )
        return Feature(name, "continuous")
    target = guess_feature(name, profile, "categorical", True, False, label)
    count = len(target.categories)
    if not 2 <= count <= MAX_CLASSES:
        raise UserError(
            f"The target {name!r} has {count:,} different value{'s' * (count > 1)} in {label}, but classification "
            f"takes 2 to {MAX_CLASSES:,}. Choose another target, or check data.keep and data.task."
        )
    return replace(
        target, categories=sorted(target.categories, key=Decimal if target.holds == "numbers" else str)
    )


def is_row_index(name: str, profile: ColumnProfile) -> bool:
    return _reason_to_ignore(name, profile, is_first=False) == ROW_INDEX


def _reason_to_ignore(name: str, profile: ColumnProfile, is_first: bool) -> str:
    holds, present = profile.holds, profile.present
    if not present:
        return "empty"
    if holds == {"images"}:
        return ""
    if not (holds <= {"numbers", "text", "booleans"} or holds == {"times"}):
        return f"holds {' and '.join(sorted(holds))}"
    distinct = profile.distinct
    if distinct == 1 and present == profile.rows:
        return "constant"
    all_differ = distinct == present or not profile.countable  # as far as counting can tell
    if "text" in holds or profile.has_long_numbers:
        mostly_differ = not profile.countable or (distinct > FEW_CATEGORIES and 2 * distinct > present)
        if mostly_differ or (all_differ and ID_NAME.fullmatch(name)):
            has_spaces = 2 * sum(" " in text.strip() for text in profile.texts) > len(profile.texts)
            return "free text" if has_spaces else IDENTIFIER
    elif holds == {"numbers"} and profile.whole:
        low, high = profile.moments.low[0], profile.moments.high[0]
        # A count may begin again in each file.
        is_count = low in (0, 1) and high - low + 1 == distinct > FEW_CATEGORIES
        if INDEX_NAME.fullmatch(name) and (all_differ or is_count or name.startswith(("Unnamed", "__index"))):
            return ROW_INDEX
        if ID_NAME.fullmatch(name) and (all_differ or distinct > min(MAX_CODES, present / 2)):
            return IDENTIFIER
        if is_first and all_differ and low in (0, 1) and high - low + 1 == present > FEW_CATEGORIES:
            return IDENTIFIER if name.casefold().endswith("id") else ROW_INDEX
    return ""
