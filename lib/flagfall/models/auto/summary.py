"""What the result says was chosen, and why."""

from typing import Any, NamedTuple

from flagfall.errors import some_of
from flagfall.models.auto.columns import Key
from flagfall.models.auto.objective import Objective
from flagfall.models.auto.selection import Keys
from flagfall.schema.features import Schema

NEARLY_ALL = 0.8  # a lower total weight is worth a remark


class PartSummary(NamedTuple):
    """The fields are those of `tasks.summaries.BlendPart`."""

    name: str
    weight: float
    held_out_error: float
    detail: str


def summary_of(
    schema: Schema,
    objective: Objective,
    keys: Keys,
    parts: list[PartSummary],
    held_out_error: float,
    choice: str,
    rows: int,
) -> dict[str, Any]:
    """The figures for `model` in result.json.

    Args:
        schema: The model's.
        objective: What was fitted.
        keys: What was encoded.
        parts: All that were tried.
        held_out_error: Of their blend.
        choice: Why the blend is as it is.
        rows: How many shaped the model.
    """
    codes = [key_names(schema, key)[0] for key in keys.codes]
    combinations = [key_names(schema, key) for key in keys.combinations]
    if codes:
        choice += f" The numbers in {some_of(codes)} also act as codes, so they are encoded like categories."
    if combinations:
        listed = some_of([" × ".join(names) for names in combinations], 3)
        choice += f" These combinations of columns are encoded too: {listed}."
    return {
        "choice": choice,
        "parts": [part._asdict() for part in parts],
        "held_out_metric": objective.metric,
        "held_out_error": held_out_error,
        "codes": codes,
        "combinations": combinations,
        "rows": rows,
    }


def blend_choice(parts: list[PartSummary], lacks_torch: bool) -> str:
    """Why these `parts` have their weights. With `lacks_torch`, the networks could not be tried."""
    used = [part.name for part in parts if part.weight]
    unused = [part.name for part in parts if not part.weight]
    if not used:
        sentences = ["Nothing beat the baseline on held-out rows, so the model is the baseline."]
    elif len(used) == 1:
        sentences = [f"The model is the {used[0]}."]
    else:
        sentences = [f"A blend of the {_and(used)} had the least error on held-out rows."]
    if used and unused:
        sentences.append(f"The {_and(unused)} did not lower the held-out error enough to be kept.")
    if used and sum(part.weight for part in parts) < NEARLY_ALL:
        sentences.append(
            "The weights add up to less than 1, which draws the predictions towards the baseline."
        )
    if lacks_torch:
        sentences.append("No network was tried, because torch is not installed.")
    return " ".join(sentences)


def _and(names: list[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def key_names(schema: Schema, key: Key) -> list[str]:
    """The names in `schema` of the columns of `key`. A hashed category is named once, and a date by its part."""
    stored_names = schema.stored_names
    names = []
    for feature, slot in schema.slots():
        columns = [column for column in key if slot.start <= column < slot.stop]
        names += (
            [feature.name] if columns and feature.hashed else [stored_names[column] for column in columns]
        )
    return names
