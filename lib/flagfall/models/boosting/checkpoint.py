"""What a lost or interrupted fit resumes from: a line of JSON with its history, and then its trees."""

import json
from pathlib import Path

import xgboost

from flagfall.models.boosting.model import parse_booster
from flagfall.models.boosting.plan import History
from flagfall.store.files import make_folder, write_whole


def save(path: Path, booster: xgboost.Booster, history: History) -> None:
    """Write the trees of `booster`, and their `history`, to `path`."""
    make_folder(path.parent)
    write_whole(path, json.dumps(history).encode(), b"\n", bytes(booster.save_raw("ubj")))


def resume(path: Path | None) -> tuple[bytearray | None, History]:
    """The trees and history at `path`, or None and an empty history if no checkpoint can be read."""
    if path is None or not path.exists():
        return None, {}
    history, _, raw = path.read_bytes().partition(b"\n")
    try:
        parse_booster(raw)
        return bytearray(raw), json.loads(history)
    except ValueError:  # a damaged checkpoint costs only the time to train again
        return None, {}
