"""The score that boosting starts from. XGBoost 3.1 has one for each class or target, and 3.0 only one."""

import re
from typing import Any

import numpy as np

from flagfall.errors import UserError

# In UBJSON: the key, "S" for a string, "L" and eight bytes for its length, and then the list as text.
STORED_LIST = re.compile(rb"base_scoreSL.{8}\[([^]]*)]", re.DOTALL)


def as_parameter(scores: list[float], version: str) -> str | float:
    """The `base_score` parameter for XGBoost `version`: the `scores` as text, or in 3.0 their mean."""
    if _takes_a_list(version):
        return str(scores)
    return float(np.mean(scores))


def restore(booster: Any, raw: bytes, version: str) -> None:
    """Set the base score of `booster` if XGBoost `version` dropped it when it loaded the model `raw`.

    XGBoost 3.0 loads a later version's model without complaint, but ignores its list of base scores.

    Raises:
        UserError: The scores differ from each other, which 3.0 cannot express.
    """
    if _takes_a_list(version):
        return
    match = STORED_LIST.search(raw)
    if not match:
        return
    distinct_scores = {float(score) for score in match[1].split(b",")}
    if len(distinct_scores) > 1:
        raise UserError(
            f"This model was fitted by a later XGBoost, and {version} would predict wrongly with it. "
            "Upgrade XGBoost to 3.1 or later."
        )
    booster.set_param({"base_score": distinct_scores.pop()})


def _takes_a_list(version: str) -> bool:
    major, minor = map(int, version.split(".")[:2])
    return (major, minor) >= (3, 1)
