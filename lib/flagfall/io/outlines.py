"""Shapes to draw under a map, in degrees of longitude and latitude."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flagfall.io import catalogue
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
    if -124.5 < longitude < -114.1 and 32.5 < latitude < 42:
        # Nobody asked for a download, and it would tell a server where the rows lie.
        found = catalogue.already_here("california:counties")
        return _california(found[0]) if found else None
    return None


def _california(path: Path) -> Outline:
    """From TopoJSON, in which a ring is a list of arcs and an arc is a list of steps."""
    topology = json.loads(path.read_bytes())
    scale, translate = topology["transform"]["scale"], topology["transform"]["translate"]
    arcs = [np.cumsum(arc, axis=0) * scale + translate for arc in topology["arcs"]]
    [counties] = topology["objects"].values()
    polygons = [
        polygon
        for county in counties["geometries"]
        for polygon in ([county["arcs"]] if county["type"] == "Polygon" else county["arcs"])
    ]
    rings = [
        np.vstack([arcs[arc] if arc >= 0 else arcs[~arc][::-1] for arc in ring])
        for each in polygons
        for ring in each
    ]
    return Outline(rings, "Counties: US Census Bureau")
