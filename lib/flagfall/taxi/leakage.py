"""Target leakage among a trip's columns."""

from collections.abc import Iterable

from flagfall.taxi.columns import CHARGES, DROPOFF_TIME

# For a target, the columns that follow from it, though they do not contain it.
_CONSEQUENCES = {
    "fare_amount": ["tip_amount"],
    "tip_rate": ["total_amount", "tip_amount"],
    "payment_type": ["total_amount", "tip_amount"],  # only a card's tip is recorded
    "duration": ["total_amount", "tip_amount", DROPOFF_TIME, "fare_amount"],
}


def leaking_columns(targets: Iterable[str]) -> dict[str, str]:
    """The columns that would leak one of `targets` to a model, each with the reason."""
    reasons: dict[str, str] = {}
    for target in targets:
        if target == "total_amount":
            reasons |= dict.fromkeys(CHARGES, "is part of the target")
        elif target in CHARGES:
            reasons["total_amount"] = "contains the target"
        reasons |= dict.fromkeys(_CONSEQUENCES.get(target, []), "gives the target away")
    return reasons
