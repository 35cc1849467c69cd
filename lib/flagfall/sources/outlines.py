"""Shapes to draw under a map, in degrees of longitude and latitude."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Doubles


class Outline(NamedTuple):
    rings: list[Doubles]
    credit: str


@cache
def new_york() -> Outline:
    stored = json.loads(Path(__file__).with_name("new_york.json").read_bytes())
    return Outline([np.array(ring) for ring in stored["rings"]], stored["credit"])


def outline_around(longitude: float, latitude: float) -> Outline | None:
    """The land to draw for rows that lie about this point."""
    if -74.3 < longitude < -73.6 and 40.45 < latitude < 40.95:
        return new_york()
    return None
