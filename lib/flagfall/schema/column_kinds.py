"""Type inference for one column: its kind, from its name and its profile."""

import re
from decimal import Decimal

from msgspec.structs import replace

from flagfall.errors import UserError, counted
from flagfall.inputs.config import Kind
from flagfall.io.names import ID_NAME
from flagfall.schema.features import FREE_TEXT, IDENTIFIER, MAX_FLOAT_DIGITS, CategoryValues, Feature
from flagfall.schema.profile import MAX_CATEGORIES, ColumnProfile

INDEX_NAME = re.compile(
    r"(?i)unnamed: \d+|__index_level_\d+__|index|rowid|row_?(names?|number|num)?|no\.?|#|"
)
WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]*")
ROW_INDEX = "row index"  # a reason to ignore a column
CATEGORY_VALUES = {"numbers", "text", "booleans"}
FEW_CATEGORIES = 20
MAX_CODES = 1000  # with more distinct numbers, a column named like an id is an identifier
MAX_CLASSES = 1000
MIN_ROWS_PER_CLASS = 5  # on average, for whole numbers to be taken as classes
BRIGHTEST_BYTE = 255.0


def infer_feature(
    name: str, profile: ColumnProfile, hint: Kind | None, is_requested: bool, is_first: bool, label: str
) -> Feature:
    """Decide how a model uses a column, without encoders.

    Args:
        name: The column.
        profile: Of all its kept training rows.
        hint: The kind that the user or the layout gives it.
        is_requested: The user named it as a feature, so it is never ignored for its values.
        is_first: It is the first of several columns, where a row index usually is.
        label: Names the input in an error.

    Returns:
        The feature, without statistics.

    Raises:
        UserError: It has to be categorical, and cannot be.
    """
    if hint == "text":
        return Feature(name, "ignored", reason=FREE_TEXT)
    if hint is None and not is_requested:
        reason = reason_to_ignore(name, profile, is_first)
        if reason:
            return Feature(name, "ignored", reason=reason)
    if profile.holds == {"images"}:
        high = float(profile.moments.high[0])
        brightest = 1.0 if high <= 1 else max(high, BRIGHTEST_BYTE)
        return Feature(name, "continuous", shape=profile.shape, brightest=brightest)
    kind = hint or _default_kind(name, profile, is_requested)
    if kind == "categorical":
        return _categorical_feature(name, profile, label)
    return Feature(name, kind)


def infer_target(
    name: str, profile: ColumnProfile, task: str | None, hint: Kind | None, label: str
) -> Feature:
    """Decide whether a target is classes or numbers.

    Args:
        name: The column.
        profile: Of all its kept training rows.
        task: "classification" or "regression", if the job says.
        hint: The kind that the user or the layout gives it.
        label: Names the input in an error.

    Returns:
        A continuous feature, or a categorical one whose classes are sorted.

    Raises:
        UserError: Its values do not suit the task.
    """
    if not profile.present:
        raise UserError(
            f"The target {name!r} has no value in any kept row of {label}. Check it and data.keep."
        )
    if _is_regression(profile, task, hint):
        if not profile.holds <= {"numbers", "booleans"}:
            raise UserError(
                f"The target {name!r} of {label} holds {min(profile.holds - {'numbers'})}, "
                "but regression needs numbers. Choose another."
            )
        return Feature(name, "continuous")
    target = infer_feature(name, profile, "categorical", is_requested=True, is_first=False, label=label)
    classes = len(target.categories)
    if not 2 <= classes <= MAX_CLASSES:
        raise UserError(
            f"The target {name!r} has {counted(classes, 'different value')} in {label}, but classification "
            f"takes 2 to {MAX_CLASSES:,}. Choose another target, or check data.keep and data.task."
        )
    order = Decimal if target.holds == "numbers" else str
    return replace(target, categories=sorted(target.categories, key=order))


def is_row_index(name: str, profile: ColumnProfile) -> bool:
    """Whether the column's `name` and `profile` show that it only numbers the rows."""
    return reason_to_ignore(name, profile, is_first=False) == ROW_INDEX


# The next two functions spare most columns of numbers the profile pass. They must change with the rules
# below them. Both are for a column with no hint, of which no file can hold text or long whole numbers.


def certain_kind(name: str, sample: ColumnProfile, is_first: bool) -> Kind | None:
    """The kind that `infer_feature` must give, whatever rows follow `sample`, or None if they could change it.

    `name` and `is_first` are as that function takes them.
    """
    if sample.distinct < 2:  # it may be empty or constant
        return None
    if sample.holds == {"times"}:
        return "date"
    may_number_rows = is_first or INDEX_NAME.fullmatch(name) or ID_NAME.fullmatch(name)
    if sample.holds == {"numbers"} and not (sample.whole and may_number_rows):
        return "continuous"
    return None


def is_certainly_regression(sample: ColumnProfile) -> bool:
    """Whether `infer_target`, given no task, must choose regression whatever rows follow `sample`."""
    return sample.holds == {"numbers"} and (not sample.whole or sample.distinct > FEW_CATEGORIES)


def _is_regression(profile: ColumnProfile, task: str | None, hint: Kind | None) -> bool:
    """Unless the job says, words are classes, and so are a few whole numbers that each come often."""
    if task == "regression" or hint == "continuous":
        return True
    if task or hint or profile.holds != {"numbers"}:
        return False
    max_classes = min(FEW_CATEGORIES, max(2, profile.present // MIN_ROWS_PER_CLASS))
    return not profile.whole or profile.distinct > max_classes


def _default_kind(name: str, profile: ColumnProfile, is_requested: bool) -> Kind:
    if profile.holds == {"times"}:
        return "date"
    if not profile.holds <= {"numbers"}:
        return "categorical"
    is_named_as_code = profile.holds == {"numbers"} and profile.whole and ID_NAME.fullmatch(name)
    if not is_requested and (is_named_as_code or profile.has_long_numbers):
        return "categorical"
    return "continuous"


def _categorical_feature(name: str, profile: ColumnProfile, label: str) -> Feature:
    if not profile.holds <= CATEGORY_VALUES:
        raise UserError(
            f"Column {name!r} of {label} holds {' and '.join(sorted(profile.holds))}, which cannot be categories. "
            "Take it out of the job, or give it another hint."
        )
    if not profile.countable:
        raise UserError(
            f"Column {name!r} of {label} has more than {MAX_CATEGORIES:,} different values, which is the limit "
            "for classes, and for this model's categories. Take it out of the job, or group its values. "
            "With a target, the model kind auto takes a feature with any number."
        )
    counts, merged = profile.categories()
    categories = [level for level, _ in counts]
    holds = category_values(profile.holds, categories)
    return Feature(name, "categorical", categories=categories, merged=merged, holds=holds)


def category_values(holds: set[str], categories: list[str]) -> CategoryValues:
    """What a column's values were before they were text, from what it `holds` and some of its `categories`."""
    if holds == {"booleans"}:
        return "booleans"
    if holds == {"numbers"}:
        return "numbers"
    # A text file's long numbers are read as text, only so that they keep every digit.
    has_long = any(len(category) > MAX_FLOAT_DIGITS for category in categories)
    if has_long and all(map(WHOLE_NUMBER.fullmatch, categories)):
        return "numbers"
    return "text"


def reason_to_ignore(name: str, profile: ColumnProfile, is_first: bool) -> str:
    """Why a model with no encoders cannot learn from a column, or "" if it can.

    `infer_feature` explains `name`, `profile` and `is_first`.
    """
    holds = profile.holds
    if not profile.present:
        return "empty"
    if holds == {"images"}:
        return ""
    if not (holds <= CATEGORY_VALUES or holds == {"times"}):
        return f"holds {' and '.join(sorted(holds))}"
    if profile.distinct == 1 and profile.present == profile.rows:
        return "constant"
    if "text" in holds or profile.has_long_numbers:
        return _reason_to_ignore_text(name, profile)
    if holds == {"numbers"} and profile.whole:
        return _reason_to_ignore_whole_numbers(name, profile, is_first)
    return ""


def _reason_to_ignore_text(name: str, profile: ColumnProfile) -> str:
    distinct = profile.distinct
    mostly_differ = not profile.countable or (distinct > FEW_CATEGORIES and 2 * distinct > profile.present)
    is_named_identifier = distinct == profile.present and ID_NAME.fullmatch(name)
    if not (mostly_differ or is_named_identifier):
        return ""
    with_spaces = sum(" " in text.strip() for text in profile.texts)
    return FREE_TEXT if 2 * with_spaces > len(profile.texts) else IDENTIFIER


def _reason_to_ignore_whole_numbers(name: str, profile: ColumnProfile, is_first: bool) -> str:
    distinct = profile.distinct
    all_differ = distinct == profile.present or not profile.countable  # as far as counting can tell
    low = profile.moments.low[0]
    span = profile.moments.high[0] - low + 1
    starts_a_count = low in (0, 1) and span > FEW_CATEGORIES

    if INDEX_NAME.fullmatch(name):
        is_count = starts_a_count and span == distinct  # it may begin again in each file
        is_from_pandas = name.startswith(("Unnamed", "__index"))
        if all_differ or is_count or is_from_pandas:
            return ROW_INDEX
    if ID_NAME.fullmatch(name) and (all_differ or distinct > min(MAX_CODES, profile.present / 2)):
        return IDENTIFIER
    if is_first and all_differ and starts_a_count and span == profile.present:
        return IDENTIFIER if name.casefold().endswith("id") else ROW_INDEX
    return ""
