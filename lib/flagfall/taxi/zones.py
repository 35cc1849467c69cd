"""The TLC's taxi zones, from its shapefile."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from flagfall.errors import UserError, first_line
from flagfall.kernels.arrays import Doubles
from flagfall.taxi import downloads

CREDIT = "Zones: NYC Taxi and Limousine Commission"
ZONE_SLOTS = 300  # more than there are IDs; the first and last stay empty


class Zones(NamedTuple):
    """The zones' geometry, in degrees."""

    centroids: Doubles  # (longitude or latitude, ID), and NaN for an ID with no shape
    rings: dict[int, list[Doubles]]  # by ID: (point, longitude or latitude) arrays


def taxi_zones() -> Zones:
    """The zones. Their shapefile is downloaded unless it is already here."""
    [path] = downloads.fetch(downloads.ZONES)
    return _read(path)


@cache
def _read(path: Path) -> Zones:
    from pyproj import Transformer

    projection, records = _read_shapefile(path)
    to_degrees = Transformer.from_crs(projection, "EPSG:4326", always_xy=True).transform
    moments = np.zeros((2, ZONE_SLOTS))
    areas = np.zeros(ZONE_SLOTS)
    rings: dict[int, list[Doubles]] = {}
    for record in records:
        zone = int(record.record["LocationID"])
        for ring in np.split(np.array(record.shape.points), record.shape.parts[1:]):
            moment, area = _moment_and_area(ring)
            moments[:, zone] += moment
            areas[zone] += area
            rings.setdefault(zone, []).append(np.column_stack(to_degrees(*ring.T)))
    with_shape = list(rings)
    centroids = np.full((2, ZONE_SLOTS), np.nan)
    centroids[:, with_shape] = to_degrees(*(moments[:, with_shape] / areas[with_shape]))
    return Zones(centroids, rings)


def _read_shapefile(path: Path) -> tuple[str, list[Any]]:
    """The map projection, and the shapes with their records."""
    import shapefile

    try:
        with ZipFile(path) as archive:
            members = [name for name in archive.namelist() if "__MACOSX" not in name]
            by_suffix = {name[-3:]: archive.open(name) for name in members}
            projection = by_suffix["prj"].read().decode()
            reader = shapefile.Reader(shp=by_suffix["shp"], dbf=by_suffix["dbf"])
            return projection, list(reader.iterShapeRecords())
    except (BadZipFile, KeyError, shapefile.ShapefileException) as error:
        raise UserError(
            f"{path} is not the zones' shapefile ({first_line(error)}). Delete it, and fetch zones again."
        ) from error


def _moment_and_area(ring: Doubles) -> tuple[Doubles, float]:
    """Twice a polygon's first moment and area, by the shoelace formula. A hole winds backwards, and so subtracts."""
    starts = ring[:-1]
    ends = ring[1:]
    cross_products = starts[:, 0] * ends[:, 1] - ends[:, 0] * starts[:, 1]
    return cross_products @ (starts + ends) / 3, cross_products.sum()
