"""Compute the land outline that the package ships, from the city's borough boundaries.

pip install pyshp pyproj shapely
python tools/make_outline.py nybb_16a.zip > lib/flagfall/sources/new_york.json
"""

import json
import sys

import shapefile
import shapely
from pyproj import Transformer
from shapely.geometry import shape

TOLERANCE_FEET = 90
SMALLEST_SQUARE_FEET = 400_000

to_degrees = Transformer.from_crs("EPSG:2263", "EPSG:4326", always_xy=True)
rings = []
for borough in shapefile.Reader(sys.argv[1]).shapes():
    for island in shapely.get_parts(shape(borough)):
        if island.area >= SMALLEST_SQUARE_FEET:
            points = to_degrees.itransform(island.simplify(TOLERANCE_FEET).exterior.coords)
            rings.append([[round(x, 4), round(y, 4)] for x, y in points])
credit = "Outline: NYC Department of City Planning, simplified"
print(json.dumps({"credit": credit, "rings": rings}, separators=(",", ":")))
