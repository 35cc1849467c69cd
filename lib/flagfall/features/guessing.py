"""What a column is, from its name and its profile."""

import re

from msgspec.structs import replace

from flagfall.errors import UserError
from flagfall.features.profile import MOST_CATEGORIES, Profile
from flagfall.features.schema import IDENTIFIER, Feature, Holding
from flagfall.features.settings import Kind

INDEX_NAME = re.compile(
    r"(?i)unnamed: \d+|__index_level_\d+__|index|rowid|row_?(names?|number|num)?|no\.?|#|"
)
ID_NAME = re.compile(r"(?i:(.*[_ .-])?(id|uuid))|.*[a-z](Id|ID)")
ROW_INDEX = "row index"
FEW_CATEGORIES, MOST_CODES, MOST_CLASSES = 20, 1000, 1000


def guess_feature(
    name: str, profile: Profile, hint: Kind | None, wanted: bool, is_first: bool, label: str
) -> Feature:
    """A column that the user `wanted` by name is never ignored for its values. `label` names the input."""
    holds = profile.holds
    feature = Feature(name, "ignored", holds="numbers" if holds == {"numbers"} and profile.whole else "text")
    if hint is None and not wanted and (reason := _reason_to_ignore(name, profile, is_first)):
        return replace(feature, reason=reason)
    if holds == {"images"}:
        high = float(profile.moments.high[0])
        return Feature(
            name, "continuous", shape=profile.shape, brightest=1.0 if high <= 1 else max(high, 255.0)
        )
    is_code = holds == {"numbers"} and profile.whole and not wanted and ID_NAME.fullmatch(name)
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
            f"Column {name!r} of {label} has more than {MOST_CATEGORIES:,} different values, which is the limit "
            "for categories. Take it out of the job, or group its values."
        )
    kept_as: Holding = "numbers" if holds == {"numbers"} else "booleans" if holds == {"booleans"} else "text"
    return Feature(
        name, "categorical", categories=[level for level, _ in profile.categories()], holds=kept_as
    )


def guess_target(name: str, profile: Profile, task: str | None, hint: Kind | None, label: str) -> Feature:
    """Words are classes, and so are a few whole numbers that each come often."""
    if not profile.present:
        raise UserError(
            f"The target {name!r} has no value in any kept row of {label}. Check it and data.keep."
        )
    tally = profile.tally
    few = bool(
        tally
        and tally.exact
        and profile.whole
        and len(tally.values) <= min(FEW_CATEGORIES, max(2, profile.present // 5))
    )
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
    if not 2 <= count <= MOST_CLASSES:
        raise UserError(
            f"The target {name!r} has {count:,} different value{'s' * (count > 1)} in {label}, but classification "
            f"takes 2 to {MOST_CLASSES:,}. Choose another target, or check data.keep and data.task."
        )
    return replace(target, categories=sorted(target.categories, key=float if numeric else str))


def _reason_to_ignore(name: str, profile: Profile, is_first: bool) -> str:
    holds, tally, present = profile.holds, profile.tally, profile.present
    if not present:
        return "empty"
    if holds == {"images"}:
        return ""
    if not (holds <= {"numbers", "text", "booleans"} or holds == {"times"}):
        return f"holds {' and '.join(sorted(holds))}"
    distinct = len(profile.texts) + (len(tally.values) if tally else 0)
    if distinct == 1 and present == profile.rows:
        return "constant"
    if "text" in holds:
        if (
            not profile.countable
            or (distinct > FEW_CATEGORIES and 2 * distinct > present)
            or (distinct == present and ID_NAME.fullmatch(name))
        ):
            return (
                "free text"
                if 2 * sum(" " in text for text in profile.texts) > len(profile.texts)
                else IDENTIFIER
            )
    elif holds == {"numbers"} and profile.whole:
        low, high = profile.moments.low[0], profile.moments.high[0]
        if INDEX_NAME.fullmatch(name) and (profile.all_differ or name.startswith(("Unnamed", "__index"))):
            return ROW_INDEX
        if ID_NAME.fullmatch(name) and (
            profile.all_differ or not profile.countable or distinct > min(MOST_CODES, present / 2)
        ):
            return IDENTIFIER
        if is_first and profile.all_differ and low in (0, 1) and high - low + 1 == present > FEW_CATEGORIES:
            return IDENTIFIER if name.casefold().endswith("id") else ROW_INDEX
    return ""
