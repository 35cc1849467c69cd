"""Compute the land outline that the package ships, from the city's borough boundaries.

pip install pyshp pyproj shapely
python tools/make_outline.py nybb_16a.zip > lib/flagfall/taxi/new_york.json
"""

import json
import sys

import shapefile
import shapely
from pyproj import Transformer
from shapely.geometry import shape

TOLERANCE_FEET = 90
MIN_ISLAND_SQUARE_FEET = 400_000
DECIMALS = 4  # of a degree, which is about ten metres
CREDIT = "Outline: NYC Department of City Planning, simplified"


def simplified_rings(path: str) -> list[list[list[float]]]:
    """The shore of each large island in the shapefile at `path`, as [longitude, latitude] points."""
    to_degrees = Transformer.from_crs("EPSG:2263", "EPSG:4326", always_xy=True)
    rings = []
    for borough in shapefile.Reader(path).shapes():
        for island in shapely.get_parts(shape(borough)):
            if island.area >= MIN_ISLAND_SQUARE_FEET:
                points = to_degrees.itransform(island.simplify(TOLERANCE_FEET).exterior.coords)
                rings.append([[round(x, DECIMALS), round(y, DECIMALS)] for x, y in points])
    return rings


if __name__ == "__main__":
    print(json.dumps({"credit": CREDIT, "rings": simplified_rings(sys.argv[1])}, separators=(",", ":")))
