"""Shapes to draw under a map, in degrees of longitude and latitude."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flagfall.io import catalogue
from flagfall.kernels.arrays import Doubles


class Outline(NamedTuple):
    """Some land."""

    rings: list[Doubles]  # closed polygons, as (point, longitude or latitude) arrays
    credit: str  # the line to print under the map


def california_around(longitude: float, latitude: float) -> Outline | None:
    """California's counties, if the point at `longitude` and `latitude` lies near them and their file is here.

    The file is never downloaded for a map: nobody asked for that, and it would tell a server where the rows lie.
    """
    if not (-124.5 < longitude < -114.1 and 32.5 < latitude < 42):
        return None
    [counties] = catalogue.files_of("california:counties")
    path = counties.find()
    return Outline(_topojson_rings(path), "Counties: US Census Bureau") if path else None


def _topojson_rings(path: Path) -> list[Doubles]:
    """In TopoJSON, a ring is a list of arcs, and an arc is a list of quantised steps."""
    topology = json.loads(path.read_bytes())
    transform = topology["transform"]
    arcs = [
        np.cumsum(steps, axis=0) * transform["scale"] + transform["translate"] for steps in topology["arcs"]
    ]
    [collection] = topology["objects"].values()
    rings = []
    for geometry in collection["geometries"]:
        for polygon in _polygons(geometry):
            rings += [np.vstack([_arc(arcs, index) for index in ring]) for ring in polygon]
    return rings


def _polygons(geometry: dict[str, Any]) -> list[list[list[int]]]:
    return [geometry["arcs"]] if geometry["type"] == "Polygon" else geometry["arcs"]


def _arc(arcs: list[Doubles], index: int) -> Doubles:
    """A negative index is the complement of an arc's, and means that arc backwards."""
    return arcs[index] if index >= 0 else arcs[~index][::-1]
