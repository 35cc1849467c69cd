"""The land of New York City, to draw under a map. tools/make_outline.py makes the file."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from flagfall.io.outlines import Outline


@cache
def new_york() -> Outline:
    """The outline of the five boroughs."""
    stored = json.loads(Path(__file__).with_name("new_york.json").read_bytes())
    return Outline([np.array(ring) for ring in stored["rings"]], stored["credit"])


def new_york_around(longitude: float, latitude: float) -> Outline | None:
    """The city's outline, if the point at `longitude` and `latitude` lies in or near it."""
    if -74.3 < longitude < -73.6 and 40.45 < latitude < 40.95:
        return new_york()
    return None
