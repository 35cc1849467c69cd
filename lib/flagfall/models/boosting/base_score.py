"""The score that boosting starts from. XGBoost 3.1 has one for each class or target, and 3.0 only one."""

import re
from typing import Any

import numpy as np

from flagfall.errors import UserError

# In UBJSON: the key, "S" for a string, "L" and eight bytes for its length, and then the list as text.
STORED_LIST = re.compile(rb"base_scoreSL.{8}\[([^]]*)]", re.DOTALL)


def as_parameter(scores: list[float], version: str) -> str | float:
    return str(scores) if _takes_a_list(version) else float(np.mean(scores))


def restore(booster: Any, raw: bytes, version: str) -> None:
    """XGBoost 3.0 loads a later version's model without complaint, but drops its starting score."""
    stored = None if _takes_a_list(version) else STORED_LIST.search(raw)
    if not stored:
        return
    scores = {float(score) for score in stored[1].split(b",")}
    if len(scores) > 1:
        raise UserError(
            f"This model was fitted by a later XGBoost, and {version} would predict wrongly with it. "
            "Upgrade XGBoost to 3.1 or later."
        )
    booster.set_param({"base_score": scores.pop()})


def _takes_a_list(version: str) -> bool:
    major, minor = map(int, version.split(".")[:2])
    return (major, minor) >= (3, 1)
