"""The distance between two points on the Earth."""

import re

import numpy as np

from flagfall.expressions.tree import CallNode, ColumnNode, ConstantNode, ExpressionError, Node
from flagfall.kernels.arrays import Array, Doubles

USAGE = "Write it like haversine(lat1, lon1, lat2, lon2), in degrees."

_EARTH_RADIUS_KM = 6371.0088  # the mean radius
_MAX_LATITUDE = 90
_MAX_LONGITUDE = 360  # some data counts from 0 to 360
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SHORT_NAMES = {"latitude": {"lat"}, "longitude": {"lon", "long", "lng"}}


def haversine(lat1: Doubles, lon1: Doubles, lat2: Doubles, lon2: Doubles) -> Doubles:
    """Kilometres along a great circle from (`lat1`, `lon1`) to (`lat2`, `lon2`), which are in degrees.

    The result is NaN where a coordinate is out of range.
    """
    north_south = np.sin(np.radians(lat2 - lat1) / 2) ** 2
    east_west = np.sin(np.radians(lon2 - lon1) / 2) ** 2
    half_chord_squared = north_south + np.cos(np.radians(lat1)) * np.cos(np.radians(lat2)) * east_west
    kilometres = 2 * _EARTH_RADIUS_KM * np.arcsin(np.sqrt(half_chord_squared.clip(0, 1)))
    return np.where(_is_on_earth(lat1, lon1) & _is_on_earth(lat2, lon2), kilometres, np.nan)


def check_order(call: CallNode) -> None:
    """Refuse a `call` whose names or constants show that a latitude and a longitude are swapped."""
    expected_axes = ("latitude", "longitude", "latitude", "longitude")
    for number, (argument, expected) in enumerate(zip(call.arguments, expected_axes, strict=True), 1):
        axis = _evident_axis(argument)
        if axis not in (None, expected):
            raise ExpressionError(f"argument {number} of haversine is a {axis}, not a {expected}. {USAGE}")


def _is_on_earth(latitude: Doubles, longitude: Doubles) -> Array:
    return (np.abs(latitude) <= _MAX_LATITUDE) & (np.abs(longitude) <= _MAX_LONGITUDE)


def _evident_axis(argument: Node) -> str | None:
    match argument:
        case ConstantNode(float(degrees)) if abs(degrees) > _MAX_LATITUDE:
            return "longitude"
        case ColumnNode(name):
            words = {word.lower() for word in _WORD.findall(name)}
            axes = [axis for axis, short in _SHORT_NAMES.items() if axis in name.lower() or words & short]
            return axes[0] if len(axes) == 1 else None
    return None
