"""Type inference for the columns that a model can use only through an encoder: free text, and codes."""

from statistics import median

from flagfall.errors import UserError
from flagfall.inputs.config import Kind
from flagfall.schema.column_kinds import CATEGORY_VALUES, category_values, reason_to_ignore
from flagfall.schema.features import FREE_TEXT, IDENTIFIER, Feature
from flagfall.schema.profile import ColumnProfile
from flagfall.schema.words import UNSPACED_CHARACTER

MIN_VALUES = 50  # from fewer, an encoder learns nothing
IDENTIFIER_SHARE = (
    0.9  # with more distinct values than this for each row, too few repeat to be worth encoding
)
MAX_WORDS_IN_NAME = 3
MIN_UNSPACED_CHARACTERS = 5  # in a phrase. A person's name has fewer.
TEXTS_EXAMINED = 1000


def encoded_feature(
    name: str, profile: ColumnProfile, hint: Kind | None, is_requested: bool, is_first: bool, label: str
) -> Feature | None:
    """The column as text or as a hashed category, or None if it needs no encoder, or none would help.

    `infer_feature` explains `name`, `profile`, `hint`, `is_requested`, `is_first` and `label`.

    Raises:
        UserError: It is hinted to be text, and cannot be.
    """
    can_be_spelt = profile.holds <= CATEGORY_VALUES
    if hint == "text":
        if not can_be_spelt:
            raise UserError(
                f"Column {name!r} of {label} holds {' and '.join(sorted(profile.holds))}, which cannot be text. "
                "Take it out of the job, or give it another hint."
            )
        return Feature(name, "text")
    if hint == "categorical" and can_be_spelt and not profile.countable:
        return _hashed(name, profile)
    if hint or profile.present < MIN_VALUES:
        return None

    reason = reason_to_ignore(name, profile, is_first)
    if reason not in (FREE_TEXT, IDENTIFIER):
        return None
    repeats = profile.estimated_distinct <= IDENTIFIER_SHARE * profile.present
    is_text = _is_text(profile, reason)
    # A named feature stays a number, or a list of categories if it can be one and is not plainly text.
    can_be_listed = profile.countable and (repeats or not is_text)
    if is_requested and ("text" not in profile.holds or can_be_listed):
        return None
    if is_text:
        return Feature(name, "text")
    return _hashed(name, profile) if repeats or is_requested else None


def _is_text(profile: ColumnProfile, reason: str) -> bool:
    """Whether the values are phrases, other than short names that each come often."""
    texts = [text for text, _ in profile.texts.most_common(TEXTS_EXAMINED)]
    if not texts:
        return False
    if median(len(UNSPACED_CHARACTER.findall(text)) for text in texts) >= MIN_UNSPACED_CHARACTERS:
        return True
    are_short = median(len(text.split()) for text in texts) <= MAX_WORDS_IN_NAME
    are_names = are_short and 2 * profile.estimated_distinct <= profile.present
    return reason == FREE_TEXT and not are_names


def _hashed(name: str, profile: ColumnProfile) -> Feature:
    holds = category_values(profile.holds, list(profile.texts))
    return Feature(name, "categorical", hashed=True, distinct=profile.estimated_distinct, holds=holds)
