"""The TLC's taxi zones, from its shapefile."""

from functools import cache
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from flagfall.errors import UserError, first_line
from flagfall.io import catalogue
from flagfall.kernels.arrays import Doubles

CREDIT = "Zones: NYC Taxi and Limousine Commission"
ZONE_SLOTS = 300  # more than there are IDs; the first and last stay empty


class Zones(NamedTuple):
    centroids: Doubles  # (longitude or latitude, ID), and NaN for an ID with no shape
    rings: dict[int, list[Doubles]]


def taxi_zones() -> Zones:
    return _read(catalogue.fetch("zones")[0])


@cache
def _read(path: Path) -> Zones:
    import shapefile
    from pyproj import Transformer

    try:
        with ZipFile(path) as archive:
            parts = {name[-3:]: archive.open(name) for name in archive.namelist() if "__MACOSX" not in name}
            projection = parts["prj"].read().decode()
            records = list(shapefile.Reader(shp=parts["shp"], dbf=parts["dbf"]).iterShapeRecords())
    except (BadZipFile, KeyError, shapefile.ShapefileException) as error:
        raise UserError(
            f"{path} is not the zones' shapefile ({first_line(error)}). Delete it, and fetch zones again."
        ) from error
    to_degrees = Transformer.from_crs(projection, "EPSG:4326", always_xy=True).transform
    sums, rings = np.zeros((3, ZONE_SLOTS)), dict[int, list[Doubles]]()
    for each in records:
        zone = int(each.record["LocationID"])
        for ring in np.split(np.array(each.shape.points), each.shape.parts[1:]):
            # The shoelace formula. Holes wind the other way, and so subtract.
            areas = ring[:-1, 0] * ring[1:, 1] - ring[1:, 0] * ring[:-1, 1]
            sums[:, zone] += [*(areas @ (ring[:-1] + ring[1:]) / 3), areas.sum()]
            rings.setdefault(zone, []).append(np.column_stack(to_degrees(*ring.T)))
    centroids, known = np.full((2, ZONE_SLOTS), np.nan), list(rings)
    centroids[:, known] = to_degrees(*(sums[:2, known] / sums[2, known]))
    return Zones(centroids, rings)
