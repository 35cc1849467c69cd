"""Choose the land to draw under a map."""

from flagfall.io.outlines import Outline, california_around
from flagfall.taxi.outline import new_york_around


def outline_around(longitude: float, latitude: float) -> Outline | None:
    """The land to draw for rows that lie about `longitude` and `latitude`, or None if there is no outline."""
    return new_york_around(longitude, latitude) or california_around(longitude, latitude)
