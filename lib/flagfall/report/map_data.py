"""The counts from which a clustering's maps are drawn. The pipeline's passes fill them in."""

from dataclasses import dataclass
from math import cos, radians
from typing import NamedTuple

from flagfall.io.outlines import Outline
from flagfall.kernels.arrays import Array, Doubles
from flagfall.schema.features import Feature

# A map's height over its width.
MIN_ASPECT = 0.3
MAX_ASPECT = 2


@dataclass(frozen=True)
class MapFrame:
    """The part of the world that a map shows, in degrees, and the map's width in pixels."""

    west: float
    east: float
    south: float
    north: float
    width: int

    @property
    def height(self) -> int:
        """The height in pixels that keeps shapes true, within limits."""
        middle_latitude = radians((self.north + self.south) / 2)
        aspect = (self.north - self.south) / (self.east - self.west) / cos(middle_latitude)
        return round(self.width * min(max(aspect, MIN_ASPECT), MAX_ASPECT))

    def pixels(self, longitude: Array, latitude: Array) -> tuple[Doubles, Doubles]:
        """The x and y of each `longitude` and `latitude`, in pixels from the top left corner."""
        x = (longitude - self.west) * (self.width / (self.east - self.west))
        y = (self.north - latitude) * (self.height / (self.north - self.south))
        return x, y


class Raster(NamedTuple):
    """Rows counted into the pixels of a map."""

    counts: Array  # (layer, y, x): a layer for each colour, then one for the rows in no cluster
    sums: Doubles  # of the column whose mean is mapped: (total or count, y, x)
    outside: int  # rows that lie off the map or have no position

    def merge(self, other: "Raster") -> "Raster":
        """The raster of these rows and those of `other`."""
        return Raster(self.counts + other.counts, self.sums + other.sums, self.outside + other.outside)


class ZoneCounts(NamedTuple):
    """Rows that have a zone in place of an exact position, counted by the zone's number."""

    rows: Array  # (cluster, zone), with the rows in no cluster last
    sums: Doubles  # of the column whose mean is mapped: (total or count, zone)

    def merge(self, other: "ZoneCounts") -> "ZoneCounts":
        """The counts of these rows and those of `other`."""
        return ZoneCounts(self.rows + other.rows, self.sums + other.sums)


class ZoneData(NamedTuple):
    """The zones' counts with their shapes."""

    counts: ZoneCounts
    rings: dict[int, list[Doubles]]  # by zone, each ring a (point, longitude or latitude) array
    credit: str  # for the shapes


class MapData(NamedTuple):
    """All that is known of where a clustering's rows lie."""

    position: tuple[str, ...]  # the names of the longitude and latitude columns
    frame: MapFrame
    outline: Outline | None  # of the land, if Flagfall has one for this part of the world
    rows: int
    raster: Raster
    zones: ZoneData | None
    mean: Feature | None  # the column whose mean is mapped
